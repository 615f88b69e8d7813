"""The seconds and joules of genomes: `iel.plan.replay`, compiled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iel.solvers.arrays import MODES, ORDER, Arrays, Floats, Indices
from iel.solvers.jit import compiled, inner


class State(NamedTuple):
    """Working memory, which afterwards holds the schedule of the last genome."""

    # By task.
    start: Floats
    end: Floats
    place: Indices
    # By device.
    last_start: Floats
    last_end: Floats
    free: NDArray[np.int64]
    # By device: a binary heap of the tasks that hold its cores, with the first to end on top.
    heap_size: NDArray[np.int64]
    heap_end: Floats
    heap_cores: Indices


def new_state(arrays: Arrays) -> State:
    tasks, devices = len(arrays.release), len(arrays.capacity)
    heaps = (devices, min(tasks, int(arrays.capacity.max())))
    return State(
        start=np.zeros(tasks),
        end=np.zeros(tasks),
        place=np.zeros(tasks, np.uint32),
        last_start=np.zeros(devices),
        last_end=np.zeros(devices),
        free=np.zeros(devices, np.int64),
        heap_size=np.zeros(devices, np.int64),
        heap_end=np.zeros(heaps),
        heap_cores=np.zeros(heaps, np.uint32),
    )


def evaluate(arrays: Arrays, state: State, population: Indices) -> Floats:
    """A row of seconds and joules for each genome."""
    objectives = np.empty((len(population), 2))
    _evaluate(arrays, state, np.ascontiguousarray(population, np.uint32), objectives)
    return objectives


def sort_by_start(arrays: Arrays, state: State, genome: Indices) -> None:
    """Reorders the genome without changing its plan, so that neighbours in the order are close in time."""
    evaluate(arrays, state, genome[None])
    genome[ORDER] = genome[ORDER][np.argsort(state.start[genome[ORDER]], kind="stable")]


@compiled
def _evaluate(arrays: Arrays, state: State, population: Indices, objectives: Floats) -> None:
    for row in range(len(population)):
        objectives[row, 0], objectives[row, 1] = measure(arrays, state, population[row], len(state.end))


@inner
def measure(arrays: Arrays, state: State, genome: Indices, count: int) -> tuple[float, float]:
    """The seconds and joules of the first `count` tasks in the genome's order."""
    parents, end, place = arrays.parents, state.end, state.place
    for device in range(len(arrays.capacity)):
        state.last_start[device] = state.last_end[device] = arrays.busy_until[device]
        state.free[device] = arrays.capacity[device]
        state.heap_size[device] = 0

    makespan = joules = 0.0
    for position in range(count):
        task = genome[ORDER, position]
        mode = genome[MODES, task]
        here = arrays.device[task, mode]
        start = arrays.release[task]
        for link in range(parents.first[task], parents.first[task + 1]):
            parent = parents.task[link]
            start = max(start, end[parent] + parents.seconds[link] * (place[parent] != here))
        seconds = arrays.seconds[task, mode]
        if arrays.capacity[here] == 1:
            start = max(start, state.last_end[here])
        else:
            start = _take_cores(state, here, arrays.cores[task, mode], start, seconds)
        idle = max(0.0, start - state.last_end[here])
        joules += arrays.joules[task, mode] + arrays.idle_watts[here] * idle
        state.start[task], end[task], place[task] = start, start + seconds, here
        state.last_end[here] = max(state.last_end[here], start + seconds)
        makespan = max(makespan, start + seconds)

    for device in range(len(arrays.capacity)):
        joules += arrays.idle_watts[device] * max(0.0, makespan - state.last_end[device])
    return makespan, joules


@inner
def _take_cores(state: State, device: int, cores: int, ready: float, seconds: float) -> float:
    """Books cores once enough running tasks have ended, and returns that time."""
    ends, held, size = state.heap_end[device], state.heap_cores[device], state.heap_size[device]
    start = max(ready, state.last_start[device])
    while state.free[device] < cores:
        start = max(start, ends[0])
        state.free[device] += held[0]
        size -= 1
        hole, child = 0, 1
        while child < size:
            if child + 1 < size and ends[child + 1] < ends[child]:
                child += 1
            if ends[size] <= ends[child]:
                break
            ends[hole], held[hole] = ends[child], held[child]
            hole, child = child, 2 * child + 1
        ends[hole], held[hole] = ends[size], held[size]

    hole = size
    while hole > 0 and ends[(hole - 1) // 2] > start + seconds:
        above = (hole - 1) // 2
        ends[hole], held[hole] = ends[above], held[above]
        hole = above
    ends[hole], held[hole] = start + seconds, cores
    state.heap_size[device] = size + 1
    state.free[device] -= cores
    state.last_start[device] = start
    return start
