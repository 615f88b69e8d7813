"""Insertion-based HEFT (Topcuoglu, Hariri and Wu, 2002), extended to devices with several cores."""

import math
import sys
from bisect import bisect_right

from iel.plan.costs import Choice, Costs
from iel.plan.graph import Device

LOOK_BACK = 256


class Timeline:
    """The free cores of one device, as a step function of time."""

    def __init__(self, device: Device) -> None:
        self._times = [device.busy_until]
        self._free = [device.cores]
        # By cores: a span that was searched, and its longest hole. Holes only shrink, so a longer task
        # can skip the span. Without this, a plan with many small holes takes quadratic time.
        self._searched: dict[int, tuple[float, float, float]] = {}
        # Tasks of mixed widths leave holes that defeat that, so there only the last steps are searched.
        self._look_back = LOOK_BACK + 2 * device.cores if device.cores > 1 else sys.maxsize

    def earliest(self, ready: float, cores: int, seconds: float) -> float:
        """The first time from `ready` on at which so many cores are free for so long."""
        times, free = self._times, self._free
        start = max(ready, times[max(0, len(times) - self._look_back)])
        since, until, longest = self._searched.get(cores, (0.0, 0.0, 0.0))
        if since <= start < until and seconds > longest + math.ulp(until):
            start = until
        else:
            since, longest = start, 0.0

        for step in range(bisect_right(times, start), len(times)):
            if free[step - 1] < cores:
                longest = max(longest, times[step - 1] - start)
                start = times[step]
            elif start + seconds <= times[step]:
                break
        if start > since:
            self._searched[cores] = (since, start, longest)
        return start

    def book(self, start: float, end: float, cores: int) -> None:
        first, last = self._split(start), self._split(end)
        for step in range(first, last):
            self._free[step] -= cores
        for step in (last, first):
            if step and self._free[step] == self._free[step - 1]:
                del self._times[step], self._free[step]

    def _split(self, moment: float) -> int:
        step = bisect_right(self._times, moment)
        if self._times[step - 1] == moment:
            return step - 1
        self._times.insert(step, moment)
        self._free.insert(step, self._free[step - 1])
        return step


def upward_ranks(costs: Costs) -> list[float]:
    """For each task, the longest path from its start to the end of the graph, at mean costs."""
    ranks = [0.0] * len(costs.modes)
    for task in reversed(costs.order):
        modes = costs.modes[task]
        rest = max((seconds + ranks[child] for child, seconds in costs.children[task].items()), default=0.0)
        ranks[task] = sum(mode.seconds for mode in modes) / len(modes) + rest
    return ranks


def heft(costs: Costs) -> Choice:
    """By falling rank, each task takes the mode and the hole in which it ends first."""
    ranks = upward_ranks(costs)
    timelines = [Timeline(device) for device in costs.graph.devices]
    picked, places = [0] * len(ranks), [0] * len(ranks)
    starts, ends = [0.0] * len(ranks), [0.0] * len(ranks)

    # The sort is stable, so a parent that takes no time stays ahead of its child.
    order = sorted(costs.order, key=lambda task: -ranks[task])
    for task in order:
        ends[task] = math.inf
        ready, ready_on = 0.0, -1
        for number, (device, cores, seconds, _) in enumerate(costs.modes[task]):
            if device != ready_on:
                ready, ready_on = costs.graph.tasks[task].release, device
                for parent, transfer in costs.parents[task].items():
                    ready = max(ready, ends[parent] + (0.0 if places[parent] == device else transfer))
            if ready + seconds >= ends[task]:
                continue
            start = timelines[device].earliest(ready, cores, seconds)
            if start + seconds < ends[task]:
                picked[task], places[task], starts[task], ends[task] = number, device, start, start + seconds
        # A task that takes no time still holds its instant, so that no other is laid across it.
        ends[task] = max(ends[task], math.nextafter(starts[task], math.inf))
        timelines[places[task]].book(starts[task], ends[task], costs.modes[task][picked[task]].cores)
    return Choice(sorted(order, key=starts.__getitem__), picked)
