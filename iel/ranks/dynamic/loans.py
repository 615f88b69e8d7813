"""Tasks that wait for what they submitted. They lend it their ranks, so waiting never fills the workers.

Only descendants borrow. A plain wait for a child lends at once. Any other wait lends only when no worker
would come free otherwise, since a loan makes a timeout late, and holds up the lender's other threads.
"""

from collections.abc import Collection, Iterator
from itertools import chain, islice

from msgspec import Struct

from iel.ranks.dynamic.submissions import Submissions
from iel.ranks.executive.flights import Flight, Flights
from iel.ranks.executive.requests import Requests
from iel.ranks.executive.tuple_server import Send, TupleServer
from iel.schedule.instructions import Start
from iel.schedule.scheduler import Scheduler
from iel.transport.messages import Await, Reply
from iel.tuples.store import Waiter
from iel.workflow.records import Workflow
from iel.workflow.tasks import NO_TUPLE, Key, task_id

DEEPEST = 500  # Tasks suspended on one worker.
CANDIDATES = 8
PATIENCE_SECONDS = 1.0
LATELY_SECONDS = 0.1
CHILD = f"{NO_TUPLE}the end of "  # What a wait for a submitted task begins with.


class _Wait(Struct, eq=False):
    request: Await
    deadline: float | None
    waiter: Waiter
    blocked: bool = False

    @property
    def rank(self) -> int:
        return self.waiter.client[0]


