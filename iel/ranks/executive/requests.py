"""The executive's answers to running tasks. The requests of an attempt that was ended are refused."""

from collections.abc import Callable

import msgspec

from iel.ranks.executive.flights import Flight, Flights
from iel.ranks.executive.listeners import Listeners
from iel.ranks.executive.tuple_server import Send, TupleServer
from iel.ranks.opening import Opened
from iel.schedule.scheduler import Scheduler
from iel.transport import messages as m
from iel.transport.messages import Frames
from iel.workflow.tasks import Key


class Requests:
    def __init__(
        self,
        run: Opened,
        scheduler: Scheduler,
        flights: Flights,
        tuples: TupleServer,
        send: Send,
        clock: Callable[[], float],
    ) -> None:
        self._scheduler, self._listeners = scheduler, Listeners(tuples)
        self.checkpoints: dict[int, m.Checkpoint] = {}  # Of ranks that wait for their peers' too.
        self.on_poll: Callable[[int, Key], None] = lambda rank, task: None  # A wait that has a timeout.
        self._run, self._flights, self._tuples, self._send, self._clock = run, flights, tuples, send, clock

    @property
    def all_wait(self) -> bool:
        """Then no worker has a message under way, since the tuple server shares this rank."""
        flights = self._flights
        enough = len(self._tuples.blocked) + len(self.checkpoints) >= len(flights.silent)
        return enough and not (flights.buried and self.moving())

    def moving(self) -> set[Flight]:
        """Those that have a rank to themselves which does not wait."""
        blocked, checkpoints = self._tuples.blocked, self.checkpoints
        return {
            flight
            for rank, flight in self._flights.silent.items()
            if (rank, flight.current) not in blocked
            if rank not in checkpoints or checkpoints[rank].task != flight.current
        }

    @property
    def only_paused_could_move(self) -> bool:
        return bool(moving := self.moving()) and all(flight.paused is not None for flight in moving)

    def is_live(self, rank: int, task: Key | None = None) -> bool:
        return (flight := self._flights.of(rank, task)) is not None and flight.interrupt is None

    def on_put(self, source: int, message: m.Put, frames: Frames) -> None:
        if self.is_live(source, message.task):
            self._tuples.put(source, message, frames)
            return
        if flight := self._flights.of(source, message.task):
            flight.refused.add(message.task)
        self._tuples.refuse(message)

    def on_get(self, source: int, message: m.Get, frames: Frames) -> None:
        if self.is_live(source, message.task):
            self._tuples.get(source, message, self._clock())
            if message.timeout is not None:
                self.on_poll(source, message.task)

    def on_ask_room(self, source: int, message: m.AskRoom, frames: Frames) -> None:
        if self.is_live(source, message.task):
            self._tuples.ask_room(source, message)

    def on_checkpoint(self, source: int, message: m.Checkpoint, frames: Frames) -> None:
        if (flight := self._flights.of(source, message.task)) and flight.interrupt is None:
            self.checkpoints[source] = message
            self.commit_checkpoint(flight)

    def commit_checkpoint(self, flight: Flight) -> None:
        """If every rank of the task has asked for it, or has ended."""
        if flight.silent and all(rank in self.checkpoints for rank in flight.silent):
            asked = [(rank, self.checkpoints.pop(rank)) for rank in flight.silent]
            first = asked[0][1]
            self._tuples.commit(first.task, first.name)
            self._run.attempts.checkpointed(first.task, first.name)
            self._flights.outbox += [(rank, m.Reply(message.ticket)) for rank, message in asked]

    def on_ask_partners(self, source: int, message: m.AskPartners, frames: Frames) -> None:
        if self.is_live(source, message.task):
            crew, ranks = self._scheduler.partners(message.task)
            partners = m.Partners(crew, self._run.units.of(message.task).iteration, ranks)
            self._send(source, m.Reply(message.ticket), [msgspec.msgpack.encode(partners)])

    def on_listening(self, source: int, message: m.Listening, frames: Frames) -> None:
        if self.is_live(source, message.request.task):
            self._listeners.on_listening(source, message)

    def on_sent(self, source: int, message: m.Sent, frames: Frames) -> None:
        self._listeners.on_sent(message)

    def on_remark(self, source: int, message: m.Remark, frames: Frames) -> None:
        self._run.recorder.add_lines(message.lines)

    def forget(self, rank: int, flight: Flight) -> None:
        self._tuples.forget(rank, flight.start.tasks)
        if rank in self.checkpoints and self.checkpoints[rank].task in flight.start.tasks:
            del self.checkpoints[rank]
