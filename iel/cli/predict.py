"""Print a table with a trained model's predictions added. Load only models that you trust."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from iel.cli.output import add_json_flag, print_json
from iel.formats.table import read_columns, write_table
from iel.formats.table_cells import spelt_cells
from iel.learn.stored import load
from iel.workflow.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .model file, or a run folder with one")
    parser.add_argument("table", type=Path, metavar="TABLE", help="a CSV file with the model's columns")
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    trained, table = load(options.model), read_columns(options.table)
    columns: dict[str, Sequence[object]] = {
        name: column.values if options.json else spelt_cells(column.texts, column.values)
        for name, column in table.by_name.items()
    }
    columns[f"predicted_{trained.description.target}"] = trained.predict(str(options.table), table)
    rows = zip(*columns.values(), strict=True)
    if options.json:
        print_json({"rows": [dict(zip(columns, row, strict=True)) for row in rows]})
    else:
        write_table(sys.stdout, list(columns), rows)
    return Exit.SUCCESS
