"""Run a workflow. Under mpiexec or srun this is one of its ranks; otherwise it starts mpiexec itself."""

import argparse
from pathlib import Path

from iel.cli.output import add_json_flag
from iel.cli.settings import add_workflow_arguments, overrides
from iel.transport.launchers import is_launched, launched_size
from iel.workflow.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add_workflow_arguments(parser)
    parser.add_argument(
        "-n", type=int, dest="ranks", metavar="N", help="ranks to start (default: from the cores)"
    )
    parser.add_argument(
        "--run-dir", type=Path, metavar="DIR", help="the run folder (default: a new one in runs/)"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress and no summary")
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    if not is_launched():
        from iel.cli.progress import launch_and_watch

        return launch_and_watch(options)
    launched = launched_size()
    if options.ranks is not None and launched is not None and options.ranks != launched[1]:
        raise InputError(
            f"A launcher has started {launched[1]} ranks already, so -n cannot apply. Leave one out."
        )
    from iel.operations.run import run_as_rank

    report = "none" if options.quiet else "json" if options.json else "text"
    return run_as_rank(options.file, lambda: overrides(options), options.run_dir, {}, report=report)  # type: ignore[arg-type]