class Loans:
    def __init__(
        self,
        workflow: Workflow,
        scheduler: Scheduler,
        flights: Flights,
        submissions: Submissions,
        tuples: TupleServer,
        requests: Requests,
        send: Send,
    ) -> None:
        self.waits: dict[Flight, list[_Wait]] = {}
        self._groups, self._scheduler, self._flights = workflow.groups, scheduler, flights
        self._submissions, self._tuples, self._send = submissions, tuples, send
        self._requests, self._parents = requests, submissions.families.by_parent
        self._waited: dict[Flight, tuple[float, float]] = {}  # When a parent was first and last seen waiting.

    def on_await(self, source: int, request: Await, now: float) -> None:
        wanted = CHILD + task_id(self._groups, request.child)
        waiter = Waiter((source, request.ticket), request.task, 0, wanted, False)
        deadline = None if request.timeout is None else now + request.timeout
        if flight := self._flights.of(source, request.task):
            self.waits.setdefault(flight, []).append(_Wait(request, deadline, waiter))
        if deadline is not None:
            self.note_waiting(source, request.task, now)

    def note_waiting(self, rank: int, task: Key, now: float) -> None:
        if task in self._parents and (flight := self._flights.of(rank, task)):
            self._waited[flight] = self._waited.get(flight, (now, now))[0], now

    def mark_alone(self, rank: int, ticket: int) -> bool:
        """Returns whether the ticket is that of a wait for a submitted task."""
        for wait in chain.from_iterable(self.waits.values()):
            if wait.waiter.client == (rank, ticket):
                wait.request.alone = True
                return True
        return False

    def advance(self, now: float) -> Iterator[Start]:
        """Answers the waits that are over. Yields what is to run on lent ranks; launch each at once."""
        silent = self._flights.silent
        for flight, waits in list(self.waits.items()):
            for wait in list(waits):
                is_over = flight.interrupt is not None or wait.rank not in flight.silent
                if is_over or (silent[wait.rank] is flight and self._has_ended(wait)):
                    self._end(flight, wait, not is_over)
            patient = [wait for wait in waits if wait.deadline is None and wait.request.alone]
            while patient and (
                start := self._lend(flight, [wait.rank for wait in patient], now, patient[0].request.child)
            ):
                yield start
            for wait in list(waits):
                if wait.deadline is None:
                    self._block(wait, wait.request.alone)
                elif now >= wait.deadline and silent[wait.rank] is flight:
                    self._end(flight, wait, True)

    def press(self, now: float, at_once: bool = False) -> Start | None:
        """If every task that moves is a parent, one that has waited for a while, in whatever way, lends."""
        if not self._parents:
            return None
        flights, store = self._flights, self._tuples.space.store
        self._waited = {
            flight: times for flight, times in self._waited.items() if flight.start in flights.all
        }
        if not all(flight.current in self._parents for flight in self._requests.moving()):
            return None
        for flight in dict.fromkeys(flights.silent.values()):
            ranks = {wait.rank for wait in self.waits.get(flight, ())}
            ranks |= {
                rank for rank in flight.silent if any(w.task == flight.current for w in store.waits_of(rank))
            }
            for rank in ranks:
                self.note_waiting(rank, flight.current, now)
            if flight not in self._waited or flight.interrupt is not None:
                continue
            first, last = self._waited[flight]
            if len(flight.silent) == 1 and now - last < LATELY_SECONDS:  # It may be between two polls.
                ranks = set(flight.silent)
            is_due = ranks and (at_once or now - first >= PATIENCE_SECONDS)
            if is_due and (start := self._lend(flight, ranks, now)):
                return start
        return self._lend_for_ended(now) if at_once else None

    def in_the_way(self) -> set[Flight]:
        """The borrowers beneath which a lender could go on. They may well be waiting for it."""
        flights, blocked = self._flights, self._tuples.blocked
        for rank, lenders in flights.buried.items():
            for lender in reversed(lenders):
                is_answered = any(map(self._has_ended, self.waits.get(lender, ())))
                if is_answered or (rank, lender.current) not in blocked:
                    return flights.borrowers(lender)
        return set()

    def _lend_for_ended(self, now: float) -> Start | None:
        """Coupled groups keep their workers until what they submitted has ended, so that must use them."""
        for parent, family in self._parents.items():
            if parent is not None and family.end is not None and self._groups[parent.group].coupled:
                for key in self._candidates(parent):
                    if start := self._scheduler.borrow_from_crew(key, parent, now):
                        return start
        return None

    def _has_ended(self, wait: _Wait) -> bool:
        return self._submissions.families.children[wait.request.child].line is not None

    def _end(self, flight: Flight, wait: _Wait, answer: bool) -> None:
        self._block(wait, False)
        self.waits[flight].remove(wait)
        if not self.waits[flight]:
            del self.waits[flight]
        if answer:
            child = self._submissions.families.children[wait.request.child]
            if child.line is not None and wait.request.observes:
                self._submissions.told(child)
            reply = Reply(wait.request.ticket, child.line is not None)
            self._send(wait.rank, reply, [child.line] if child.line else ())

    def _block(self, wait: _Wait, blocked: bool) -> None:
        if blocked != wait.blocked:
            (self._tuples.block if blocked else self._tuples.unblock)(wait.waiter)
            wait.blocked = blocked

    def _lend(
        self, flight: Flight, ranks: Collection[int], now: float, first: Key | None = None
    ) -> Start | None:
        flights, start = self._flights, flight.start
        ranks = {
            rank
            for rank in ranks
            if flights.silent[rank] is flight and len(flights.buried.get(rank, ())) < DEEPEST
        }
        if not ranks or flight.paused is not None:
            return None
        idle = [
            worker
            for position, worker in enumerate(start.workers)
            if (rank := start.workers[position - position % start.threads]) in ranks
            or rank not in flight.silent
            if worker not in flights.lost and worker not in flights.stuck
        ]
        borrowers = (
            self._scheduler.borrow(key, start, idle, now) for key in self._candidates(flight.current, first)
        )
        return next(filter(None, borrowers), None)

    def _candidates(self, parent: Key, first: Key | None = None) -> Iterator[Key]:
        kin = chain([first] if first else (), self._submissions.families.descendants(parent))
        return islice(filter(self._scheduler.is_queued, kin), CANDIDATES)
