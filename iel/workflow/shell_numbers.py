"""Keeps values from harm where bash reads text as a number.

There it takes 010 for eight, a word for a variable's name, and `a[$(command)]` for a command to run.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import cycle

from iel.workflow.shell_syntax import ASSIGNMENT, MARK, Span, Syntax, unquoted

INTEGER = re.compile(r"([-+]?)(?:0[xX]([0-9a-fA-F]+)|0o([0-7]+)|([0-9]+))")
OCTAL = re.compile(r"[-+]?0[0-9]+")
COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
DECLARATIONS = frozenset({"declare", "typeset", "local", "export", "readonly"})
CONVERSION = re.compile(r"%%|%[-+ #0-9.']*l*([a-zA-Z])")
RANGE = re.compile(r"\{(?:\0|-?\d+)\.\.(?:\0|-?\d+)(?:\.\.(?:\0|\d+))?\}")
VARIABLE = re.compile(r"(?<![\w#${])(?:\$\{([A-Za-z_]\w*)\}|\$?([A-Za-z_]\w*)(?![\w\[]))")
CHANGE = re.compile(r"\s*(\+\+|--(?!\s*\w)|([-+*/%&|^]|<<|>>)=)")


def decimal(text: str) -> str | None:
    """An integer in plain decimal digits, or None if the text is no integer."""
    if not (found := INTEGER.fullmatch(text)):
        return None
    sign, hexadecimal, octal, digits = found.groups()
    digits = (digits.lstrip("0") or "0") if digits else str(int(hexadecimal or octal, 8 if octal else 16))
    return "-" + digits if sign == "-" else digits


class Numbers:
    """The places in a script where text becomes a number. A placeholder is known by its position."""

    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._spans = list(syntax.arithmetic)
        self._assigned: list[tuple[str, Span]] = []
        self._subscripts = list(syntax.subscripts)
        self._declared: dict[str, set[str]] = {"i": set(), "A": set()}
        self.printed: set[int] = set()  # By `printf %d`.
        self.ranges: set[int] = set()  # The ends of `{1..9}`, which bash expands before any variable.
        for words in syntax.commands:
            self._read_command(words)
        self._spans += [span for name, span in self._subscripts if name not in self._declared["A"]]
        self._spans += [span for name, span in self._assigned if name in self._declared["i"]]
        self.evaluated = {position for span in self._spans for position in self._slots(span)}
        self._uses: dict[str, set[Span]] = {}
        for span in self._spans:
            for found in VARIABLE.finditer(syntax.source, *span):
                if not self._is_substituted(found.start(), span):
                    self._uses.setdefault(found[1] or found[2], set()).add(Span(*found.span()))

    def _slots(self, span: Span) -> Iterator[int]:
        """Those of a substitution within the span are that command's own."""
        for found in re.compile(MARK).finditer(self._syntax.source, *span):
            if (slot := self._syntax.slots.get(found.start())) and slot.level <= span.start:
                yield found.start()

    def _is_substituted(self, position: int, span: Span) -> bool:
        return any(span.start < body.start <= position < body.end for _, body in self._syntax.substitutions)

    def _read_command(self, words: list[Span]) -> None:
        texts = [self._syntax.text(word) for word in words]
        program = texts[0] if texts else ""
        if program == "let":
            self._spans += words[1:]
        elif program == "[[":
            for index in range(2, len(words) - 1):
                if texts[index] in COMPARISONS:
                    self._spans += [words[index - 1], words[index + 1]]
        elif program == "for":
            self._assigned += [(texts[1], word) for word in words[3:]]
        elif program == "printf":
            first = 3 if texts[1:2] == ["-v"] else 1
            kinds = [kind for kind in CONVERSION.findall("".join(texts[first : first + 1])) if kind]
            for word, kind in zip(words[first + 1 :], cycle(kinds)):
                if kind in "diouxX":
                    self.printed.update(self._slots(word))
        elif program in DECLARATIONS:
            options = "".join(text for text in texts if text.startswith("-"))
            for option in self._declared.keys() & set(options):
                self._declared[option].update(unquoted(text).partition("=")[0] for text in texts[1:])
        for word in words:
            for found in RANGE.finditer(self._syntax.source, *word):
                slots = self._slots(Span(*found.span()))
                self.ranges.update(position for position in slots if not self._syntax.slots[position].quote)
        for word in words:
            if assignment := ASSIGNMENT.match(self._syntax.source, *word):
                self._assigned.append((assignment[1], Span(assignment.end(), word.end)))
                if assignment[2] is not None:
                    self._subscripts.append((assignment[1], Span(*assignment.span(2))))
            elif program not in DECLARATIONS:
                break

    def through_variables(
        self, values: Mapping[int, Sequence[str]], env: Mapping[str, str]
    ) -> Iterator[tuple[Span, str]]:
        """The edits that make variables decimal, as after `n={{n}}`. Raises ValueError."""
        source = self._syntax.source
        for name, uses in self._uses.items():
            held = [env[name]] if name in env else []
            for target, span in self._assigned:
                if target == name and unquoted(self._syntax.text(span)) == MARK:
                    held += [
                        text
                        for slot in self._slots(span)
                        if slot not in self.evaluated
                        for text in values[slot]
                    ]
            # A script that also reads it as text may test it first, as for `auto`.
            is_also_text = any(
                all(not use.start <= found.start() < use.end for use in uses)
                for found in re.finditer(rf"\$\{{?{name}\b", source)
            )
            for text in held:
                if "[" in text or (text and not is_also_text and decimal(text.strip()) is None):
                    raise ValueError(f"${name} stands in shell arithmetic, but {text!r} is not an integer")
            if octal := next(filter(OCTAL.fullmatch, held), None):
                for use in uses:
                    is_changed = CHANGE.match(source, use.end) or source.endswith(("++", "--"), 0, use.start)
                    if is_changed or not octal.isdigit():
                        raise ValueError(
                            f"bash would read ${name}, which is {octal}, as octal. "
                            f"Set it as in {name}=$(( {{{{NAME}}}} ))"
                        )
                    if not re.compile(r"\s*=(?!=)").match(source, use.end):
                        yield use, f"10#${{{name}}}"


@lru_cache(maxsize=256)
def read_numbers(syntax: Syntax) -> Numbers:
    return Numbers(syntax)
