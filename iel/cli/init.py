"""Write a workflow that runs as it is, to start from."""

import argparse
import shlex
from pathlib import Path

from iel.cli.output import add_json_flag, print_json
from iel.operations.init import STARTER, init, workflow_names
from iel.workflow.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, nargs="?", default=Path(), help="where to write (here)")
    names = ", ".join(workflow_names())
    parser.add_argument(
        "--from", dest="name", default=STARTER, metavar="NAME", help=f"one of: {names} ({STARTER})"
    )
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    files = [str(path) for path in init(options.dir, options.name)]
    if options.json:
        print_json({"workflow": files[0], "files": files})
    else:
        print(f"Wrote {', '.join(files)}. Run it with:\n\n    iel run {shlex.quote(files[0])}")
    return Exit.SUCCESS
