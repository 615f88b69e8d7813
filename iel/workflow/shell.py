"""Fills a shell line so that no value is ever read as shell code.

Each value travels in a variable, and the line only refers to it. So the quoting worked out here
decides whether a value stays one word, but never whether it is run.
"""

import re
import shlex
from collections.abc import Iterator

from iel.workflow.template import Names, Text, as_text

VARIABLE = "IEL_VALUE_"
MARK = "\0"  # Stands for a placeholder; no shell line can hold it.
HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^'\0]*'|"[^"\0\\]*"|\\[^\0]|[^\s;&|<>()`'"\\\0])+)""")
# Inside a `case`, a ) ends a pattern and not the bracket around it.
CASE = re.compile(r"(?:(?<=[;&|(`\n])|\b(?:then|do|else)\s)\s*case\s[^\n;]*?\sin\s")
CLOSERS = {"$((": "))", "$[": "]", "$(": ")", "`": "`", "((": "))", "(": ")", '"': '"', "'": "'"}
EXPANSIONS = ("$((", "$[", "$(", "`")
ARITHMETIC = ("$((", "$[", "((")
DOCUMENT = "<<"  # The body of a here-document reads like double quotes that nothing closes.


def fill_shell(line: Text, names: Names) -> tuple[str, dict[str, str]]:
    """The script and the variables that it needs. Raises ValueError for a value that cannot stay text."""
    if isinstance(line, str):
        return line, {}
    values = ((name, as_text(names[name])) for name in line.names)
    filler = _Filler(MARK.join(line.parts[::2]), values, {}, "")
    return filler.run(), filler.variables


class _Filler:
    def __init__(
        self, source: str, values: Iterator[tuple[str, str]], variables: dict[str, str], outermost: str
    ) -> None:
        self.source = source
        self.position = 0
        self.values = values
        self.variables = variables
        self.open = [outermost]  # The quotes and brackets around this position.
        self.heredocs: list[re.Match[str]] = []  # Those that start on the next line.

    def run(self) -> str:
        script = []
        while self.position < len(self.source):
            script.append(self._token())
        return "".join(script)

    def _take(self, length: int) -> str:
        self.position += length
        return self.source[self.position - length : self.position]

    def _at(self, text: str) -> bool:
        return self.source.startswith(text, self.position)

    def _at_word(self, text: str) -> bool:
        return self._at(text) and self.source[self.position - 1 : self.position] in " \t\n;"

    def _token(self) -> str:
        inside = self.open[-1]
        if self._at(MARK):
            self._take(1)
            return self._reference()
        if inside in CLOSERS and self._at(CLOSERS[inside]):
            return self._take(len(CLOSERS[self.open.pop()]))
        if inside == "'":
            return self._take(1)
        if self._at("\\" + MARK) or self._at("$" + MARK):
            return "\\" + self._take(1)
        if self._at("\\"):
            return self._take(2)
        quoted, in_arithmetic = inside in ('"', DOCUMENT), self._in_arithmetic()
        for opener in EXPANSIONS if quoted else CLOSERS:
            if self._at(opener) and not (opener == "((" and in_arithmetic):
                self.open.append(opener)
                return self._take(len(opener))
        return self._take(1) if quoted or in_arithmetic else self._unquoted()

    def _in_arithmetic(self) -> bool:
        return next(opener for opener in reversed(self.open) if opener not in ("(", '"', "'")) in ARITHMETIC

    def _unquoted(self) -> str:
        if self._at_word("#"):
            return re.sub(MARK, lambda _: self._reference(), self._line())
        if self._at("<<<"):
            return self._take(3)
        if found := HEREDOC.match(self.source, self.position):
            self.heredocs.append(found)
            return self._take(len(found[0]))
        if not self.heredocs and CASE.match(self.source, self.position):
            self.open.append("case")
            return self._take(self.source.index("case", self.position) + len("case") - self.position)
        if self.open[-1] == "case" and self._at_word("esac"):
            self.open.pop()
        text = self._take(1)
        if text == "\n":
            while self.heredocs:
                text += self._heredoc(self.heredocs.pop(0))
        return text

    def _line(self) -> str:
        end = self.source.find("\n", self.position)
        return self._take((len(self.source) if end < 0 else end) - self.position)

    def _heredoc(self, start: re.Match[str]) -> str:
        indent, word = "\t" if start[1] else "", start[2]
        (delimiter,) = shlex.split(word)
        body = end = ""
        while self.position < len(self.source) and not end:
            line = self._line()
            if line.lstrip(indent) == delimiter:
                end = line + self._take(1)
            else:
                body += line + self._take(1)
        if delimiter == word:
            return _Filler(body, self.values, self.variables, DOCUMENT).run() + end
        # A quoted word means that nothing is expanded, so values go in as they are. Only it could get out.
        body = re.sub(MARK, lambda _: next(self.values)[1], body)
        if delimiter in (line.lstrip(indent) for line in body.removesuffix("\n").split("\n")):
            raise ValueError(f'a value has the line "{delimiter}", which would end the here-document')
        return body + end

    def _reference(self) -> str:
        name, value = next(self.values)
        if self._in_arithmetic():
            # Arithmetic evaluates the text of variables too.
            if not re.fullmatch(r"-?[0-9]+", value):
                raise ValueError(
                    f"{{{{{name}}}}} stands in shell arithmetic, but {value!r} is not an integer"
                )
            return value
        variable = f"{VARIABLE}{len(self.variables)}"
        self.variables[variable] = value
        expansion = f"${{{variable}}}"
        if self.open[-1] in ('"', DOCUMENT):
            return expansion
        return f"'\"{expansion}\"'" if self.open[-1] == "'" else f'"{expansion}"'
