"""The executive's record of work that is out with workers."""

from msgspec import Struct

from iel.journal.records import Ended, Span
from iel.schedule.instructions import Start
from iel.workflow.tasks import Key


class Flight(Struct, eq=False):
    start: Start
    began: float
    silent: dict[int, int]  # The ranks that have yet to give their last report, and where their output began.
    reported: int = 0  # Of the batch's tasks: so many have ended from the front,
    returned: int = 0  # and so many have come back from the end.
    parts: list[Ended] = []  # From each rank of a wide task.
    interrupt: str | None = None
    deadline: float | None = None  # After an interrupt: when the silent ranks count as stuck.

    @property
    def outstanding(self) -> list[Key]:
        return self.start.tasks[self.reported : len(self.start.tasks) - self.returned]

    def merge(self, now: float) -> Ended:
        """One line for the task from those of its ranks. The first failure to arrive is the root cause."""
        start = self.start
        merged = Ended(
            self.outstanding[0], self.began, now, start.ranks, threads=start.threads, device=start.device
        )
        logs = [span for part in self.parts for span in part.logs or ()]
        logs += [Span(rank, offset) for rank, offset in self.silent.items()]
        merged.logs = sorted(logs, key=lambda span: merged.ranks.index(span.rank)) or None
        errors = [part.error for part in self.parts if part.error is not None]
        if errors or self.silent:
            merged.state, merged.error = "failed", errors[0] if errors else self.interrupt
        if not self.silent:
            merged.start = min(part.start or now for part in self.parts)
            merged.end = max(part.end or now for part in self.parts)
        for part in self.parts if merged.state == "done" else ():
            if part.result != merged.result or part.pickled is not None:
                merged.result, merged.pickled = part.result, part.pickled
                break
        return merged
