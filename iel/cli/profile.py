"""Calibrate the devices of this host, by timing built-in kernels and your own."""

import argparse
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from iel.cli.features import add_kernel_options, read_defines, read_scalars, read_sizes
from iel.cli.output import add_json_flag, print_json, print_table
from iel.operations.profile import Profile, Series, Settings, profile, save_binaries
from iel.workflow.errors import Exit, InputError, count

MAX_TIMEOUT = 7 * 24 * 3600


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE.cl", help="your own kernels")
    parser.add_argument("--device", metavar="PATTERN", help="cpu, gpu, fpga or a part of a name")
    parser.add_argument("--models", type=Path, metavar="DIR", help="the model library to add to")
    parser.add_argument("--quick", action="store_true", help="fewer sizes and repeats")
    parser.add_argument("--no-built-in", dest="built_in", action="store_false", help="only your kernels")
    add_kernel_options(parser)
    parser.add_argument(
        "--timeout", type=float, default=Settings().timeout, metavar="SECONDS", help="for one build or size"
    )
    binaries = parser.add_mutually_exclusive_group()
    binaries.add_argument("--binary", type=Path, metavar="FILE", help="load this in place of building")
    binaries.add_argument("--save-binary", type=Path, metavar="DIR", help="write binaries, and time nothing")
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    settings = _settings(options)
    if options.save_binary:
        saved = save_binaries(settings, options.save_binary)
        if options.json:
            print_json({"ok": True, "binaries": saved})
        else:
            print_table(("Device", "Binary"), ((binary.device, binary.path) for binary in saved))
        return Exit.SUCCESS
    console = Console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    # Drawn seldom, to leave the cores to the kernels.
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("building", total=None)
        result = profile(
            settings,
            options.models,
            lambda label, done, total: bar.update(task, description=label, completed=done, total=total),
        )
    if options.json:
        print_json(result)
    else:
        _show(result)
    for series in result.series:
        if series.error:
            print(f"{_title(series)} on {series.device}: {series.error}", file=sys.stderr)
    return Exit.SUCCESS if result.ok else Exit.FAILED


def _settings(options: argparse.Namespace) -> Settings:
    if not 0 < options.timeout <= MAX_TIMEOUT:
        raise InputError(f"--timeout {options.timeout:g}: give seconds above 0, up to {MAX_TIMEOUT:,}.")
    own = (
        options.kernel,
        options.defines,
        options.arg,
        options.global_size,
        options.local_size,
        options.binary,
    )
    if not options.files and (any(own) or not options.built_in):
        raise InputError(
            "--kernel, -D, --arg, --global, --local, --binary and --no-built-in are for your own kernels. "
            "Give FILE.cl."
        )
    if options.binary and len(options.files) > 1:
        raise InputError("--binary stands in for one file. Give only that FILE.cl.")
    global_size, local_size = read_sizes(options)
    return Settings(
        files=list(dict.fromkeys(options.files)),
        device=options.device,
        kernel=options.kernel,
        defines=read_defines(options),
        scalars=read_scalars(options),
        global_size=global_size,
        local_size=local_size,
        binary=options.binary,
        built_in=options.built_in,
        quick=options.quick,
        timeout=options.timeout,
    )


def _title(series: Series) -> str:
    return f"{series.file}:{series.kernel}" if series.file else series.kernel


def _show(result: Profile) -> None:
    rows = []
    for series in result.series:
        if series.samples:
            last = series.samples[-1]
            scalars = (
                f"{key[4:]}={value:.12g}" for key, value in last.features.items() if key.startswith("arg_")
            )
            size = "x".join(map(str, last.global_size))
            times = f"{last.execute * 1000:.3f}", f"{last.total * 1000:.3f}"
            rows.append((series.device, _title(series), len(series.samples), size, " ".join(scalars), *times))
    if rows:
        print_table(("Device", "Kernel", "Sizes", "Largest", "Arguments", "Execute ms", "Total ms"), rows)
    measured = sum(len(series.samples) for series in result.series)
    print(f"Added {count(measured, 'measurement')} to {result.models}.")
