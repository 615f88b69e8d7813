"""What a resumed run's scheduler need not do again."""

from msgspec import Struct


class Head(Struct, frozen=True):
    """Where an instance takes up its work."""

    iteration: int = 0
    step: int = 0
    done: frozenset[int] = frozenset()  # Copies of that step.


class HeadStart(Struct):
    finished: list[bytearray]  # For each group, whether each instance has succeeded.
    heads: dict[tuple[int, int], Head] = {}
