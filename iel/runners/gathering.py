"""Lets rank 0 of a call learn that all its ranks have returned, so that its outputs are complete."""

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mpi4py import MPI

from iel.api.context import Context
from iel.transport.waiting import wait_until

_pending: list[tuple[MPI.Request, "array[int]"]] = []  # No rank but the first waits, nor one that has failed.


@contextmanager
def gathering(context: Context, check: Callable[[], object]) -> Iterator[None]:
    """Collective. If another rank fails, rank 0 waits for the interrupt that `check` then raises."""
    with suppress(MPI.Exception):
        _pending[:] = [entry for entry in _pending if not entry[0].Test()]
    comm, failures = context.link.comm().Dup(), array("i", [1])  # Its own, apart from the task's messages.
    try:
        yield
        failures[0] = 0
    finally:
        request = comm.Iallreduce(MPI.IN_PLACE, failures)
        _pending.append((request, failures))
        comm.Free()
    if not context.rank:
        wait_until(lambda: request.Test() and not failures[0], lambda: bool(check()))
