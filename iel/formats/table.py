"""Reads and writes CSV tables. Every table in IEL passes through here."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from msgspec import Struct

from iel.formats.table_cells import Cell, looks_numeric, spelt_cells, type_columns
from iel.formats.table_layout import Record, Row, split, trim
from iel.formats.table_slips import begins_with_units, ends_in_totals, is_headerless
from iel.workflow.errors import InputError, Problem, count
from iel.workflow.text import read_text

__all__ = ["Cell", "Column", "Columns", "Table", "read_columns", "read_table", "write_table"]

MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000
_FORMULA_STARTS = ("=", "+", "-", "@")


class Table(Struct, frozen=True):
    columns: tuple[str, ...]
    rows: list[tuple[Cell, ...]]  # Typed by column; None is a missing value.
    lines: list[int]  # Where each row starts in the file, from 1.


class Column(Struct, frozen=True):
    texts: list[str]  # As typed, without padding.
    values: list[Cell]


class Columns(Struct, frozen=True):
    by_name: dict[str, Column]
    lines: list[int]


def read_table(path: Path, as_typed: bool = False) -> Table:
    """The table in a CSV file, however a spreadsheet saved it. Raises InputError rather than guess.

    With `as_typed`, a cell that would not read as it does in the file is a `Spelt`.
    """
    table = read_columns(path)
    names = tuple(table.by_name)
    # The garbage collector would go through lists again and again while the rows are made, but not tuples.
    columns = [
        tuple(spelt_cells(column.texts, column.values) if as_typed else column.values)
        for column in map(table.by_name.pop, names)
    ]
    return Table(names, list(zip(*columns, strict=True)), table.lines)


def read_columns(path: Path) -> Columns:
    """The same table, by column."""
    file = str(path)
    delimiter, header, body = split(file, read_text(path))
    _check_header(file, header)
    cells, lines = _gather(file, header, body)
    texts = {}
    for index, name in enumerate(header.cells):
        column = list(map(str.strip, cells[index :: len(header.cells)]))
        if name:
            texts[name] = column
        elif any(column) and not _counts_rows(column):
            raise InputError(Problem(f"column {index + 1} has no name. Give it one.", file, header.line))
    typed = type_columns(file, list(texts), list(texts.values()), lines, delimiter)
    values = dict(zip(texts, typed, strict=True))
    if is_headerless(texts, values):
        message = (
            "this line reads like the rows below it, not like a header. Add a first line of column names. "
            "If it is one, put a letter before each name that is a number."
        )
        raise InputError(Problem(message, file, header.line))
    if begins_with_units(texts):
        message = "this row has units, so it is no data. Delete it or, if it is data, move it down."
        raise InputError(Problem(message, file, lines[0]))
    if ends_in_totals(texts, values):
        message = "this row sums up the others, so it is no data. Delete it or, if it is data, move it up."
        raise InputError(Problem(message, file, lines[-1]))
    return Columns(dict(zip(texts, map(Column, texts.values(), typed), strict=True)), lines)


def _gather(file: str, header: Row, body: Iterable[Record]) -> tuple[list[str], list[int]]:
    """The cells are in one list, since a million small ones would keep the garbage collector busy."""
    width = len(header.cells)
    suspect = ("", header.cells[0])  # How an empty row or a repeated header starts.
    cells: list[str] = []
    lines: list[int] = []
    for line, record in body:
        if len(record) != width or record[0].strip() in suspect:
            row = trim(line, record)
            # Files joined with `cat` repeat their header.
            if not row.cells or (width > 1 and row.cells == header.cells):
                continue
            if len(row.cells) != width:
                _check_length(file, row, width)
            record = row.cells + [""] * (width - len(row.cells))
        cells += record
        lines.append(line)
        if len(cells) > MAX_CELLS:
            raise InputError(Problem(f"is over the limit of {MAX_CELLS:,} cells. Split it.", file))
    return cells, lines


def _check_header(file: str, header: Row) -> None:
    names = [name for name in header.cells if name]
    if len(header.cells) > MAX_COLUMNS:
        message = f"there are over {MAX_COLUMNS:,} columns, the limit. Leave some out."
    elif all(map(looks_numeric, names)):
        message = f'"{names[0]}" is a number, not a column name. Add a first line that names the columns.'
    elif repeated := [name for name, times in Counter(names).items() if times > 1]:
        message = f'two columns are named "{repeated[0]}". Rename one.'
    else:
        return
    raise InputError(Problem(message, file, header.line))


def _check_length(file: str, row: Row, width: int) -> None:
    if len(row.cells) > width:
        message = (
            f'"{row.cells[width] or row.cells[-1]}" is past the last of the header\'s '
            f"{count(width, 'column')}. Name every column, and quote cells that hold the delimiter."
        )
    elif row.width == 1:
        message = (
            f'"{row.cells[0]}" stands alone in a table of {width} columns. '
            "Delete the line if it is a note, or add its other cells."
        )
    else:
        return
    raise InputError(Problem(message, file, row.line))


def _counts_rows(column: Sequence[str]) -> bool:
    """Whether this is the unnamed row number that pandas and R write."""
    return any(all(text == str(row) for row, text in enumerate(column, first)) for first in (0, 1))


def write_table(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_spell, columns))
    writer.writerows(map(_spell, row) for row in rows)


def _spell(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    text = str(cell).encode(errors="backslashreplace").decode().replace("\r\n", "\n").replace("\r", "\n")
    if text.lstrip().startswith(_FORMULA_STARTS) and not looks_numeric(text):
        return "'" + text
    return text
