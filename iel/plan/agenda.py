"""The plan in force: where each kernel task that has yet to start will run."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from msgspec import Struct

from iel.workflow.tasks import Key


class Option(Struct, frozen=True, gc=False):
    """One task on one device."""

    device: str
    seat: str  # Devices share a seat when their host has too few workers to keep them all busy.
    seconds: float
    watts: float
    predicted: float | None  # For the launch alone. None if `seconds` is a guess.


class Agenda:
    def __init__(self, frugal: bool = False) -> None:
        self.places: dict[Key, Option] = {}
        self._frugal = frugal
        self._loads: defaultdict[str, float] = defaultdict(float)

    def add(self, key: Key, option: Option) -> None:
        self.drop(key)
        self.places[key] = option
        self._loads[option.seat] += option.seconds

    def drop(self, key: Key) -> None:
        if (option := self.places.pop(key, None)) is not None:
            self._loads[option.seat] -= option.seconds

    def keep_openers(self, ready: Container[Key]) -> None:
        """Keep one task for each seat: its first that is ready, or else its first."""
        openers = {
            self.places[key].seat: key for key in sorted(self.places, key=lambda key: key not in ready)[::-1]
        }
        for key in self.places.keys() - openers.values():
            self.drop(key)

    def best(self, options: Iterable[Option], busy: Mapping[str, float]) -> Option:
        """Where one more task ends first, or in a frugal plan draws least. `busy` is by device."""
        if self._frugal:
            return min(options, key=lambda option: option.seconds * option.watts)
        return min(
            options,
            key=lambda option: busy.get(option.device, 0.0) + self._loads[option.seat] + option.seconds,
        )
