"""Show the task, command, inputs, host and time that made a file, and so on upstream."""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from iel.cli.output import add_json_flag, print_json
from iel.operations.why import Origin, trace
from iel.workflow.durations import show_seconds
from iel.workflow.errors import Exit

FILES_SHOWN = 40
INPUTS_SHOWN = 8
COMMAND_WIDTH = 400


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a file or folder that a task made")
    parser.add_argument(
        "--run-dir", type=Path, metavar="DIR", help="the run (default: the newest that made it)"
    )
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    run_dir, origins = trace(options.file, options.run_dir)
    if options.json:
        found = [
            replace(
                one,
                file=_text(one.file),
                inputs=list(map(_text, one.inputs)),
                changed_inputs=list(map(_text, one.changed_inputs)),
            )
            for one in origins.values()
        ]
        print_json({"run_dir": _text(str(run_dir)), "files": found})
        return Exit.SUCCESS
    print(*_lines(next(iter(origins)), origins, set(), ""), sep="\n")
    if options.run_dir is None:
        print(f"From the run in {_short(str(run_dir))}.")
    return Exit.SUCCESS


def _lines(path: str, origins: dict[str, Origin], shown: set[str], indent: str) -> Iterator[str]:
    origin = origins[path]
    is_repeat = origin.task is not None and any(origins[other].task == origin.task for other in shown)
    yield f"{indent}{_short(path)}: {_headline(origin)}{' (see above)' * is_repeat}"
    shown.add(path)
    if origin.task is None or is_repeat:
        return
    command = (origin.command or "").replace("\n", f"\n{indent}    ")
    yield f"{indent}  $ {command[:COMMAND_WIDTH]}{'...' * (len(command) > COMMAND_WIDTH)}"
    inputs = sorted(origin.inputs, key=lambda name: origins[name].state != "changed")
    for number, name in enumerate(inputs):
        if number == INPUTS_SHOWN or len(shown) >= FILES_SHOWN:
            yield f"{indent}  ... and {len(inputs) - number:,} more, which --json lists"
            return
        yield from _lines(name, origins, shown, indent + "  ")


def _headline(origin: Origin) -> str:
    parts = ["no task made it"]
    if origin.task is not None and origin.start is not None and origin.end is not None:
        seconds = show_seconds(origin.end - origin.start)
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(origin.end))
        parts = [f"made by {origin.task}, on {origin.host}, at {when}, in {seconds}"]
        if origin.failed:
            parts.append("That attempt failed")
        elif not origin.current:
            parts.append("A resume has since dropped that result")
    if origin.state == "gone":
        parts.append("It was temp, and is gone" if origin.temp else "It is gone")
    elif origin.state == "changed":
        parts.append("It has changed since")
    if origin.changed_inputs:
        parts.append(f"It was made from another version of {_short(origin.changed_inputs[0])}")
    return ". ".join(parts)


def _short(path: str) -> str:
    return _text(path.removeprefix(os.path.join(os.getcwd(), "")))


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
