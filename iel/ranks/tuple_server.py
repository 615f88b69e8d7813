"""Serves the tuple space. It never unpickles, never blocks on a send, and decides timeouts itself."""

from heapq import heapify, heappop, heappush
from time import monotonic

from iel.transport.messages import Frames, Get, Put, Reply
from iel.transport.post import Post
from iel.tuples.store import Entry, Store, Waiter


class TupleServer:
    def __init__(self, post: Post) -> None:
        self.store = Store()
        self.blocked: dict[int, Waiter] = {}  # The ranks that can do nothing until a tuple comes.
        self._post = post
        self._deadlines: list[tuple[float, tuple[int, int]]] = []

    def put(self, message: Put, frames: Frames) -> None:
        entry = Entry(frames, message.shape, message.nbytes, message.task if message.declared else None)
        for waiter in self.store.put(message.tag, entry):
            self._answer(waiter, entry)

    def get(self, source: int, message: Get) -> None:
        waiter = Waiter((source, message.ticket), message.task, message.tag, message.remove)
        if (entry := self.store.get(waiter)) is not None:
            self._answer(waiter, entry)
        elif message.timeout is not None:
            heappush(self._deadlines, (monotonic() + message.timeout, waiter.client))
            if len(self._deadlines) > 2 * len(self.store.waiters) + 64:
                self._deadlines = [item for item in self._deadlines if item[1] in self.store.waiters]
                heapify(self._deadlines)
        elif message.alone:
            self.blocked[source] = waiter

    def _answer(self, waiter: Waiter, entry: Entry | None) -> None:
        rank, ticket = waiter.client
        self.blocked.pop(rank, None)
        self._post.send(rank, Reply(ticket, entry is not None), () if entry is None else entry.frames)

    def expire(self) -> None:
        while self._deadlines and self._deadlines[0][0] <= monotonic():
            if waiter := self.store.waiters.get(heappop(self._deadlines)[1]):
                self.store.forget(waiter)
                self._answer(waiter, None)

    def forget(self, rank: int) -> None:
        """End the waits of a rank whose task is over, so that no tuple is lost to them."""
        self.blocked.pop(rank, None)
        for waiter in self.store.waits_of(rank):
            self.store.forget(waiter)
