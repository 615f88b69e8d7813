"""Estimates pi from the share of random points that fall inside a circle."""

import math
import random

import iel


def sample(points, seed):
    """One batch of points, spread over however many ranks the module has."""
    comm = iel.comm()
    generator = random.Random(f"{seed}/{comm.rank}")
    mine = range(comm.rank, points, comm.size)
    inside = sum(math.hypot(generator.random(), generator.random()) < 1 for _ in mine)
    return {"inside": comm.allreduce(inside), "points": points}


def combine():
    batches = [task.result for task in iel.results("sample") if task.state == "done"]
    estimate = 4 * sum(batch["inside"] for batch in batches) / sum(batch["points"] for batch in batches)
    print(f"pi is about {estimate}, from {len(batches)} batches")
    return {"pi": estimate, "error": round(abs(estimate - math.pi), 6)}
