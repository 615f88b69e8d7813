"""Makes `MPI.COMM_WORLD` mean the task's own ranks, so that a stand-alone MPI script runs as a `call`."""

import sys
from types import FrameType
from typing import Any

from mpi4py import MPI

from iel.api import context

REPLACED = ("COMM_WORLD", "Init", "Init_thread", "Finalize")


class World:
    def __init__(self) -> None:
        self.imported_by_task = False  # A file used the world as it was imported, so it holds stale facts.
        self._real = {name: vars(MPI).pop(name) for name in REPLACED}
        vars(MPI).update(
            __getattr__=self._lookup, Init=_nothing, Finalize=_nothing, Init_thread=_thread_level
        )

    def _lookup(self, name: str) -> Any:
        if name != "COMM_WORLD":
            raise AttributeError(f"module {MPI.__name__!r} has no attribute {name!r}")
        if context.running is None:
            return self._real[name]
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_globals.get("__name__") != "iel.runners.call":
            self.imported_by_task |= frame.f_code.co_name == "<module>"
            frame = frame.f_back
        return context.running.link.comm()

    def restore(self) -> None:
        del vars(MPI)["__getattr__"]
        vars(MPI).update(self._real)


def _nothing() -> None:
    """MPI belongs to the run, which starts and ends it."""


def _thread_level(required: int | None = None) -> int:
    return MPI.Query_thread()
