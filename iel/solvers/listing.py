"""List scheduling with insertion, compiled. Penalties on the modes steer it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iel.solvers.arrays import MODES, ORDER, Arrays, Floats, Indices
from iel.solvers.evaluator import State
from iel.solvers.jit import compiled, inner

# A task looks for a hole among this many of a device's last steps, and two more for each core in use.
# That keeps the time linear.
LOOK_BACK = 96


class Timelines(NamedTuple):
    """For each device, its free cores as a step function of time."""

    steps: NDArray[np.int64]
    times: Floats
    free: NDArray[np.int64]


def new_timelines(arrays: Arrays) -> Timelines:
    look_back = LOOK_BACK + 2 * min(int(arrays.capacity.max()), len(arrays.release))
    shape = (len(arrays.capacity), 2 * look_back)
    return Timelines(np.zeros(shape[0], np.int64), np.zeros(shape), np.zeros(shape, np.int64))


def list_schedule(
    arrays: Arrays, state: State, timelines: Timelines, order: Indices, penalties: Floats
) -> Indices:
    """In turn, each task takes the mode with the least sum of its end and its penalty, both in seconds."""
    genome = np.empty((2, len(order)), np.uint32)
    _place(arrays, state, timelines, order, penalties, genome[MODES])
    genome[ORDER] = order[np.argsort(state.start[order], kind="stable")]
    return genome


def upward_order(arrays: Arrays, order: Indices, seconds: Floats, place: Indices) -> Indices:
    """`order`, sorted by the longest path to the end if tasks last `seconds` on the devices in `place`."""
    ranks = np.zeros(len(order))
    _rank(arrays.parents.first, arrays.parents.task, arrays.parents.seconds, order, seconds, place, ranks)
    return order[np.argsort(-ranks[order], kind="stable")]


@compiled
def _rank(
    first: Indices,
    parents: Indices,
    transfers: Floats,
    order: Indices,
    seconds: Floats,
    place: Indices,
    ranks: Floats,
) -> None:
    for position in range(len(order) - 1, -1, -1):
        task = order[position]
        ranks[task] += seconds[task]
        for link in range(first[task], first[task + 1]):
            parent = parents[link]
            ranks[parent] = max(ranks[parent], ranks[task] + transfers[link] * (place[parent] != place[task]))


@compiled
def _place(
    arrays: Arrays, state: State, timelines: Timelines, order: Indices, penalties: Floats, modes: Indices
) -> None:
    parents = arrays.parents
    for device in range(len(arrays.capacity)):
        timelines.steps[device] = 1
        timelines.times[device, 0] = arrays.busy_until[device]
        timelines.free[device, 0] = arrays.capacity[device]

    for position in range(len(order)):
        task = order[position]
        best, ready = math.inf, 0.0
        for mode in range(arrays.mode_count[task]):
            here, seconds = arrays.device[task, mode], arrays.seconds[task, mode]
            if mode == 0 or here != arrays.device[task, mode - 1]:
                ready = arrays.release[task]
                for link in range(parents.first[task], parents.first[task + 1]):
                    parent = parents.task[link]
                    transfer = parents.seconds[link] * (state.place[parent] != here)
                    ready = max(ready, state.end[parent] + transfer)
            if ready + seconds + penalties[task, mode] < best:
                start = _earliest(timelines, here, arrays.cores[task, mode], ready, seconds)
                if start + seconds + penalties[task, mode] < best:
                    best = start + seconds + penalties[task, mode]
                    modes[task], state.place[task] = mode, here
                    state.start[task], state.end[task] = start, start + seconds
        _book(
            timelines, state.place[task], arrays.cores[task, modes[task]], state.start[task], state.end[task]
        )


@inner
def _earliest(timelines: Timelines, device: int, cores: int, ready: float, seconds: float) -> float:
    times, free, steps = timelines.times[device], timelines.free[device], timelines.steps[device]
    step = steps - 1
    while step > 0 and times[step] > ready:
        step -= 1
    start = max(ready, times[step])
    while step + 1 < steps:
        if free[step] < cores:
            start = times[step + 1]
        elif start + seconds <= times[step + 1]:
            break
        step += 1
    return start


@inner
def _book(timelines: Timelines, device: int, cores: int, start: float, end: float) -> None:
    times, free, steps = timelines.times[device], timelines.free[device], timelines.steps[device]
    step = 0
    for moment in (end, start):
        step = steps - 1
        while times[step] > moment:
            step -= 1
        if times[step] < moment:
            for later in range(steps, step, -1):
                times[later], free[later] = times[later - 1], free[later - 1]
            step, steps = step + 1, steps + 1
            times[step] = moment

    first = step
    while times[step] < end:
        free[step] -= cores
        step += 1

    # Merge equal steps, and forget the oldest when the row is full.
    kept = first = max(first, 1)
    if steps + 2 > len(times):
        kept, first = 0, steps - len(times) // 2
    for step in range(first, steps):
        if kept == 0 or free[step] != free[kept - 1]:
            times[kept], free[kept] = times[step], free[step]
            kept += 1
    timelines.steps[device] = kept
