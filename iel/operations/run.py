"""Runs a workflow, as one of the ranks of a job."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from iel.transport.start import start_mpi
from iel.workflow.errors import InputError, suggest
from iel.workflow.records import Call, Workflow

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from iel.journal.tally import Tally


def run_as_rank(
    source: Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | Callable[[], Mapping[str, Any]],
    run_dir: Path | None,
    functions: dict[str, Callable[..., Any]],
    comm: Intracomm | None = None,
    report: Literal["text", "json", "none"] = "text",
) -> int:
    """Collective. Only rank 0 reads the workflow, and only it reports."""
    world = start_mpi()
    from iel.ranks.job import Job, run_job

    def load() -> Workflow:
        from iel.operations.check import check

        checked = check(source, overrides() if callable(overrides) else overrides)
        _check_supplied(checked.workflow, functions)
        for warning in checked.warnings if report != "none" else ():
            print(f"warning: {warning}", file=sys.stderr)
        return checked.runnable(functions)

    def refuse(error: InputError) -> None:
        if report == "json":
            print(msgspec.json.encode({"ok": False, "errors": error.problems}).decode(), flush=True)
        print(error, file=sys.stderr, flush=True)

    def conclude(folder: Path, tally: Tally) -> None:
        from iel.operations.summary import print_summary, summarise

        if report != "none":
            print_summary(summarise(folder, tally, alive=False), report == "json")

    job = Job(load, run_dir, refuse, conclude, functions, quiet=report == "none")
    return int(run_job(world if comm is None else comm, job))


def _check_supplied(workflow: Workflow, functions: Mapping[str, object]) -> None:
    calls = [name for name, module in workflow.modules.items() if isinstance(module.kind, Call)]
    for name in functions.keys() - set(calls):
        raise InputError(
            f'add_module names "{name}", but the workflow runs no such call. {suggest(name, calls)} '
            f"To declare it, add `{name}: {{}}` under `modules`."
        )
