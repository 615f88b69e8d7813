"""Turn a WfFormat (1.4 or 1.5) or DAX trace into a workflow that replays its tasks."""

import argparse
from pathlib import Path

from iel.cli.output import add_json_flag, print_json
from iel.operations.import_trace import import_trace
from iel.workflow.durations import show_seconds
from iel.workflow.errors import Exit, count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, help="a WfFormat (JSON) or DAX (XML) file")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="the workflow to write (TRACE's name, .yaml)"
    )
    parser.add_argument(
        "--time-scale", type=float, default=1.0, metavar="X", help="multiplies each task's length (1)"
    )
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    imported = import_trace(
        options.trace, options.output or Path(f"{options.trace.stem}.yaml"), options.time_scale
    )
    if options.json:
        print_json(imported)
        return Exit.SUCCESS
    size = f"{count(imported.tasks, 'task')}, {count(imported.edges, 'edge')}"
    print(f"Wrote {imported.file}: {size} and {show_seconds(imported.work_seconds)} of work.")
    if imported.untimed:
        print(f"A missing or negative run time was taken as 0 for {count(imported.untimed, 'task')}.")
    return Exit.SUCCESS
