"""Who submitted whom. Unlike the scheduler's families, it is kept for the whole run."""

from iel.journal.records import Submitted
from iel.workflow.tasks import Key


class Lineage:
    def __init__(self) -> None:
        self._roots: dict[Key, Key] = {}

    def add(self, line: Submitted) -> None:
        """Parents must come before their children."""
        if line.parent is not None:
            self._roots[line.task] = self.root(line.parent)

    def root(self, task: Key) -> Key:
        """The task that began its family: one of a group, or one that was added from outside."""
        return self._roots.get(task, task)
