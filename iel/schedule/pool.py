"""Idle workers, and the ways in which work claims them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct


class Pool:
    def __init__(self, hosts: Mapping[int, str], workers: Iterable[int]) -> None:
        self.hosts = hosts
        self.free = 0
        self._idle: dict[str, dict[int, None]] = {}  # By host; the worker that was freed last is at the end.
        self.give(sorted(workers, reverse=True))

    def give(self, workers: Iterable[int]) -> None:
        for worker in workers:
            self._idle.setdefault(self.hosts[worker], {})[worker] = None
            self.free += 1

    def take_one(self, host: str | None = None, favourite: int | None = None) -> int:
        """By default, the worker that was freed last on the first host: it is the likeliest to be awake."""
        host = host or next(iter(self._idle))
        idle = self._idle[host]
        if favourite is not None and favourite in idle:
            worker = favourite
            del idle[worker]
        else:
            worker = idle.popitem()[0]
        if not idle:
            del self._idle[host]
        self.free -= 1
        return worker

    def take_on(self, host: str, count: int, favourite: int | None) -> list[int] | None:
        if len(self._idle.get(host, ())) < count:
            return None
        return [self.take_one(host, favourite) for _ in range(count)]

    def discard(self, worker: int) -> None:
        if worker in self._idle.get(self.hosts[worker], ()):
            self.take_one(self.hosts[worker], worker)

    def take_all(self) -> list[int]:
        return [self.take_one() for _ in range(self.free)]

    def has_host(self, host: str) -> bool:
        return host in self._idle

    def take(self, ranks: int, threads: int) -> list[int] | None:
        """`threads` workers of one host for each rank, on as few hosts as can be, or None if they are
        not free.
        """
        if ranks * threads > self.free:
            return None
        room = {host: len(idle) // threads for host, idle in self._idle.items()}
        if sum(room.values()) < ranks:
            return None
        workers: list[int] = []
        while ranks:
            # The tightest host that holds the rest leaves the roomy ones for wider tasks.
            enough = [host for host, count in room.items() if count >= ranks]
            host = min(enough, key=room.__getitem__) if enough else max(room, key=room.__getitem__)
            count = min(ranks, room.pop(host))
            workers += sorted(self.take_one(host) for _ in range(count * threads))
            ranks -= count
        return workers


class Shape(Struct, frozen=True):
    """What must be free for a step to start."""

    size: int = 1
    threads: int = 1
    copies: int = 1  # Those that start at once.

    @property
    def width(self) -> int:
        return self.size * self.threads * self.copies

    def claim(self, pool: Pool) -> list[list[int]] | None:
        """The workers of each copy."""
        if self.width == 1:
            return [[pool.take_one()]] if pool.free else None
        workers = pool.take(self.size * self.copies, self.threads)
        if workers is None:
            return None
        each = self.size * self.threads
        return [workers[start : start + each] for start in range(0, len(workers), each)]

    def fits(self, workers_by_host: Counter[str]) -> bool:
        return sum(count // self.threads for count in workers_by_host.values()) >= self.size * self.copies


class CoupledShape(Struct, frozen=True):
    """What must be free for coupled instances to start: for each, room for any one of its steps."""

    members: tuple[tuple[Shape, ...], ...]

    @property
    def width(self) -> int:
        return sum(max(step.width for step in steps) for steps in self.members)

    def claim(self, pool: Pool) -> list[list[int]] | None:
        """The workers of each member."""
        held: list[list[int]] = [[] for _ in self.members]
        by_threads = sorted(range(len(held)), key=lambda index: -max(s.threads for s in self.members[index]))
        if all(_hold(self.members[index], held[index], pool) for index in by_threads):
            return held
        for workers in held:
            pool.give(workers)
        return None


def _hold(steps: tuple[Shape, ...], workers: list[int], pool: Pool) -> bool:
    fussiest = max(steps, key=lambda step: (step.threads, step.width))
    workers += pool.take(fussiest.size * fussiest.copies, fussiest.threads) or ()
    by_host = Counter(pool.hosts[worker] for worker in workers)
    while workers and not all(step.fits(by_host) for step in steps):
        if not pool.free:
            return False
        workers.append(pool.take_one(next(filter(pool.has_host, by_host), None)))
        by_host[pool.hosts[workers[-1]]] += 1
    return bool(workers)


Need = Shape | CoupledShape
