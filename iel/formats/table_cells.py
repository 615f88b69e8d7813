"""Gives each column of a table its type, and decides whether a comma or a point marks decimals."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any

from iel.workflow.errors import InputError, Problem
from iel.workflow.spelling import Spelt, spelt

Cell = int | float | bool | str | None

# These mean "missing" only among numbers or booleans: in a text column, NA is Namibia.
_MISSING_WORDS = ("NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "None", "-", "\N{EN DASH}", "\N{EM DASH}")
MISSING = frozenset({"", *_MISSING_WORDS, *map(str.lower, _MISSING_WORDS), *map(str.upper, _MISSING_WORDS)})

_MINUS = "\N{MINUS SIGN}"
_GAPS = "'\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_WHOLE = r"(?:0|[1-9][0-9]{0,39})"  # A leading zero marks a code, such as 007.
_INTEGER = re.compile(rf"[+-]?{_WHOLE}")

_PLAIN = re.compile(r"[+-]?(?:[0-9]*\.?[0-9]*(?:[eE][+-]?[0-9]+)?|[iI]nf)")


class Mark(Enum):
    POINT = "."
    COMMA = ","


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}{_GAPS}][0-9]{{3}}){{1,12}}(?:[{decimal}][0-9]+)?"
    plain = rf"(?:{_WHOLE}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+{_MINUS}-]?[0-9]+)?"
    return re.compile(rf"[+{_MINUS}-]?(?:{plain}|{grouped}|[iI]nf)")


_NUMBER = {Mark.POINT: _number_pattern(".", ","), Mark.COMMA: _number_pattern(",", ".")}
_TO_PYTHON = {
    Mark.POINT: str.maketrans(_MINUS, "-", "," + _GAPS),
    Mark.COMMA: str.maketrans(_MINUS + ",", "-.", "." + _GAPS),
}
_ONES = str.maketrans("23456789", "1" * 8)


def looks_numeric(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def number_in(text: str) -> float:
    """Of a text that `looks_numeric`, with no column to show its decimal mark."""
    return float(text.translate(_TO_PYTHON[_fitting_marks({text})[0]]))


def type_columns(
    file: str, names: Sequence[str], columns: Sequence[Sequence[str]], lines: Sequence[int], delimiter: str
) -> list[list[Cell]]:
    """The columns' values. `delimiter` is empty for a table of one column."""
    distinct = [_texts_to_judge(column) for column in columns]
    whole = [bool(texts) and all(map(_INTEGER.fullmatch, texts)) for texts in distinct]
    fitting = [[] if plain else _fitting_marks(texts) for texts, plain in zip(distinct, whole, strict=True)]
    proven = {marks[0] for marks in fitting if len(marks) == 1}

    typed = []
    for name, column, texts, plain, marks in zip(names, columns, distinct, whole, fitting, strict=True):
        if plain:
            typed.append(_convert(column, int))
        elif marks:
            mark = _choose_mark(marks, texts, proven, delimiter)
            if mark is None:
                row = next(row for row, text in enumerate(column) if "," in text or "." in text)
                raise InputError(Problem(_ambiguity(name, column[row], marks), file, lines[row]))
            typed.append(_numbers(column, mark))
        elif texts and all(text.lower() in ("true", "false") for text in texts):
            typed.append(_convert(column, lambda text: text.lower() == "true"))
        else:
            typed.append([text or None for text in column])
    return typed


def spelt_cells(texts: Sequence[str], values: Sequence[Cell]) -> Sequence[Any]:
    """A column's values with their spelling, unless that is a locale's, which no program would read."""

    def cell(text: str, value: Cell) -> Any:
        if value is None:
            return Spelt(None, text) if text else None
        text = text.replace(_MINUS, "-")
        if (found := spelt(value, text)) is value:
            return value
        if (
            _PLAIN.fullmatch(text)
            and (type(value) is float or "." not in text)
            and float(text) == float(value)
        ):
            return found
        return spelt(value, repr(value)) if abs(float(value)) >= 1e16 else value

    if any(type(value) is str for value in values):
        return values
    return list(map(cell, texts, values))


def _texts_to_judge(column: Sequence[str]) -> set[str]:
    """The cells that are not missing, with every digit but 0 as 1 if they may be numbers.

    That changes no verdict, and leaves far fewer texts to match.
    """
    first = next((text for text in column if text not in MISSING), "")
    if looks_numeric(first):
        return set("\r".join(column).translate(_ONES).split("\r")) - MISSING  # No cell holds a return.
    return set(column) - MISSING


def _fitting_marks(texts: set[str]) -> list[Mark]:
    return [mark for mark in Mark if texts and all(map(_NUMBER[mark].fullmatch, texts))]


def _choose_mark(marks: list[Mark], texts: set[str], proven: set[Mark], delimiter: str) -> Mark | None:
    """The column's decimal mark, or None where either reading would be a guess."""
    if marks == [Mark.COMMA] and delimiter == ",":
        return None  # "0,1" is as likely a list as a number here.
    if len(marks) == 1:
        return marks[0]
    has_comma = any("," in text for text in texts)
    has_point = any("." in text for text in texts)
    if not has_comma and (not has_point or delimiter == ","):
        return Mark.POINT
    if has_comma and has_point:
        return None
    if len(proven) == 1:
        return next(iter(proven))
    # Spreadsheets write semicolons where the comma is the decimal mark.
    if delimiter == ";":
        return Mark.COMMA if has_comma else None
    return None if has_comma or proven else Mark.POINT


def _ambiguity(name: str, text: str, marks: list[Mark]) -> str:
    as_comma = text.translate(_TO_PYTHON[Mark.COMMA])
    if len(marks) == 1:
        return (
            f'"{text}" in column "{name}" could be a number or a list. Write {as_comma} for the number; '
            "for text, put a space after the comma."
        )
    small, large = sorted(
        (text.translate(_TO_PYTHON[Mark.POINT]), as_comma), key=lambda word: "." not in word
    )
    return (
        f'"{text}" in column "{name}" could mean {small} or {large}. '
        f"Write {small}0 for the first, or {large} for the second."
    )


def _numbers(column: Sequence[str], mark: Mark) -> list[Cell]:
    table = _TO_PYTHON[mark]
    # One pass over the joined column is several times quicker than one per cell. No number holds a newline.
    texts = "\n".join(["" if text in MISSING else text for text in column]).translate(table).split("\n")
    return _convert(texts, int if all(map(_INTEGER.fullmatch, filter(None, texts))) else float)


def _convert(column: Iterable[str], parse: Callable[[str], Cell]) -> list[Cell]:
    return [None if text in MISSING else parse(text) for text in column]
