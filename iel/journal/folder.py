"""Where things are in a run folder."""

import time
from itertools import count
from pathlib import Path

from iel.workflow.errors import InputError, Problem
from iel.workflow.tasks import folder_name

RUNS = Path("runs")


def journal_path(run_dir: Path) -> Path:
    return run_dir / "journal.jsonl"


def log_path(run_dir: Path, rank: int) -> Path:
    return run_dir / "logs" / f"rank-{rank}.log"


def make_run_dir(workflow_name: str, wanted: Path | None) -> Path:
    """The folder that was asked for, if it holds no run, or else a new one under `runs`."""
    try:
        if wanted is not None:
            if journal_path(wanted).exists():
                raise holds_a_run(wanted)
            wanted.mkdir(parents=True, exist_ok=True)
            return wanted.resolve()
        RUNS.mkdir(exist_ok=True)
        stem = f"{folder_name(workflow_name)}-{time.strftime('%Y%m%d-%H%M%S')}"
        for number in count(1):
            folder = RUNS / (stem if number == 1 else f"{stem}-{number}")
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
        return folder.resolve()
    except OSError as error:
        raise cannot_write(wanted or RUNS, error) from None


def holds_a_run(run_dir: Path) -> InputError:
    return InputError(
        Problem(
            "holds a run already, and a run never overwrites another. Give a new --run-dir.", str(run_dir)
        )
    )


def cannot_write(run_dir: Path, error: OSError) -> InputError:
    return InputError(
        Problem(f"cannot be a run folder: {error.strerror}. Give another --run-dir.", str(run_dir))
    )


def find_run(given: Path | None) -> Path:
    """The given run folder, or else the newest under `runs`."""
    if given is None:
        journals = sorted(RUNS.glob(str(journal_path(Path("*")))), key=lambda path: path.stat().st_mtime)
        if not journals:
            raise InputError(f"There is no run under {RUNS.resolve()}. Give a run folder.")
        return journals[-1].parent
    if not journal_path(given).is_file():
        message = (
            f"is not a run folder: it has no {journal_path(given).name}. "
            "Give the folder that `iel run` named."
        )
        raise InputError(Problem(message, str(given)))
    return given
