"""Fills a shell line so that no value is ever read as shell code.

Each value travels in a variable, and the line only refers to it. So the quoting worked out here
decides whether a value stays one word, but never whether it is run.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from iel.workflow import template
from iel.workflow.shell_failures import checks_for
from iel.workflow.shell_numbers import TABLE, decimal, looking_up, read_numbers, table_of
from iel.workflow.shell_ranks import NEEDS_LAUNCHER, sharing_outputs
from iel.workflow.shell_syntax import DOCUMENT, MARK, VERBATIM, Span, Syntax, read_syntax
from iel.workflow.template import Names, Text, as_text, as_texts

VARIABLE = "IEL_VALUE_"
CHECKS = "_iel_checks"
MOST_SHOWN = 500  # Bash echoes a first line that has a syntax error, and more would crowd out its message.
SHELLS = ("bash", "sh", "dash")  # Bash runs the scripts of all three, as only it can see a pipe fail.
QUOTED = {'"': "{}", DOCUMENT: "{}", "'": "'\"{}\"'", "$'": "'\"{}\"$'"}
LOOSE = r"(?<!\\)(\\\\)*(\\|(?<!\$)(\$\$)*\$)\Z"  # A backslash or dollar that is not yet part of a pair.


class Interpreter(NamedTuple):
    """What a `#!` line names."""

    program: str
    options: list[str]

    @property
    def is_shell(self) -> bool:
        return os.path.basename(self.program) in SHELLS


class Script(NamedTuple):
    """A script for bash, with its values."""

    text: str
    variables: dict[str, str]
    needs_supervisor: bool


def interpreter_of(line: Text) -> Interpreter:
    text = (line if isinstance(line, str) else line.parts[0]).lstrip()
    words = text[2:].partition("\n")[0].split() if text.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        rest = words[2:] if words[1:2] == ["-S"] else words[1:]
        if rest and not re.match(r"-|\w+=", rest[0]):
            words = rest
    return Interpreter(words[0], words[1:]) if words else Interpreter("bash", [])


def syntax_of(line: Text) -> Syntax:
    """Raises ValueError."""
    return read_syntax(line if isinstance(line, str) else MARK.join(line.parts[::2]))


def names_by_position(line: Text) -> dict[int, str]:
    """Each placeholder's name, by its position in the syntax."""
    if isinstance(line, str):
        return {}
    marks = re.finditer(MARK, syntax_of(line).source)
    return {mark.start(): name for mark, name in zip(marks, line.names, strict=True)}


def names_in_code(line: Text) -> set[str]:
    """Those of the placeholders outside comments. Raises ValueError."""
    slots = syntax_of(line).slots
    comments = {position for position, slot in slots.items() if slot.quote == "#"}
    return {name for position, name in names_by_position(line).items() if position not in comments}


def fill_shell(
    line: Text,
    names: Names,
    env: Mapping[str, str],
    mpi_programs: Iterable[Span] = (),
    unlaunched: Sequence[Span] = (),
) -> Script:
    """`env` has the module's own variables, and `mpi_programs` the first word of each MPI program's command.

    `unlaunched` has the first word of each that may be run without the launcher that the script has for it.
    Raises ValueError for a value that cannot stay text.
    """
    syntax = syntax_of(line)
    checks = checks_for(syntax)
    filler = _Filler(syntax)
    edits = list(sharing_outputs(syntax, mpi_programs))
    edits += [(Span(position, position), text) for position, text in checks.insertions]
    edits += [(Span(word.start, word.start), '${_iel_launch+"$_iel_launch"} ') for word in unlaunched]
    edits += [filler.fill(position, name, names[name]) for position, name in names_by_position(line).items()]
    numbers = read_numbers(syntax)
    numbers.check_variables(filler.texts, env)
    filler.check_documents()
    text = _edited(syntax.source, edits)
    values = chain(env.values(), *filler.texts.values())
    if numbers.are_read and (table := table_of(values)):
        filler.variables[TABLE] = table
        text = f'eval "${TABLE}"; {looking_up(text)}'
    if unlaunched:
        text = f"{NEEDS_LAUNCHER} {text}"
    before = checks.before
    if len(before) > MOST_SHOWN:
        filler.variables[CHECKS], before = before, f'eval "${CHECKS}"; unset {CHECKS};'
    text = " ".join([before, *filler.arrays, text]) + checks.after
    return Script(text, filler.variables, checks.needs_supervisor)


