"""End a live run in good order, so that it can be resumed."""

import argparse
from pathlib import Path

from iel.cli.output import add_json_flag, print_json
from iel.journal.folder import find_run
from iel.operations.status import Run
from iel.operations.stop import stop
from iel.workflow.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, nargs="?", help="the run folder (default: the newest in runs/)")
    parser.add_argument("--no-wait", action="store_true", help="return without waiting for the run to end")
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    found = Run(find_run(options.dir), history=False)
    was_live = stop(found.folder, wait=not options.no_wait)
    found.update()
    summary = found.summary()
    if options.json:
        print_json({"was_live": was_live, "state": summary.state, "resume": summary.resume})
    elif summary.state == "running":
        print("The run has been asked to stop.")
    else:
        print(f"The run {'has ended' if was_live else 'was not live'}. Its state is {summary.state}.")
        if summary.resume:
            print(f"To go on from here: {summary.resume}")
    return Exit.SUCCESS
