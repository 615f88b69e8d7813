"""The executive's record of work that is out with workers."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from iel.journal.records import Ended, Span, Started
from iel.ranks.attempts import Attempts
from iel.ranks.executive.kept import KeptChildren
from iel.ranks.executive.seating import Seating, gpus_of
from iel.ranks.recorder import Recorder
from iel.schedule.instructions import Start
from iel.transport.messages import Assign, Attempt, Interrupt, Message, Pause
from iel.workflow.tasks import Key, Scope

STUCK_SECONDS = 3.0  # A rank that has not answered an interrupt this long after its grace is set aside.
REVOKED = "MPI_ERR_REVOKED"  # Under ULFM, what a rank gets from the failure of a peer.


class Flight(Struct, eq=False):
    start: Start
    began: float
    silent: dict[int, int]  # The ranks that have yet to give their last report, and where their output began.
    serial: int
    since: float  # When its present task began, on the executive's clock.
    reported: int = 0  # Of the batch's tasks: so many have ended from the front,
    returned: int = 0  # and so many have come back from the end.
    parts: list[Ended] = []  # From each rank of a wide task.
    interrupt: Interrupt | None = None
    cut: bool = False  # It is stopped for the run's sake, so it has not failed: it has yet to run.
    killed_rank: bool = False
    refused: set[Key] = set()  # Tasks whose puts came after the interrupt.
    paused: float | None = None  # Since when.
    rested: float = 0.0  # In earlier pauses.

    @property
    def outstanding(self) -> list[Key]:
        return self.start.tasks[self.reported : len(self.start.tasks) - self.returned]

    @property
    def current(self) -> Key:
        return self.start.tasks[min(self.reported, len(self.start.tasks) - 1)]

    def fail_refused(self, records: list[Ended]) -> None:
        """A task that ended without learning that a put of its was refused has not succeeded."""
        for record in records:
            if record.task in self.refused and record.error is None and self.interrupt is not None:
                record.state, record.error = "failed", self.interrupt.reason
                record.blameless = self.interrupt.blameless

    def merge(self, now: float, attempt: Attempt) -> Ended:
        """One line for the task from those of its ranks. The first failure to arrive is the root cause."""
        start = self.start
        merged = Ended(
            self.current,
            self.began,
            now,
            start.ranks,
            threads=start.threads,
            device=start.device,
            attempt=attempt.number,
            variant=attempt.variant,
            gpus=gpus_of(start),
        )
        logs = [span for part in self.parts for span in part.logs or ()]
        logs += [Span(rank, offset) for rank, offset in self.silent.items()]
        merged.logs = sorted(logs, key=lambda span: merged.ranks.index(span.rank)) or None
        merged.restarted = any(part.restarted for part in self.parts)
        if any(part.pruned is not None for part in self.parts):
            merged.pruned = 0
        written = (file for part in self.parts for file in part.wrote or ())
        # Each rank of a call looks as it ends, so the latest state of a file is the last.
        latest = {
            file.path: file
            for file in sorted(written, key=lambda one: one.found.changed if one.found else -1)
        }
        read = [file for part in self.parts for file in part.read or () if file.path not in latest]
        merged.read, merged.wrote = read or None, list(latest.values()) or None
        for part in self.parts:
            merged.command, merged.host = merged.command or part.command, merged.host or part.host
        causes = [(part.blameless, part.error) for part in self.parts if part.error is not None]
        if self.silent and self.interrupt:
            causes.append((self.interrupt.blameless, self.interrupt.reason))
        if causes:
            merged.state = "failed"
            merged.blameless, merged.error = min(causes, key=lambda cause: (REVOKED in cause[1], cause[0]))
        if not self.silent:
            merged.start = min(part.start or now for part in self.parts)
            merged.end = max(part.end or now for part in self.parts)
        for part in self.parts if not causes else ():
            if part.result != merged.result or part.pickled is not None:
                merged.result, merged.pickled = part.result, part.pickled
                break
        return merged


Alarm = Literal["timeout", "allocation", "pruned", "stuck"]


class Flights:
    """Sends work out, and keeps track of which ranks have yet to report and what is due when."""

    def __init__(
        self,
        seating: Seating,
        log_sizes: dict[int, int],
        recorder: Recorder,
        attempts: Attempts,
        scope: Callable[[Key], Scope],
    ) -> None:
        self.all: dict[Start, Flight] = {}
        self.silent: dict[int, Flight] = {}  # By rank.
        self.buried: dict[int, list[Flight]] = {}  # By rank: those that have lent it, outermost first.
        self.threads: dict[Key, int] = {}  # Of tasks that have more threads than they have booked workers.
        self.alarms: dict[Flight, tuple[float, Alarm]] = {}
        self.outbox: list[tuple[int, Message]] = []  # Sent once the journal has what led to them.
        self.log_sizes = log_sizes
        self.predicted: dict[Key, float | None] = {}
        self.lost: set[int] = set()
        self.stuck: set[int] = set()
        self._seating = seating
        self._recorder, self._attempts, self._scope = recorder, attempts, scope
        self._launches = 0
        self._kept = KeptChildren(seating.hosts)

    def launch(self, start: Start, now: float, wall_time: float) -> Flight:
        ranks, first = start.ranks, start.tasks[0]
        serial = self._launches = self._launches + 1
        logs = {rank: self.log_sizes[rank] for rank in ranks}
        flight = self.all[start] = Flight(start, wall_time, logs, serial, now)
        predicted = self.predicted.pop(first, None) if start.device else None
        self.announce(flight, first, predicted)
        known = self._attempts.next
        again = [(task, known[task]) for task in start.tasks if task in known] if known else []
        survivors = f"iel-{serial}" if self.lost else None
        gpus = self._seating.gpus(start)
        threads = self.threads.get(first, start.threads) if self.threads else start.threads
        is_seated = len(start.workers) > 1 or start.grants or threads > 1
        kept = self._kept.launch(start, self._scope(first).module) if start.grants or start.device else None
        for position, rank in enumerate(ranks):
            if rank in self.silent:
                self.buried.setdefault(rank, []).append(self.silent[rank])
            self.silent[rank] = flight
            cores = (
                self._seating.cores(start, position, self._scope(first).module, threads)
                if is_seated
                else None
            )
            order = Assign(
                start.tasks, ranks, threads, cores, start.device, predicted, again, survivors, gpus, serial
            )
            if kept:
                order.keep, order.evict = kept
            self.outbox.append((rank, order))
        return flight

    def announce(self, flight: Flight, task: Key, predicted: float | None = None) -> None:
        logs = [Span(rank, offset) for rank, offset in flight.silent.items()]
        start = flight.start
        started = Started(task, flight.began, start.ranks, logs, start.device, predicted, 1, start.threads)
        if attempt := self._attempts.next.get(task):
            started.attempt, started.variant = attempt.number, attempt.variant
        if start.grants:
            started.gpus = gpus_of(start)
        self._recorder.add_started(started)

    def find(self, rank: int, serial: int) -> Flight | None:
        flight = self.silent.get(rank)
        if flight is None or serial in (0, flight.serial):
            return flight
        return next((lender for lender in self.buried.get(rank, ()) if lender.serial == serial), None)

    def of(self, rank: int, task: Key | None) -> Flight | None:
        """A lender's last words may cross the order that borrows its rank."""
        if rank in self.buried:
            return next((lender for lender in self.buried[rank] if lender.current == task), self.silent[rank])
        return self.silent.get(rank)

    def borrowers(self, flight: Flight) -> set[Flight]:
        """Those that run on its ranks, over it."""
        stacks = ([*self.buried.get(rank, ()), self.silent[rank]] for rank in flight.silent)
        return {borrower for stack in stacks for borrower in stack[stack.index(flight) + 1 :]}

    def leave(self, flight: Flight, rank: int) -> None:
        """Nothing more is expected of this rank for this flight."""
        if (lenders := self.buried.get(rank)) is None:
            del self.silent[rank]
            return
        if self.silent[rank] is flight:
            self.silent[rank] = lenders.pop()
        else:
            lenders.remove(flight)
        if not lenders:
            del self.buried[rank]

    def pause(self, flight: Flight, now: float, stopped: bool) -> None:
        if stopped == (flight.paused is not None):
            return
        flight.rested += 0.0 if flight.paused is None else now - flight.paused
        flight.paused = now if stopped else None
        self.outbox += [(rank, Pause(flight.serial, stopped)) for rank in flight.silent]

    def interrupt(
        self, flight: Flight, interrupt: Interrupt, now: float, patience: float = STUCK_SECONDS
    ) -> None:
        self.pause(flight, now, False)
        flight.interrupt, interrupt.serial = interrupt, flight.serial
        self.alarms[flight] = (now + interrupt.grace + patience, "stuck")
        self.outbox += [(rank, interrupt) for rank in flight.silent]

    def land(self, flight: Flight) -> None:
        for rank in flight.silent:
            self.leave(flight, rank)
        del self.all[flight.start]
        if flight.start.grants:
            self._kept.land(flight.start)
        if self.alarms:
            self.alarms.pop(flight, None)
