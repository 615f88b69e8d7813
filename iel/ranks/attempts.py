"""Counts the attempts of tasks, and decides which failures earn another."""

from msgspec.structs import replace

from iel.journal.records import Ended
from iel.transport.messages import Attempt
from iel.workflow.tasks import Key, Scope
from iel.workflow.template import fill


class Attempts:
    """A task on its first attempt has no entry here."""

    def __init__(self) -> None:
        self.next: dict[Key, Attempt] = {}
        self.failures: dict[Key, int] = {}

    def of(self, task: Key) -> Attempt:
        return self.next.get(task) or Attempt()

    def earns_retry(self, record: Ended, scope: Scope, killed_rank: bool) -> bool:
        """The death of a rank may be no fault of the task's.

        So it is tried once more, where it can kill none.
        """
        task, attempt = record.task, self.of(record.task)
        if record.blameless or attempt.verdict is not None:
            return False
        if killed_rank and not attempt.isolate:
            self.next[task] = replace(attempt, isolate=True)
            return True
        self.failures[task] = self.failures.get(task, 0) + 1
        return bool(self.failures[task] <= fill(scope.module.retries, scope))

    def reopen(self, task: Key) -> None:
        attempt = self.of(task)
        self.next[task] = replace(attempt, number=attempt.number + 1)

    def checkpointed(self, task: Key, name: str) -> None:
        self.next[task] = replace(self.of(task), checkpoint=name)
