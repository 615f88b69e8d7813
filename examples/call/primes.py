from math import isqrt

import iel


def count(limit):
    """How many primes are below the limit. Each rank tries its own share of the numbers."""
    comm = iel.comm()
    mine = range(2 + comm.rank, limit, comm.size)
    found = sum(all(number % factor for factor in range(2, isqrt(number) + 1)) for number in mine)
    return {"primes": comm.allreduce(found), "ranks": comm.size}
