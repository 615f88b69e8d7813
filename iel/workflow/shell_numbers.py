"""Keeps values from harm where bash reads text as a number.

There it takes 010 for eight, a word for a variable's name, and `a[$(command)]` for a command to run.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from iel.workflow.shell_syntax import ASSIGNMENT, MARK, Span, Syntax, read_syntax, unquoted

TABLE = "IEL_NUMBERS"  # The variable with the commands that make `_iel_numbers`.
INTEGER = re.compile(r"([-+]?)(?:0[xX]([0-9a-fA-F]+)|0o([0-7]+)|([0-9]+))")
OCTAL = re.compile(r"[-+]?0[0-9]+")
COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
DECLARATIONS = frozenset({"declare", "typeset", "local", "export", "readonly"})
RANGE = re.compile(r"\{(?:\0|-?\d+)\.\.(?:\0|-?\d+)(?:\.\.(?:\0|\d+))?\}")
VARIABLE = re.compile(r"(?<![\w#${])(?:\$\{([A-Za-z_]\w*)\}|\$?([A-Za-z_]\w*)(?![\w\[]))")
CHANGE = re.compile(r"\s*(\+\+|--(?!\s*\w)|([-+*/%&|^]|<<|>>)=)")

SET = re.compile(r"\s*=(?!=)")
OPERAND = re.compile(r"\$(?:[A-Za-z_]\w*|\d)|[$`]|[A-Za-z_]\w*|\d[\w#@]*")
EXPORTS_FUNCTIONS = re.compile(r"\b(export|declare|typeset) +-\w*f|\bset +-\w*a|env_parallel")
# It gives each argument of an integer's conversion its number.
PRINTF = """printf() {
    local _iel_words=() _iel_rest _iel_kinds= _iel_word _iel_count=0;
    [[ ${1-} != -v ]] || { _iel_words=("${@:1:2}"); shift 2; };
    [[ ${1-} != -- ]] || { _iel_words+=(--); shift; };
    _iel_rest=${1-}; _iel_words+=("$_iel_rest"); _iel_rest=${_iel_rest//%%};
    while [[ $_iel_rest == *%*[a-zA-Z]* ]]; do
        _iel_rest=${_iel_rest#*%}; _iel_word=${_iel_rest%%[abcdefgiopqsuxAEFGQX(]*};
        _iel_rest=${_iel_rest:${#_iel_word}}; _iel_kinds+=${_iel_word//[!*]}${_iel_rest:0:1};
    done;
    for _iel_word in "${@:2}"; do
        [[ -z $_iel_kinds || ${_iel_kinds:_iel_count++ % ${#_iel_kinds}:1} != [diouxX*] ]] ||
            _iel_word=${_iel_numbers[x$_iel_word]-$_iel_word};
        _iel_words+=("$_iel_word");
    done;
    builtin printf "${_iel_words[@]}";
};
_iel_number() { builtin echo "${_iel_numbers[x$1]-$1}"; }"""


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
        self.ranges: set[int] = set()  # The ends of `{1..9}`, which bash expands before any variable.
        for words in syntax.commands:
            self._read_command(words)
        self._spans += [span for name, span in self._subscripts if name not in self._declared["A"]]
        self._spans += [span for name, span in self._assigned if name in self._declared["i"]]
        self.are_read = bool(self._spans or re.search(r"\b(printf|source)\b|(^|\s)\. ", syntax.source))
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
        return any(
            span.start < body.start <= position < body.end for _, body, _ in self._syntax.substitutions
        )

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

    def check_variables(self, values: Mapping[int, Sequence[str]], env: Mapping[str, str]) -> None:
        """Raises ValueError if one is plainly given a value that is no integer, as after `n={{n}}`."""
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

    def looking_up(self) -> str:
        """The script, in which each operand of its arithmetic is first looked up in `_iel_numbers`."""
        syntax, source = self._syntax, self._syntax.source
        edits: dict[Span, str] = {}  # MARK stands for the text that was there.
        for span in self._spans:
            for operand in self._find_operands(span):
                text, before = syntax.text(operand), source[span.start : operand.start]
                entry = f"_iel_numbers[x{MARK}]" if text[0] == "$" else f"_iel_numbers[x${{{MARK}-}}]"
                if text.startswith(("$(", "`")):
                    lookup = f'$(_iel_number "{MARK}")'
                elif re.search(r"\+\+|--|\$\(|RANDOM", text) or SET.match(source, operand.end):
                    continue  # It must be worked out only once, or is not read.
                elif before.endswith(("++", "--")) or CHANGE.match(source, operand.end):
                    if text[0] == "$" or ":" in before[:1]:
                        continue
                    # So the variable itself becomes decimal, as the clause begins.
                    start = span.start + before.rfind(";") + 1
                    place, entry = Span(start, start), entry.replace(MARK, text)
                    edits[place] = edits.get(place, "") + f"${{{entry}:+{text}=${{{entry}}},}}"
                    continue
                else:
                    lookup = f"${{{entry}-{MARK}}}"
                edits[operand] = f"'\"{lookup}\"'" if before.count("'") % 2 else lookup
        if EXPORTS_FUNCTIONS.search(source):  # Another shell does not inherit the table.
            for start in (body.start + 1 for _, body in syntax.functions if source[body.start] == "{"):
                edits[Span(start, start)] = f' declare -F _iel_number >/dev/null || eval "${TABLE}";'
        return self._rewritten(Span(0, len(source)), sorted(edits.items()))

    def _find_operands(self, span: Span) -> Iterator[Span]:
        source, position = self._syntax.source, span.start
        while found := OPERAND.search(source, position, span.end):
            start, position = found.start(), self._syntax.expansions.get(found.start(), found.end())
            if found[0].isidentifier() and source.startswith("[", position):
                depth = 1
                while depth and (position := position + 1) < span.end:
                    depth += (source[position] == "[") - (source[position] == "]")
                if found[0] not in self._declared["A"]:
                    yield from self._find_operands(Span(found.end() + 1, position))
                position += 1
            text = source[start:position]
            is_further_digits = start > span.start and re.fullmatch(r"[\w#})]", source[start - 1])
            is_part_of_a_name = re.match(r"[A-Za-z_\[]", source[position : position + 1])
            if not (is_further_digits or is_part_of_a_name or re.match(r"\d|\$(\(\(|\[|\{#|$)", text)):
                yield Span(start, position)

    def _rewritten(self, span: Span, edits: Sequence[tuple[Span, str]]) -> str:
        source, position, pieces = self._syntax.source, span.start, []
        for place, text in edits:
            if position <= place.start:
                inner = [edit for edit in edits if place.start < edit[0].start < place.end]
                pieces += [source[position : place.start], text.replace(MARK, self._rewritten(place, inner))]
                position = place.end
        return "".join([*pieces, source[position : span.end]])


@lru_cache(maxsize=256)
def read_numbers(syntax: Syntax) -> Numbers:
    return Numbers(syntax)


def table_of(values: Iterable[str]) -> str:
    """The commands that tell a script the number of each value that bash would misread. Few tasks have one.

    So a value is decimal by whatever way it reaches arithmetic, and the script's own 0755 stays octal.
    """
    numbers = {text: decimal(text) or "" for text in values if OCTAL.fullmatch(text)}
    if not numbers:
        return ""
    entries = " ".join(f"[x{text}]={number}" for text, number in numbers.items())
    return f"declare -gA _iel_numbers=({entries}); " + re.sub(r"\n *", " ", PRINTF)


@lru_cache(maxsize=256)
def looking_up(script: str) -> str:
    return Numbers(read_syntax(script)).looking_up()