def _edited(source: str, edits: Iterable[tuple[Span, str]], start: int = 0, end: int | None = None) -> str:
    pieces = []
    for span, text in sorted(edits, key=lambda edit: edit[0]):
        pieces += [source[start : span.start], text]
        start = span.end
    return "".join([*pieces, source[start:end]])


class _Filler:
    """Works out what stands in for each placeholder of one task's script."""

    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._numbers = read_numbers(syntax)
        self.variables: dict[str, str] = {}
        self.arrays: list[str] = []  # The commands that make arrays of some of them.
        self.texts: dict[int, list[str]] = {}

    def fill(self, position: int, name: str, value: Any) -> tuple[Span, str]:
        source, span = self._syntax.source, Span(position, position + 1)
        if (slot := self._syntax.slots.get(position)) is None:
            raise ValueError(f"{{{{{name}}}}} stands where the shell takes no value. Move it")
        is_list = template.is_list(value) and span in self._syntax.words
        texts = self.texts[position] = as_texts(value) if is_list else [as_text(value)]
        if any("\0" in text for text in texts):
            raise ValueError(f"{{{{{name}}}}} holds a NUL character, which no shell line can")
        if slot.quote == "#":
            return span, ""
        if slot.quote == VERBATIM:
            return span, texts[0]
        if position in self._numbers.evaluated or position in self._numbers.ranges:
            return span, self._integer(position, name, as_text(value))
        variable = f"{VARIABLE}{len(self.variables)}"
        self.variables[variable] = shlex.join(texts) if is_list else texts[0]
        if is_list:
            self.arrays.append(f'eval "unset {variable}; {variable}=(${variable})";')
            return span, f'${{{variable}[@]+"${{{variable}[@]}}"}}'  # For `set -u` before bash 4.4.
        reference = QUOTED.get(slot.quote, '"{}"').format(f"${{{variable}}}")
        # A backslash or a dollar just before it is only that character.
        before = source[max(0, position - 64) : position]
        if slot.quote != "'" and re.search(r"(?<!\\)(\\\\)*\\\Z" if slot.quote == "$'" else LOOSE, before):
            return Span(position - 1, span.end), "\\" + before[-1] + reference
        return span, reference

    def _integer(self, position: int, name: str, text: str) -> str:
        source = self._syntax.source
        # After a base or a digit, it is a number's further digits.
        if re.fullmatch(r"[#\w]", source[position - 1 : position]) and re.fullmatch(r"[0-9a-fA-F]+", text):
            return text
        if (number := decimal(text)) is None:
            raise ValueError(f"{{{{{name}}}}} stands in shell arithmetic, but {text!r} is not an integer")
        if position in self._numbers.ranges and text.isdigit():
            return text  # Bash reads these as decimal, and pads the range to their width.
        return f" {number}" if source.endswith(":", 0, position) else number  # `${a:-1}` gives a default.

    def check_documents(self) -> None:
        """Values go into a verbatim here-document as they are, and only its delimiter could get out."""
        for _, body in self._syntax.documents:
            inside = [position for position in self.texts if body.start <= position < body.end]
            if inside and (slot := self._syntax.slots[inside[0]]).quote == VERBATIM:
                edits = [(Span(position, position + 1), self.texts[position][0]) for position in inside]
                lines = _edited(self._syntax.source, edits, *body).removesuffix("\n").split("\n")
                if slot.delimiter in (line.lstrip("\t") for line in lines):
                    raise ValueError(
                        f'a value has the line "{slot.delimiter}", which would end the here-document'
                    )
