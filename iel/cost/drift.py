"""Notices that a device's speed has changed, and restates older measurements at the present speed."""

import numpy as np

from iel.cost.axes import Floats
from iel.cost.trend import fit_power_law

LEAST_CHANGE = 0.15  # In log units. Smaller changes are followed only as new rows outnumber the old.


def at_present_pace(points: Floats, logs: Floats, size: int | None) -> Floats:
    """`logs`, in order of measurement, with those before each lasting change moved by that change.

    A change takes two launches in a row that differ in the same way from like launches before them. One
    slow launch is a hiccup, and a slow launch of a new size says something about that size.
    """
    lowest, highest = np.minimum.accumulate(points)[:-1], np.maximum.accumulate(points)[:-1]
    familiar = np.asarray(((points[1:] > lowest - 1e-9) & (points[1:] < highest + 1e-9)).all(axis=1))
    comparable = familiar[:-1] & familiar[1:]
    if not (comparable & (np.abs(np.diff(logs))[:-1] > LEAST_CHANGE)).any():
        return logs
    logs = logs.copy()
    residuals = logs - fit_power_law(points, logs, size).predict(points)
    jumps = np.abs(np.diff(residuals))
    threshold = max(LEAST_CHANGE, 5 * np.sort(jumps)[(len(jumps) - 1) // 2])
    for start in np.flatnonzero(comparable & (jumps[:-1] > threshold)) + 1:
        earlier, later = points[:start], points[start : start + 3]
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
