"""Fit, list and query the models that predict time and power."""

import argparse
import io
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from iel.cli.output import print_json, print_table
from iel.cost.library import Summary
from iel.formats.table import write_table
from iel.operations import models
from iel.workflow.errors import Exit, count

_NEW_SUBJECTS = "(not yet measured)"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_list, models=None, json=False)
    parsers = [parser]
    subparsers = parser.add_subparsers(title="actions", metavar="ACTION")
    for name, action, summary in (
        ("fit", _fit, "add a measurement table to the library, and fit its models"),
        ("predict", _predict, "print a table with predicted_seconds and predicted_watts added"),
        ("list", _list, "show each model's kind, rows and cross-validated error (the default)"),
    ):
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        if action is not _list:
            subparser.add_argument("table", type=Path, metavar="TABLE", help="a CSV file")
        parsers.append(subparser)
    # With no defaults of their own, these options work before the action as well as after it.
    for each in parsers:
        each.add_argument(
            "--models",
            type=Path,
            metavar="DIR",
            default=argparse.SUPPRESS,
            help="the library's folder (default: $IEL_MODELS, else your cache folder)",
        )
        each.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="report as JSON")


def run(options: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Tables are read as UTF-8, whatever the locale.
    options.action(options)
    return Exit.SUCCESS


def _fit(options: argparse.Namespace) -> None:
    fitted = models.fit(options.table, options.models)
    _warn(options.table, fitted.notes)
    if options.json:
        print_json(fitted)
        return
    print(f"Added {fitted.added:,} of {count(fitted.rows, 'row')} to {fitted.folder}.")
    print(f"Features: {', '.join(fitted.features) or 'none'}.")
    if fitted.ignored:
        print(f"Not numeric, so left out: {', '.join(fitted.ignored)}.")
    print_table(("Target", "For", "Models", "Median error"), _overview(fitted.models))


def _overview(summaries: Sequence[Summary]) -> list[tuple[str, ...]]:
    groups = defaultdict(list)
    for summary in summaries:
        groups[
            summary.target, "unmeasured kernels" if summary.subject is None else "measured kernels"
        ].append(summary)
    rows: list[tuple[str, ...]] = []
    for key, group in sorted(groups.items()):
        kinds = Counter(summary.kind for summary in group).most_common()
        errors = [summary.error for summary in group if summary.error is not None]
        described = ", ".join(f"{number:,} {kind}" for kind, number in kinds)
        rows.append((*key, described, _percent(median(errors) if errors else None)))
    return rows


def _predict(options: argparse.Namespace) -> None:
    predicted = models.predict(options.table, options.models)
    _warn(options.table, predicted.notes)
    if options.json:
        print_json({"rows": [dict(zip(predicted.columns, row, strict=True)) for row in predicted.rows]})
    else:
        write_table(sys.stdout, predicted.columns, predicted.rows)


def _list(options: argparse.Namespace) -> None:
    folder, summaries = models.describe(options.models)
    summaries.sort(key=lambda summary: (summary.subject or "", summary.device, summary.target))
    if options.json:
        print_json({"folder": str(folder), "models": summaries})
    elif not summaries:
        print(f"{folder} holds no models yet. Runs, `iel profile` and `iel models fit TABLE` add them.")
    else:
        rows = [
            (
                item.subject or _NEW_SUBJECTS,
                item.device,
                item.target,
                item.kind,
                item.rows,
                _percent(item.error),
            )
            for item in summaries
        ]
        print_table(("Subject", "Device", "Target", "Kind", "Rows", "Error"), rows)


def _warn(table: Path, notes: Sequence[str]) -> None:
    for note in notes:
        print(f"{table}: {note}", file=sys.stderr)


def _percent(error: float | None) -> str:
    return "-" if error is None else f"{error:.1%}"
