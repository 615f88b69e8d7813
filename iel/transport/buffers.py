"""Memory for large frames. Fresh pages cost more than the transfer that fills them, so buffers are reused."""

import mmap
from contextlib import suppress
from typing import Any

from mpi4py import MPI

LEAST_BYTES = 2**18
MOST_BYTES = 768 * 2**20
MOST_BUFFERS = 4
HUGE_BYTES = 4 * 2**20


class _Buffer:
    """Memory that is lent to one frame at a time."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = _allocate(size)
        self._loan = memoryview(self._memory)

    def lend(self, size: int) -> memoryview | None:
        """A view of the memory, or None while anything can still reach the view that was lent before."""
        try:
            self._loan.release()  # The buffer protocol refuses this while the loan is exported.
        except BufferError:
            return None
        self._loan = memoryview(self._memory)
        # Views of a view bypass it, and NumPy may keep only a view's `obj`. Both keep this exporter alive.
        exporter: Any = MPI.buffer.frombuffer(self._loan)
        return memoryview(exporter)[:size]


class Buffers:
    """Gives out memory to receive into, and keeps the last few buffers to give out again."""

    def __init__(self) -> None:
        self.limit = MOST_BYTES
        self._kept: list[_Buffer] = []

    def take(self, size: int) -> Any:
        if not LEAST_BYTES <= size <= self.limit:
            return memoryview(_allocate(size))
        for kept in self._kept:
            if size <= kept.size <= size + size // 8 and (view := kept.lend(size)) is not None:
                return view
        self._kept.append(_Buffer(size))
        while len(self._kept) > MOST_BUFFERS or sum(kept.size for kept in self._kept) > self.limit:
            del self._kept[0]
        return self._kept[-1].lend(size)

    def clear(self) -> None:
        self._kept.clear()


def _allocate(size: int) -> Any:
    """A large buffer asks for huge pages, as MPI pins each page that it copies between ranks of one host."""
    if size < HUGE_BYTES:
        return MPI.buffer.allocate(size)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Only Linux has them, and not every kernel.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
