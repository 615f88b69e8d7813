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


def combine(batches, table):
    """Writes each batch's own estimate into the table, and returns that of all together."""
    with open(table, "w") as file:
        print("points,estimate", file=file)
        for batch in batches:
            print(batch["points"], 4 * batch["inside"] / batch["points"], sep=",", file=file)
    estimate = 4 * sum(batch["inside"] for batch in batches) / sum(batch["points"] for batch in batches)
    print(f"pi is about {estimate}, from {len(batches)} batches")
    return {"pi": estimate, "error": round(abs(estimate - math.pi), 6)}
