"""Fills a shell line so that no value is ever read as shell code.

Each value travels in a variable, and the line only refers to it. So the quoting worked out here
decides whether a value stays one word, but never whether it is run.
"""

import re
from collections.abc import Callable

from iel.workflow.template import Names, Text, as_text

VARIABLE = "IEL_VALUE_"
MARK = "\0"  # Stands for a placeholder; no shell line can hold it.
HEREDOC = re.compile(r"""<<-?[ \t]*(['"\\]?)([\w.-]+)['"]?""")
OPENERS = {"$((": "))", "$(": ")", "(": ")", "`": "`", '"': '"', "'": "'"}
INSIDE_QUOTES = ("$((", "$(", "`")


def fill_shell(line: Text, names: Names) -> tuple[str, dict[str, str]]:
    """The script and the variables that it needs. Raises ValueError for a value that cannot stay text."""
    if isinstance(line, str):
        return line, {}
    filler = _Filler(MARK.join(line.parts[::2]), [(name, as_text(names[name])) for name in line.names])
    return filler.run(), filler.variables


class _Filler:
    def __init__(self, source: str, values: list[tuple[str, str]]) -> None:
        self.source = source
        self.position = 0
        self.values = iter(values)
        self.variables: dict[str, str] = {}
        self.closers: list[str] = []  # What ends each open quote or bracket.
        self.heredocs: list[tuple[str, bool]] = []  # Those that start on the next line.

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

    def _token(self) -> str:
        closer = self.closers[-1] if self.closers else None
        if self._at(MARK):
            self._take(1)
            return self._reference(closer)
        if closer and self._at(closer):
            return self._take(len(self.closers.pop()))
        if closer == "'":
            return self._take(1)
        if self._at("\\" + MARK) or self._at("$" + MARK):
            return "\\" + self._take(1)
        if self._at("\\"):
            return self._take(2)
        for opener in INSIDE_QUOTES if closer == '"' else OPENERS:
            if self._at(opener):
                self.closers.append(OPENERS[opener])
                return self._take(len(opener))
        return self._take(1) if closer == '"' or "))" in self.closers else self._unquoted()

    def _unquoted(self) -> str:
        if self._at("#") and self.source[self.position - 1 : self.position] in ("", " ", "\t", "\n", ";"):
            return self._marks_as(self._line(), lambda: self._reference('"'))
        if self._at("<<<"):
            return self._take(3)
        if found := HEREDOC.match(self.source, self.position):
            self.heredocs.append((found[2], bool(found[1])))
            return self._take(len(found[0]))
        text = self._take(1)
        while text.endswith("\n") and self.heredocs:
            text += self._heredoc(*self.heredocs.pop(0))
        return text

    def _line(self) -> str:
        end = self.source.find("\n", self.position)
        return self._take((len(self.source) if end < 0 else end) - self.position)

    def _heredoc(self, delimiter: str, quoted: bool) -> str:
        body = ""
        while self.position < len(self.source):
            line = self._line()
            if line.lstrip("\t") == delimiter:
                return body + line + self._take(1)
            if not quoted:
                body += self._marks_as(line, lambda: self._reference('"')) + self._take(1)
                continue
            # Nothing is expanded here, so values go in as they are. Only the delimiter could get out.
            line = self._marks_as(line, lambda: next(self.values)[1])
            if delimiter in (part.lstrip("\t") for part in line.split("\n")):
                raise ValueError(f'a value has the line "{delimiter}", which would end the here-document')
            body += line + self._take(1)
        return body

    @staticmethod
    def _marks_as(text: str, replacement: Callable[[], str]) -> str:
        return re.sub(MARK, lambda _: replacement(), text)

    def _reference(self, closer: str | None) -> str:
        name, value = next(self.values)
        if "))" in self.closers:
            # Arithmetic evaluates the text of variables too.
            if not re.fullmatch(r"-?[0-9]+", value):
                raise ValueError(
                    f"{{{{{name}}}}} stands in shell arithmetic, but {value!r} is not an integer"
                )
            return value
        variable = f"{VARIABLE}{len(self.variables)}"
        self.variables[variable] = value
        expansion = f"${{{variable}}}"
        if closer == '"':
            return expansion
        return f"'\"{expansion}\"'" if closer == "'" else f'"{expansion}"'
