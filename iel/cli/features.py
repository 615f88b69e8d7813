"""Count what one work-item of each OpenCL kernel does, from its source."""

import argparse
import re
from pathlib import Path

from iel.cli.output import add_json_flag, print_json, print_table
from iel.devices.features import FEATURES
from iel.operations.features import list_features
from iel.workflow.errors import Exit, InputError, count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.cl")
    add_kernel_options(parser)
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    kernels = list_features(
        options.file, options.kernel, read_defines(options), read_scalars(options), *read_sizes(options)
    )
    if options.json:
        print_json({"kernels": kernels})
        return Exit.SUCCESS
    rows = ((kernel.name, *(_format(kernel.features[name]) for name in FEATURES)) for kernel in kernels)
    print_table(("kernel", *FEATURES), rows)
    for kernel in kernels:
        if kernel.unknown_loops:
            print(
                f"{kernel.name}: {count(kernel.unknown_loops, 'loop')} of unknown length counted once. "
                "--arg, --global or --local may give the length."
            )
    return Exit.SUCCESS


def add_kernel_options(parser: argparse.ArgumentParser) -> None:
    """Those that `iel profile` has too."""
    parser.add_argument("--kernel", metavar="NAME", help="only this kernel")
    parser.add_argument("-D", dest="defines", action="append", default=[], metavar="K=V", help="set a macro")
    parser.add_argument("--arg", action="append", default=[], metavar="K=V", help="set a scalar argument")
    parser.add_argument("--global", dest="global_size", metavar="X[,Y[,Z]]", help="the global size")
    parser.add_argument("--local", dest="local_size", metavar="X[,Y[,Z]]", help="the local size")


def read_defines(options: argparse.Namespace) -> dict[str, str]:
    pairs = (text.partition("=") for text in options.defines)
    return {name: value if equals else "1" for name, equals, value in pairs}


def read_scalars(options: argparse.Namespace) -> dict[str, float]:
    scalars = {}
    for text in options.arg:
        name, _, value = text.partition("=")
        try:
            number = float(value)
        except ValueError:
            raise InputError(f"--arg {text}: expected a name and a number, such as n=1024.") from None
        if not abs(number) < 2**64:
            raise InputError(f"--arg {text}: the value must be finite, and smaller than 2^64.")
        scalars[name] = number
    return scalars


def read_sizes(options: argparse.Namespace) -> tuple[tuple[int, ...] | None, tuple[int, ...] | None]:
    items, group = _size("--global", options.global_size), _size("--local", options.local_size)
    if items and group and (len(items) != len(group) or any(map(int.__mod__, items, group))):
        raise InputError(
            f"--local {options.local_size} does not divide --global {options.global_size}. "
            "Give a divisor for each dimension."
        )
    return items, group


def _size(flag: str, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sides = re.split("[,x]", text)
    if len(sides) > 3 or not all(re.fullmatch(r"\s*[1-9][0-9]{0,11}\s*", side) for side in sides):
        raise InputError(
            f"{flag} {text}: expected 1 to 3 whole numbers from 1 and below 10^12, such as 64,64."
        )
    return tuple(map(int, sides))


def _format(number: float) -> str:
    return f"{number:,.2f}".rstrip("0").rstrip(".")
