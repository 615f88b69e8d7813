"""Fails a library's task when one of its MPI calls fails, as MPI would end the same code in a program.

mpi4py has MPI return its errors, and most compiled code never looks at what is returned.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from mpi4py import MPI

from iel.api.compiled import CallError, Session
from iel.api.context import Context, Interrupted
from iel.transport.messages import Failing

RETURN_SECONDS = 1.0  # After that the function may be waiting for what the failed call should have done.

_running: tuple[Context, Session, threading.Event] | None = None


@contextmanager
def failing_on_mpi_errors(context: Context, session: Session) -> Iterator[None]:
    global _running
    returned = threading.Event()
    with ExitStack() as undo:
        undo.callback(returned.set)
        for comm in (context.link.comm(), MPI.COMM_WORLD, MPI.COMM_SELF):
            undo.callback(_restore, comm, comm.Get_errhandler())
            comm.Set_errhandler(_handler())
        _running = context, session, returned
        try:
            yield
        finally:
            _running = None


def _restore(comm: MPI.Comm, handler: MPI.Errhandler) -> None:
    with suppress(MPI.Exception):  # The function has freed it.
        comm.Set_errhandler(handler)
    handler.free()


@cache
def _handler() -> MPI.Errhandler:
    return MPI.Comm.Create_errhandler(_on_error)


def _on_error(comm: MPI.Comm, code: int) -> None:
    if _running is None or _running[1].failure is not None:
        return
    context, session, returned = _running
    reason = f"one of its MPI calls failed: {MPI.Get_error_string(code)}"
    session.failure = CallError(reason)

    def tell() -> None:
        if not returned.wait(RETURN_SECONDS):
            with suppress(Interrupted, OSError):
                context.link.tell(Failing(context.key, reason))

    threading.Thread(target=tell, name="iel-mpi-error", daemon=True).start()
