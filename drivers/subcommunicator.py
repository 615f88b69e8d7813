"""An MPI program that lends some of its ranks to a workflow, and keeps one for itself.

Run it on four ranks or more: mpiexec -n 4 python drivers/subcommunicator.py [RUN_DIR]
"""

import sys

from mpi4py import MPI

import iel

# A module with no kind gets its function from `add_module`.
WORKFLOW = {
    "name": "driver",
    "modules": {
        "integrate": {"args": {"power": "{{power}}"}, "size": 2, "each": {"power": [1, 2, 3]}},
        "collect": {"depends": ["integrate"]},
    },
}


def integrate(power, strips=10_000):
    """The area under x**power from 0 to 1, by the midpoint rule."""
    comm = iel.comm()
    mine = sum(((strip + 0.5) / strips) ** power for strip in range(comm.rank, strips, comm.size))
    return comm.allreduce(mine) / strips


def main(run_dir=None):
    world = MPI.COMM_WORLD
    if world.size < 4:
        sys.exit("Start this driver on four ranks or more.")
    areas = {}

    def collect():
        # A driver's function runs in the driver's own process, so it can leave things there.
        areas.update((task.params["power"], task.result) for task in iel.results("integrate"))

    is_lent = world.rank > 0
    part = world.Split(color=int(is_lent), key=world.rank)
    code = 0
    if is_lent:
        executive = iel.Executive(WORKFLOW)
        executive.add_module("integrate", integrate)
        executive.add_module("collect", collect)
        code = executive.run(part, run_dir)
    part.Free()

    # Any worker may have run `collect`, so ask them all.
    for found in world.gather(areas) or []:
        for power, area in found.items():
            print(f"area under x^{power}: {area:.6f}")
    return world.allreduce(code, MPI.MAX)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
