"""Notices when a device's measured times move away from the plan's."""

import math
from collections import deque
from statistics import median

TOLERANCE = 1.5  # The factor, either way, within which a plan is left alone.
RECENT = 3
NOISE_SECONDS = 0.002  # Added to both times, since a small launch's relative error says little.


class Drift:
    def __init__(self) -> None:
        self._ratios: dict[str, deque[float]] = {}

    def add(self, device: str, predicted: float, measured: float) -> None:
        ratio = (measured + NOISE_SECONDS) / (predicted + NOISE_SECONDS)
        self._ratios.setdefault(device, deque(maxlen=RECENT)).append(ratio)

    def worst(self) -> tuple[str, float] | None:
        """The device that is furthest off, and how many times longer it takes, if that is past the tolerance.

        One odd launch is not enough: the nearer of two counts, or the middle one of three.
        """
        found = {
            device: min(ratios, key=_distance) if len(ratios) == 2 else median(ratios)
            for device, ratios in self._ratios.items()
            if len(ratios) > 1
        }
        device = max(found, key=lambda name: _distance(found[name]), default=None)
        return (device, found[device]) if device and _distance(found[device]) > math.log(TOLERANCE) else None

    def clear(self) -> None:
        self._ratios.clear()


def _distance(ratio: float) -> float:
    return abs(math.log(ratio))
