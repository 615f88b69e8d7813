"""What IEL says about bad input, and the codes it exits with."""

from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct


class Exit(IntEnum):
    SUCCESS = 0
    FAILED = 1
    BAD_INPUT = 2
    STOPPED = 75


class Problem(Struct, frozen=True):
    """One fault in a user's input. The message says what is wrong, then what to do."""

    message: str
    file: str | None = None
    line: int | None = None  # From 1, as is the column.
    column: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class InputError(Exception):
    """Bad input. It is shown as one line per problem, without a traceback."""

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems = tuple(Problem(item) if isinstance(item, str) else item for item in problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or failing that the first few."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(word.casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[close[0]]}"?'
    if not by_folded:
        return "There are none."
    names = list(by_folded.values())
    return f"Choose from: {', '.join(names[:24])}{', ...' if len(names) > 24 else ''}."


def count(number: int, noun: str) -> str:
    """`count(2, "rank")` is "2 ranks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
