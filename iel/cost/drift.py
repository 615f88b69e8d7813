"""Notices that a device's speed has changed, and restates older measurements at the present speed."""

import numpy as np

from iel.cost.axes import Floats

LEAST_CHANGE = 0.15  # In log units. Smaller changes are followed only as new rows outnumber the old.


def at_present_pace(points: Floats, logs: Floats, residuals: Floats) -> Floats:
    """`logs`, in order of measurement, with those before each lasting change moved by that change.

    A change takes two launches in a row that differ in the same way from like launches before them. One
    slow launch is a hiccup, and a slow launch of a new size says something about that size.
    """
    logs, residuals = logs.copy(), residuals.copy()
    jumps = np.abs(np.diff(residuals))
    threshold = max(LEAST_CHANGE, 5 * np.sort(jumps)[(len(jumps) - 1) // 2])
    for start in np.flatnonzero(jumps[:-1] > threshold) + 1:
        earlier, later = points[:start], points[start : start + 3]
        if (later[:2] < earlier.min(axis=0) - 1e-9).any() or (later[:2] > earlier.max(axis=0) + 1e-9).any():
            continue
        changes = np.array(
            [
                residual - _usual(earlier, residuals[:start], point)
                for point, residual in zip(later, residuals[start:], strict=False)
            ]
        )
        if changes[:2].min() > threshold or changes[:2].max() < -threshold:
            step = np.median(changes)
            logs[:start] += step
            residuals[:start] += step
    return logs


def _usual(points: Floats, residuals: Floats, point: Floats) -> float:
    """The median residual of the last three launches among those most like `point`."""
    distances = np.abs(points - point).sum(axis=1)
    return float(np.median(residuals[distances <= 1.5 * distances.min() + 1e-9][-3:]))
