"""Carries what is known of a subject on some devices over to a device that has not run it."""

from collections.abc import Mapping, Sequence

import numpy as np

from iel.cost.axes import Features, Floats
from iel.cost.history import History

MAX_SHARED_SUBJECTS = 60
_LIKENESS = 0.5  # In log units: launches this much longer or shorter still count as alike.


class Bridge:
    """How one device compares with another, learned from the subjects that both have run.

    The ratio depends on the length of a launch: a GPU loses on short ones and wins on long ones.
    """

    def __init__(self, source: Mapping[str, History], destination: Mapping[str, History]) -> None:
        there: list[float] = []
        here: list[float] = []
        shared = [subject for subject in destination if subject in source]
        for subject in shared[-MAX_SHARED_SUBJECTS:]:
            sample = destination[subject].sample()
            step = 1 + len(sample.rows) // 10
            there.extend(source[subject].predict(sample.rows[::step]))
            here.extend(sample.logs[::step])
        ratios = np.array(here) - there
        order = np.argsort(ratios)
        self._source_logs, self._ratios = np.array(there)[order], ratios[order]

    def __bool__(self) -> bool:
        return len(self._ratios) > 0

    def carry(self, logs: Floats) -> tuple[Floats, Floats]:
        """The values on the destination, and how far each may be off."""
        weights = 1 / (1 + ((logs[:, None] - self._source_logs) / _LIKENESS) ** 2) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        ratios = self._ratios[(weights.cumsum(axis=1) >= 0.5).argmax(axis=1)]
        doubts = (weights * np.abs(self._ratios - ratios[:, None])).sum(axis=1)
        return logs + ratios, doubts + 0.01 + 0.1 / len(self._ratios)


def carry_over(sources: Sequence[tuple[History, Bridge]], rows: Sequence[Features]) -> Floats:
    """The sources' answers, of which those from devices most like the destination count most."""
    carried = np.array([bridge.carry(history.predict(rows)) for history, bridge in sources])
    logs: Floats = np.average(carried[:, 0], axis=0, weights=carried[:, 1] ** -3.0)
    return logs
