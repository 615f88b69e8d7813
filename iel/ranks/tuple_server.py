"""Serves the tuple space. It never unpickles, never blocks on a send, and decides timeouts itself."""

from collections import deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush

from iel.journal.records import Committed, Leased
from iel.journal.vault import Vault
from iel.ranks.recorder import Recorder
from iel.transport.messages import Frames, Get, Message, Put, Reply
from iel.tuples.records import PutNote
from iel.tuples.space import SMALL_BYTES, Space
from iel.tuples.store import Entry, Waiter
from iel.workflow.tasks import Key

LEASED_BYTES = 2**30  # Taken tuples are kept until their taker commits. Past this, the oldest go to disk.

Send = Callable[[int, Message, Frames], None]


class TupleServer:
    def __init__(self, send: Send, space: Space, vault: Vault, recorder: Recorder) -> None:
        self.space = space
        self.blocked: dict[int, Waiter] = {}  # The ranks that can do nothing until a tuple comes.
        self._send = send
        self._vault = vault
        self._recorder = recorder
        self._deadlines: list[tuple[float, tuple[int, int]]] = []
        self._leased: deque[Entry] = deque()
        self._leased_bytes = 0

    def put(self, message: Put, frames: Frames) -> None:
        self.space.put(
            (message.task, message.rank, message.tag), frames, message.shape, message.nbytes, message.declared
        )
        self.answer()

    def get(self, source: int, message: Get, now: float) -> None:
        waiter = Waiter((source, message.ticket), message.task, message.rank, message.tag, message.remove)
        self.space.get(waiter)
        self.answer()
        waiters = self.space.store.waiters
        if waiter.client not in waiters:
            return
        if message.timeout is not None:
            heappush(self._deadlines, (now + message.timeout, waiter.client))
            if len(self._deadlines) > 2 * len(waiters) + 64:
                self._deadlines = [item for item in self._deadlines if item[1] in waiters]
                heapify(self._deadlines)
        elif message.alone:
            self.blocked[source] = waiter

    def alone(self, client: tuple[int, int]) -> None:
        if (waiter := self.space.store.waiters.get(client)) and all(
            client != item[1] for item in self._deadlines
        ):
            self.blocked[client[0]] = waiter

    def answer(self) -> None:
        answers, self.space.answers = self.space.answers, []
        for answer in answers:
            rank, ticket = answer.waiter.client
            self.blocked.pop(rank, None)
            frames = (
                self._vault.load(answer.saved) if answer.frames is None and answer.saved else answer.frames
            )
            self._send(rank, Reply(ticket), frames)
            if answer.entry.nbytes > SMALL_BYTES and _is_kept_for_lease(answer.entry):
                self._keep_leased(answer.entry)

    def _keep_leased(self, entry: Entry) -> None:
        self._leased.append(entry)
        self._leased_bytes += entry.nbytes
        while self._leased_bytes > LEASED_BYTES:
            oldest = self._leased.popleft()
            self._leased_bytes -= oldest.nbytes
            if _is_kept_for_lease(oldest):
                self._save(oldest)
                oldest.frames = None if oldest.saved else oldest.frames

    def _save(self, entry: Entry) -> None:
        if entry.saved is None and entry.frames is not None:
            try:
                entry.saved = self._vault.save(entry.frames)
            except OSError as error:  # The run halts. A resume has the putter make the tuple again.
                self._recorder.journal.error = error

    def expire(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            if waiter := self.space.store.waiters.get(heappop(self._deadlines)[1]):
                self.space.store.forget(waiter)
                self._send(waiter.client[0], Reply(waiter.client[1], False), ())

    def forget(self, rank: int) -> None:
        """End the waits of a rank whose task is over, so that no tuple is lost to them."""
        self.blocked.pop(rank, None)
        for waiter in self.space.store.waits_of(rank):
            self.space.store.forget(waiter)

    def commit(self, unit: Key, checkpoint: str | None = None) -> None:
        """Save what the unit put, and then journal that and what it got."""
        self.space.open(unit)
        commit = self.space.commit(unit, checkpoint is None)
        for entry in commit.puts:
            self._save(entry)
        for other, gets in commit.leases:
            self._recorder.add(Leased(other, gets))
        puts = [PutNote(entry.id, entry.order, entry.shape, entry.saved) for entry in commit.puts]
        self._recorder.add(Committed(unit, puts, commit.gets, checkpoint))
        self.space.committed(unit, checkpoint is None)
        self.answer()

    def roll_back(self, unit: Key, final: bool) -> None:
        self.space.roll_back(unit, final)
        self.answer()

    def tidy(self) -> None:
        """Delete from the disk what is no longer needed. The journal must be flushed."""
        if self.space.retired and self._recorder.journal.error is None:
            retired, self.space.retired = self.space.retired, []
            self._vault.release(retired)


def _is_kept_for_lease(entry: Entry) -> bool:
    return entry.taken and entry.frames is not None
