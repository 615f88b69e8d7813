"""Runs a workflow from a program of the user's own."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iel.operations.run import Request, run_as_rank
from iel.workflow.errors import Exit, InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Executive:
    """A workflow, from a file or from a dict of the same shape, whose modules a driver may supply."""

    def __init__(self, workflow: str | PathLike[str] | Mapping[str, Any]) -> None:
        self._source = workflow if isinstance(workflow, Mapping) else Path(workflow)
        self._functions: dict[str, Callable[..., Any]] = {}

    def add_module(self, name: str, function: Callable[..., Any]) -> None:
        """Give the function of the workflow's module of that name. Call it alike on every rank."""
        if not callable(function):
            raise TypeError(f'module "{name}" needs a function, not {type(function).__qualname__}')
        self._functions[name] = function

    def run(
        self,
        comm: Intracomm | None = None,
        run_dir: str | PathLike[str] | None = None,
        *,
        resume: bool = False,
    ) -> int:
        """Call it on every rank of `comm`, which is by default the world. Each gets the exit code."""
        request = Request(self._source, run_dir=None if run_dir is None else Path(run_dir), resume=resume)
        try:
            return run_as_rank(request, self._functions, comm)
        except InputError as error:
            print(error, file=sys.stderr)
            return int(Exit.BAD_INPUT)
