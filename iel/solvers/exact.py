"""The whole Pareto front of a small graph, by branch and bound over modes and then over orders."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iel.plan.costs import Choice, Costs
from iel.plan.heft import heft
from iel.solvers.archive import Archive, is_beaten, kept_genomes, new_archive, offer
from iel.solvers.arrays import MODES, ORDER, Arrays, Floats, Indices, as_arrays, as_choice, as_genome
from iel.solvers.evaluator import State, evaluate, measure, new_state
from iel.solvers.jit import compiled, inner
from iel.workflow.errors import InputError
from iel.workflow.policy import Policy

MAX_PLANS = 20_000
MAX_STEPS = 100_000_000
# Python cannot handle Ctrl-C while compiled code runs, so that returns after about this many steps.
STEPS_PER_CALL = 1_000_000


class Walk(NamedTuple):
    """The state of the search. Tasks get their modes in the order of `sequence`, parents first."""

    sequence: Indices
    genome: Indices
    depth: NDArray[np.int64]  # One number: how many tasks have a mode. Below 0, the search is over.
    next_mode: NDArray[np.int64]  # By depth.
    next_task: NDArray[np.int64]  # By position in the order: an index into `sequence`.
    position: NDArray[np.int64]  # By task. It is the number of tasks for one that has no place yet.
    least_seconds: Floats  # By task, over its modes, as is the next.
    least_joules: Floats
    head: Floats  # By task: bounds on its start, and on the time from its start to the plan's end.
    tail: Floats
    load: Floats  # By device.


def exact(costs: Costs) -> list[Choice]:
    """The front over all modes and orders. The caller has checked that the graph is small."""
    arrays, tasks = as_arrays(costs), len(costs.modes)
    state, archive = new_state(arrays), new_archive(tasks, MAX_PLANS, Policy())
    first = as_genome(heft(costs))
    offer(archive, first, *evaluate(arrays, state, first[None])[0])
    walk = Walk(
        sequence=np.array(costs.order, np.uint32),
        genome=first,
        depth=np.zeros(1, np.int64),
        next_mode=np.zeros(tasks, np.int64),
        next_task=np.zeros(tasks, np.int64),
        position=np.full(tasks, tasks, np.int64),
        least_seconds=arrays.seconds.min(axis=1),
        least_joules=(arrays.joules - arrays.idle_watts[arrays.device] * arrays.seconds).min(axis=1),
        head=np.zeros(tasks),
        tail=np.zeros(tasks),
        load=np.zeros(len(arrays.capacity)),
    )
    steps = 0
    while walk.depth[0] >= 0:
        steps += _try_modes(arrays, state, archive, walk, MAX_STEPS - steps)
        if steps >= MAX_STEPS or archive.size[0] == MAX_PLANS:
            raise InputError(
                f'the algorithm "exact" reached its limit of {MAX_STEPS:,} steps or {MAX_PLANS:,} plans on '
                'this graph. Choose "nsga2".'
            )
    return [as_choice(genome) for genome in kept_genomes(archive)]


@compiled
def _try_modes(arrays: Arrays, state: State, archive: Archive, walk: Walk, allowance: int) -> int:
    """Goes on from where the last call stopped, and returns the steps that it took."""
    depth, steps = walk.depth[0], _zero()
    while depth >= 0 and steps < STEPS_PER_CALL:
        task = walk.sequence[depth]
        if walk.next_mode[depth] == arrays.mode_count[task]:
            walk.next_mode[depth] = 0
            depth -= 1
            continue
        walk.genome[MODES, task] = walk.next_mode[depth]
        walk.next_mode[depth] += 1
        steps += 1
        seconds, joules = _bound_modes(arrays, walk, depth + 1)
        if is_beaten(archive, seconds, joules):
            continue
        if depth + 1 < len(walk.sequence):
            depth += 1
        else:
            steps += _try_orders(arrays, state, archive, walk, seconds, joules, allowance - steps)
    walk.depth[0] = depth
    return steps


@inner
def _zero() -> int:
    """Numba would compile each callee once more for a literal 0."""
    return int(np.int64(0))


@inner
def _bound_modes(arrays: Arrays, walk: Walk, decided: int) -> tuple[float, float]:
    """The least seconds and joules of any plan that keeps the modes of the first `decided` tasks."""
    parents, modes = arrays.parents, walk.genome[MODES]
    seconds = joules = drawn = 0.0
    for device in range(len(walk.load)):
        walk.load[device] = arrays.busy_until[device]

    # `tail` holds each task's duration until `_try_orders` adds what follows it.
    for index in range(len(walk.sequence)):
        task = walk.sequence[index]
        here, start = arrays.device[task, modes[task]], arrays.release[task]
        if index < decided:
            walk.tail[task] = arrays.seconds[task, modes[task]]
            walk.load[here] += walk.tail[task] * arrays.cores[task, modes[task]] / arrays.capacity[here]
            start = max(start, arrays.busy_until[here])
            seconds = max(seconds, walk.load[here])
            drawn += arrays.joules[task, modes[task]]
            joules += arrays.joules[task, modes[task]] - arrays.idle_watts[here] * walk.tail[task]
        else:
            walk.tail[task] = walk.least_seconds[task]
            joules += walk.least_joules[task]
        for link in range(parents.first[task], parents.first[task + 1]):
            parent = parents.task[link]
            apart = index < decided and arrays.device[parent, modes[parent]] != here
            start = max(start, walk.head[parent] + walk.tail[parent] + parents.seconds[link] * apart)
        walk.head[task] = start
        seconds = max(seconds, start + walk.tail[task])

    # As if no tasks overlapped on a device, which leaves it the least time to idle.
    for device in range(len(walk.load)):
        joules += arrays.idle_watts[device] * max(0.0, seconds - arrays.busy_until[device])
    return seconds, max(joules, drawn)


@inner
def _try_orders(
    arrays: Arrays, state: State, archive: Archive, walk: Walk, seconds: float, joules: float, allowance: int
) -> int:
    """Offers the plans of the present modes, whose bounds are `seconds` and `joules`."""
    parents, modes, tasks = arrays.parents, walk.genome[MODES], len(walk.sequence)
    for index in range(tasks - 1, -1, -1):
        task = walk.sequence[index]
        for link in range(parents.first[task], parents.first[task + 1]):
            parent = parents.task[link]
            apart = arrays.device[parent, modes[parent]] != arrays.device[task, modes[task]]
            through = arrays.seconds[parent, modes[parent]] + parents.seconds[link] * apart + walk.tail[task]
            walk.tail[parent] = max(walk.tail[parent], through)

    position = steps = _zero()
    while position >= 0 and steps < allowance:
        if walk.next_task[position] == tasks:
            walk.next_task[position] = 0
            position -= 1
            if position >= 0:
                walk.position[walk.genome[ORDER, position]] = tasks
            continue
        task = walk.sequence[walk.next_task[position]]
        walk.next_task[position] += 1
        if not _may_follow(arrays, walk, task, position):
            continue
        steps += 1
        walk.genome[ORDER, position] = task
        reached, drawn = measure(arrays, state, walk.genome, position + 1)
        # Orders that differ only across devices give one plan, so only the one by start is followed.
        if position > 0 and state.start[task] < state.start[walk.genome[ORDER, position - 1]]:
            continue
        if position + 1 == tasks:
            offer(archive, walk.genome, reached, drawn)
            continue
        walk.position[task] = position
        if is_beaten(archive, max(seconds, _bound_order(arrays, state, walk, state.start[task])), joules):
            walk.position[task] = tasks
        else:
            position += 1
    return steps


@inner
def _may_follow(arrays: Arrays, walk: Walk, task: int, position: int) -> bool:
    for link in range(arrays.parents.first[task], arrays.parents.first[task + 1]):
        if walk.position[arrays.parents.task[link]] >= position:
            return False
    return bool(walk.position[task] >= position)


@inner
def _bound_order(arrays: Arrays, state: State, walk: Walk, now: float) -> float:
    """The least seconds of any plan that starts as the order so far does, and starts no more before `now`."""
    seconds, tasks = 0.0, len(walk.sequence)
    for device in range(len(walk.load)):
        walk.load[device] = max(now, state.last_end[device] if arrays.capacity[device] == 1 else 0.0)
    for task in range(tasks):
        if walk.position[task] < tasks:
            seconds = max(seconds, state.start[task] + walk.tail[task])
    for task in range(tasks):
        if walk.position[task] == tasks:
            here = arrays.device[task, walk.genome[MODES, task]]
            seconds = max(seconds, walk.load[here] + walk.tail[task])
    for task in range(tasks):
        if walk.position[task] == tasks:
            mode = walk.genome[MODES, task]
            here = arrays.device[task, mode]
            walk.load[here] += arrays.seconds[task, mode] * arrays.cores[task, mode] / arrays.capacity[here]
            seconds = max(seconds, walk.load[here])
    return seconds
