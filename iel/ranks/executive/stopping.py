"""Stops tasks and runs: at a timeout, at the end of the allocation, or on request."""

import math
from collections.abc import Callable, Iterable

from iel.ranks.executive.flights import STUCK_SECONDS, Flight, Flights
from iel.ranks.executive.requests import Requests
from iel.ranks.opening import Opened
from iel.ranks.switchboard import EXECUTIVE
from iel.schedule.ending import grace_after_signal
from iel.transport.messages import Failing, Frames, Halt, Interrupt
from iel.workflow.durations import read_seconds, show_seconds
from iel.workflow.tasks import Scope
from iel.workflow.template import fill

SHORT_GRACE = 1.0
LEAST_PATIENCE = 0.3
HURRY_SECONDS = 0.5  # A Ctrl-C this long after a halt is a second one, which ends all grace.
OUT_OF_TIME = "the allocation was about to end"


class Stopping:
    def __init__(self, run: Opened, flights: Flights, requests: Requests, clock: Callable[[], float]) -> None:
        self.halted: float | None = None
        self.has_cut = (
            False  # A program was stopped for the end of the allocation, so the run cannot complete.
        )
        self._run, self._flights, self._requests, self._clock = run, flights, requests, clock
        self.time_limit: Callable[[Scope], float | None] = lambda scope: None  # What rules have set.
        has_timeouts = any(module.timeout for module in run.workflow.modules.values())
        self._is_timed = run.ending is not None or has_timeouts or bool(run.workflow.rules)

    def interrupt(
        self, flight: Flight, reason: str, grace: float = SHORT_GRACE, blameless: bool = True
    ) -> None:
        if flight.interrupt is None and flight.silent:
            self._send(flight, Interrupt(reason, grace, blameless))
            if self.halted is None:
                self.evict(self._flights.borrowers(flight), "the task that lent it its rank was ended")

    def evict(self, borrowers: Iterable[Flight], reason: str) -> None:
        """They run again, and use no retry."""
        for borrower in borrowers:
            if borrower.interrupt is None:
                self._run.attempts.spare.add(borrower.current)
                self._send(borrower, Interrupt(reason, SHORT_GRACE, True))

    def _send(self, flight: Flight, interrupt: Interrupt) -> None:
        now, ending = self._clock(), self._run.ending
        patience = STUCK_SECONDS
        if ending is not None:  # The summary must be written before the batch system kills the job.
            interrupt.grace = max(0.0, min(interrupt.grace, ending.last - now))
            patience = min(patience, max(LEAST_PATIENCE, (ending.time - now - interrupt.grace) / 2))
        for rank in flight.silent:
            self._requests.forget(rank, flight)
        self._flights.interrupt(flight, interrupt, now, patience)

    def on_failing(self, source: int, message: Failing, frames: Frames) -> None:
        if (flight := self._flights.of(source, message.task)) and flight.current == message.task:
            self.interrupt(flight, message.reason, blameless=False)

    def on_halt(self, source: int, message: Halt, frames: Frames) -> None:
        hurry = self.halted is not None and self._clock() > self.halted + HURRY_SECONDS
        if hurry and message.reason.endswith("SIGINT") and source == EXECUTIVE:
            for flight in self._flights.all.values():
                self._send(flight, Interrupt("the run was stopped", 0.0, True))
        self.halt(message.reason)

    def halt(self, reason: str) -> None:
        if self.halted is not None or self._run.recorder.tally.finished is not None:
            return
        self.halted = self._clock()
        self._run.recorder.note(f"The run stopped early: {reason}.")
        for flight in self._flights.all.values():
            flight.cut = flight.cut or flight.interrupt is None
            grace = grace_after_signal(self._run.scope(flight.current))
            self.interrupt(flight, f"the run stopped early: {reason}", grace)

    def begin_task(self, flight: Flight) -> None:
        """A later task of the batch has begun."""
        flight.since = self._clock()
        self.set_alarm(flight)

    def set_alarm(self, flight: Flight) -> None:
        alarms = self._flights.alarms
        if not self._is_timed or flight.interrupt is not None or alarms.get(flight, (0, ""))[1] == "pruned":
            return
        scope = self._run.scope(flight.current)
        alarms.pop(flight, None)
        if self._run.ending is not None and scope.module.is_program:
            alarms[flight] = (self._run.ending.cut(scope), "allocation")
        if flight.paused is None and (limit := self._timeout(scope)):
            alarms[flight] = min(
                (flight.since + flight.rested + limit, "timeout"), alarms.get(flight, (math.inf, "timeout"))
            )

    def _timeout(self, scope: Scope) -> float | None:
        return self.time_limit(scope) or read_seconds(fill(scope.module.timeout, scope))

    def ring(self, now: float) -> list[Flight]:
        """Interrupts what is due. Returns the flights whose ranks have ignored an interrupt for too long."""
        stuck = []
        for flight, (due, alarm) in list(self._flights.alarms.items()):
            if now < due:
                continue
            if alarm == "stuck" and self._flights.borrowers(flight):
                self._flights.alarms[flight] = (now + STUCK_SECONDS, "stuck")
            elif alarm == "stuck":
                stuck.append(flight)
            elif alarm == "pruned":
                self.interrupt(flight, "it was pruned")
            elif alarm == "timeout":
                limit = show_seconds(self._timeout(self._run.scope(flight.current)) or 0.0)
                self.interrupt(flight, f"it timed out: its timeout is {limit}", blameless=False)
            else:
                flight.cut = self.has_cut = True
                self.interrupt(flight, OUT_OF_TIME, math.inf)
        if self._run.ending is not None and now >= self._run.ending.last:
            self.halt(OUT_OF_TIME)
        return stuck
