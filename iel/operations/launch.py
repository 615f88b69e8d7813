"""Starts `mpiexec` for a workflow, and watches over it."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from iel.journal.folder import journal_path, make_run_dir
from iel.operations.status import Run
from iel.ranks.roles import needs_of, too_few
from iel.transport.launchers import mpiexec_words
from iel.workflow.errors import Exit, InputError, Problem
from iel.workflow.records import Workflow

POLL_SECONDS = 0.2
SIGNALS_BEFORE_KILL = 3


def choose_ranks(workflow: Workflow, wanted: int | None) -> int:
    """By default a worker for each core that there is work for, with the service ranks on top."""
    needs = needs_of(workflow)
    if wanted is not None:
        if wanted < needs.fewest:
            raise InputError(Problem(too_few(needs, wanted), str(workflow.file)))
        return wanted
    allocated = os.environ.get("SLURM_NTASKS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = max(cores, int(allocated)) if allocated.isdigit() else cores
    return max(needs.workers, min(cores, _most_at_once(workflow, needs.workers))) + needs.services


def _most_at_once(workflow: Workflow, widest: int) -> int:
    return widest * sum(
        group.each.size
        * max(step.copies if isinstance(step.copies, int) else sys.maxsize for step in group.steps)
        for group in workflow.groups
    )


def launch(
    workflow: Workflow,
    settings: Sequence[str],
    ranks: int,
    run_dir: Path | None,
    watch: Callable[[Run], None],
) -> tuple[int, Run | None]:
    """The exit code, and the run if it began. `watch` is called several times a second."""
    words = mpiexec_words(ranks)
    folder = make_run_dir(workflow.name, run_dir)
    # -P keeps the current folder, which may hold a user's `random.py`, out of IEL's own imports.
    words += [sys.executable, "-P", "-m", "iel", "run", "--quiet", f"--run-dir={folder}"]
    words += [*(f"--set={setting}" for setting in settings), "--", str(workflow.file)]
    run = Run(folder, history=False)
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=sys.stderr, process_group=0) as job:
        signals = []

        def pass_on(number: int, frame: object) -> None:
            signals.append(number)
            if len(signals) < SIGNALS_BEFORE_KILL:
                job.send_signal(signal.SIGTERM)
            else:
                job.kill()

        previous = {
            number: signal.signal(number, pass_on)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
        try:
            while not _has_ended(job):
                if journal_path(folder).exists() and run.update():
                    watch(run)
        except BaseException:
            job.terminate()
            raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    if not (journal_path(folder).exists() and run.update()):
        return Exit.STOPPED if signals else Exit.BAD_INPUT, None
    finished = run.tally.finished
    if finished is None:
        return Exit.STOPPED if signals else Exit.FAILED, run
    return finished.exit_code, run


def _has_ended(job: subprocess.Popen[bytes]) -> bool:
    try:
        job.wait(POLL_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True
