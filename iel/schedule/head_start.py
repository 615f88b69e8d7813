"""What a resumed run's scheduler need not do again."""

from msgspec import Struct

from iel.workflow.tasks import Key


class Head(Struct, frozen=True):
    """Where an instance takes up its work."""

    iteration: int = 0
    step: int = 0
    done: frozenset[int] = frozenset()  # Copies of that step.


class HeadStart(Struct):
    finished: list[bytearray]  # For each group, whether each instance has succeeded.
    heads: dict[tuple[int, int], Head] = {}
    held: set[Key] = set()  # Tasks that are done, and wait only for some that they submitted.
    # Instances that have nothing left to run, and fail again since they or their partners did not converge.
    failed: set[tuple[int, int]] = set()

    def is_over(self, place: tuple[int, int]) -> bool:
        return bool(self.finished[place[0]][place[1]]) or place in self.failed
