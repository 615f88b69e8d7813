"""A sorted map of queues, and those who wait on them. Values are opaque here."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct
from sortedcontainers import SortedDict

from iel.workflow.tasks import Key


class Entry(Struct, eq=False):
    """One tuple."""

    frames: Any
    shape: tuple[int, ...] | None = None  # An array's, for the planner.
    nbytes: int = 0
    held_by: Key | None = None  # The running task that declared this put. Kernels wait for its end.


class Waiter(Struct, frozen=True):
    client: tuple[int, int]  # Its rank, and the ticket of its request.
    task: Key
    tag: str
    remove: bool


class Store:
    """Each tuple is taken exactly once, oldest first, and waiters are served in the order they came."""

    def __init__(self) -> None:
        self._queues: SortedDict = SortedDict()
        self._waiting: dict[str, deque[Waiter]] = {}
        self._reserved: dict[Key, dict[str, deque[Entry]]] = {}
        self._held: dict[Key, list[tuple[str, Entry]]] = {}
        self._by_rank: dict[int, list[Waiter]] = {}
        self.waiters: dict[tuple[int, int], Waiter] = {}

    def put(self, tag: str, entry: Entry) -> list[Waiter]:
        """Returns the waiters that get this tuple: any that only read, up to the first that takes."""
        served = []
        waiting = self._waiting.get(tag)
        while waiting:
            waiter = waiting[0]
            self.forget(waiter)
            served.append(waiter)
            if waiter.remove:
                return served
        if (queue := self._queues.get(tag)) is None:
            queue = self._queues[tag] = deque()
        queue.append(entry)
        if entry.held_by is not None:
            self._held.setdefault(entry.held_by, []).append((tag, entry))
        return served

    def get(self, waiter: Waiter) -> Entry | None:
        """The oldest tuple. If there is none, the waiter waits for a later `put`."""
        if self._reserved and (reserved := self._reserved.get(waiter.task, {}).get(waiter.tag)):
            reserved.rotate(-1)  # A kernel that moves to another device asks for them all again.
            return reserved[-1]
        queue: deque[Entry] | None = self._queues.get(waiter.tag)
        if queue is None:
            self._waiting.setdefault(waiter.tag, deque()).append(waiter)
            self.waiters[waiter.client] = waiter
            self._by_rank.setdefault(waiter.client[0], []).append(waiter)
            return None
        entry = queue[0]
        if waiter.remove:
            self._remove(waiter.tag, entry)
        return entry

    def forget(self, waiter: Waiter) -> None:
        """Stop a wait."""
        del self.waiters[waiter.client]
        self._by_rank[waiter.client[0]].remove(waiter)
        waiting = self._waiting[waiter.tag]
        waiting.remove(waiter)
        if not waiting:
            del self._waiting[waiter.tag]

    def waits_of(self, rank: int) -> list[Waiter]:
        return list(self._by_rank.get(rank, ()))

    def depth(self, tag: str) -> int:
        return len(self._queues.get(tag, ()))

    def offers(self, tag: str, count: int, held_too: bool) -> bool:
        """Whether `count` tuples could be reserved."""
        return sum(1 for _ in islice(self._offered(tag, held_too), count)) == count

    def reserve(self, task: Key, tag: str, remove: bool, held_too: bool) -> Entry:
        """Set a tuple aside, so that the task's next `get` of this tag finds it whatever others do."""
        entry = next(self._offered(tag, held_too))
        if remove:
            self._remove(tag, entry)
        self._reserved.setdefault(task, {}).setdefault(tag, deque()).append(entry)
        return entry

    def unreserve(self, task: Key) -> None:
        self._reserved.pop(task, None)

    def settle(self, task: Key, succeeded: bool) -> list[str]:
        """End the holds of a task that has ended, or withdraw the tuples. Returns the tags that gained."""
        self.unreserve(task)
        held = self._held.pop(task, [])
        for tag, entry in held:
            if not succeeded and entry.held_by is not None:
                self._remove(tag, entry)
            entry.held_by = None
        return [tag for tag, _ in held] if succeeded else []

    def tags(self, prefix: str = "") -> Iterator[str]:
        for tag in self._queues.irange(minimum=prefix):
            if not tag.startswith(prefix):
                return
            yield tag

    def has_prefix(self, prefix: str) -> bool:
        return bool(self._queues) and any(self.tags(prefix))

    def around(self, tag: str, count: int) -> list[str]:
        """The tags that sort nearest to this one."""
        position = self._queues.bisect_left(tag)
        return list(self._queues.islice(max(0, position - count), position + count))

    def drop(self, prefix: str) -> None:
        for tag in list(self.tags(prefix)):
            del self._queues[tag]

    def _offered(self, tag: str, held_too: bool) -> Iterator[Entry]:
        return (entry for entry in self._queues.get(tag, ()) if held_too or entry.held_by is None)

    def _remove(self, tag: str, entry: Entry) -> None:
        queue = self._queues[tag]
        queue.remove(entry)
        entry.held_by = None
        if not queue:
            del self._queues[tag]
