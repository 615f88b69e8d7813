"""Shows a run that this process launched: live on a terminal, and in a line now and then elsewhere."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from iel.operations import logs
from iel.operations.launch import choose_ranks, launch
from iel.operations.run import Request
from iel.operations.status import Run
from iel.operations.summary import headline, print_summary
from iel.workflow.durations import show_seconds
from iel.workflow.errors import count
from iel.workflow.tasks import task_id

BARS = 12
LAST_WORDS = 1500


def launch_and_watch(asked: Request, options: argparse.Namespace) -> int:
    request = asked.completed()
    checked = request.check()
    workflow = checked.runnable({})
    ranks = choose_ranks(workflow, options.ranks)
    if not options.quiet:
        for warning in checked.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        print(f"{workflow.name}: starting {count(ranks, 'rank')}", file=sys.stderr)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # Until `launch` handles it.
    with _bars() if sys.stderr.isatty() and not options.quiet else _lines() as show:
        watch = (lambda run: None) if options.quiet else _with_notes(show)
        code, run = launch(request, workflow, ranks, watch)
    if run is None:
        print("The run did not begin.", file=sys.stderr)
        return code
    if run.tally.finished is None:
        _show_last_words(run)
    if not options.quiet:
        print_summary(run.summary(), options.json)
    return code


def _with_notes(show: Callable[[Run], None]) -> Callable[[Run], None]:
    shown = 0

    def watch(run: Run) -> None:
        nonlocal shown
        if run.is_live:  # At the end, the summary has them.
            for note in run.tally.notes[shown:]:
                print(note if note.startswith("Warning") else note.partition("\n")[0], file=sys.stderr)
            shown = len(run.tally.notes)
            show(run)

    return watch


@contextmanager
def _lines() -> Iterator[Callable[[Run], None]]:
    began = monotonic()
    due = 2.0

    def show(run: Run) -> None:
        nonlocal due
        if (elapsed := monotonic() - began) >= due:
            due = elapsed + min(elapsed, 300)
            print(f"[{show_seconds(elapsed)}] {headline(run.summary())}", file=sys.stderr)

    yield show


@contextmanager
def _bars() -> Iterator[Callable[[Run], None]]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def show(run: Run) -> None:
        summary = run.summary()
        active = {task.module for task in run.running() if task.state == "running"}
        names = list(summary.modules)
        chosen = set(sorted(names, key=lambda name: name not in active)[:BARS])
        table = Table.grid(padding=(0, 2))
        for name in filter(chosen.__contains__, names):
            totals = summary.modules[name]
            ended = totals.done + totals.failed + totals.skipped
            table.add_row(
                Text(name, style="bold" if name in active else ""),
                ProgressBar(totals.total, ended, width=30),
                f"{ended:,}/{totals.total:,}",
                Text(f"{totals.failed:,} failed" if totals.failed else "", style="red"),
            )
        footer = f"{show_seconds(summary.seconds)}: {headline(summary)}; workers {summary.busy:.0%} busy"
        live.update(Group(table, Text(footer, style="dim")), refresh=True)

    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:
        yield show


def _show_last_words(run: Run) -> None:
    """The job died, as it does when a rank crashes. The cause is likeliest to be in a running task's log."""
    print("The job ended before the run had finished.", file=sys.stderr)
    for key, started in list(run.tally.running.items())[:BARS]:
        text = b""
        for span in started.logs:
            for chunk in logs.read(run.folder, span):
                text = (text + chunk)[-LAST_WORDS:]
        name = task_id(run.tally.launched.groups, key)
        print(
            f"{name} was running." + f" Its log ends:\n{text.decode(errors='replace')}" * bool(text),
            file=sys.stderr,
        )
