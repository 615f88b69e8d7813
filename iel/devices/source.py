"""A kernel file as one text, with its defines and includes put in.

Compilers are given this text and no `-I` or `-D`. Drivers disagree on how to quote those, read
only UTF-8, and may serve a cached build after a header has changed.
"""

import hashlib
import re
import time
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from msgspec import Struct

from iel.workflow.errors import InputError, Problem
from iel.workflow.text import read_text

Defines = Mapping[str, object]
NO_DEFINES: Defines = MappingProxyType({})

MAX_SOURCE_BYTES = 16 * 2**20
MAX_INCLUDE_DEPTH = 64
_KEPT_SOURCES = 256
# A file this fresh could change again without its time stamp showing it.
_SETTLED_NS = 2 * 10**9

_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?", re.ASCII)
_STRING_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_INCLUDE = re.compile(r'\s*#\s*include\s*("[^"]+"|<[^>]+>|\w+)\s*')
_ONCE = re.compile(r"\s*#\s*pragma\s+once\s*")
_BRANCH_END = re.compile(r"\s*#\s*(else|elif|endif)\b.*(?<!\\)")

_Stamp = tuple[int, int, int] | None


class Source(Struct, frozen=True):
    path: str
    text: str  # `#line` directives keep the compiler's messages pointing at the user's files.
    digest: str
    code: str = ""  # Of the files, without comments or layout, and without the defines.
    defines: tuple[tuple[str, str], ...] = ()
    files: tuple[str, ...] = ()  # It and its includes.


_loaded: dict[tuple[Path, str], tuple[Source, dict[Path, _Stamp]]] = {}


def source_digest(path: Path, defines: Defines | None = None) -> str:
    """A short hash of the file, its includes and the defines, whatever their folder and encoding."""
    return load_source(path, defines).digest


def load_source(path: Path, defines: Defines | None = None) -> Source:
    """Raises InputError. Files are read again only when they have changed."""
    path = Path(path)
    macros = {name: _macro_text(path, name, value) for name, value in sorted((defines or {}).items())}
    header = "".join(f"#define {name} {text}\n" for name, text in macros.items())
    key = (path.absolute(), header)
    if key in _loaded:
        source, stamps = _loaded[key]
        if all(_stamp(file) == stamp for file, stamp in stamps.items()):
            return source
    expansion = _Expansion(path, macros)
    expansion.add(path, ())
    digest = hashlib.sha256("\0".join([header, *expansion.texts]).encode()).hexdigest()[:12]
    text = f'#line 1 "defines"\n{header}' + "\n".join(expansion.lines) + "\n"
    files = tuple(str(file) for file, stamp in expansion.stamps.items() if stamp)
    source = Source(str(path), text, digest, " ".join(expansion.words), tuple(macros.items()), files)
    if all(stamp is None or time.time_ns() - stamp[0] > _SETTLED_NS for stamp in expansion.stamps.values()):
        if len(_loaded) >= _KEPT_SOURCES:
            _loaded.clear()
        _loaded[key] = source, expansion.stamps
    return source


def _macro_text(path: Path, name: str, value: object) -> str:
    if not _MACRO.fullmatch(name):
        message = f'the define "{name}" is not a C name. Use letters, digits and underscores.'
        raise InputError(Problem(message, str(path)))
    if value is None or isinstance(value, bool):
        return "0" if value is False else "1"
    text = str(value).strip()
    if isinstance(value, list | tuple | dict) or "\n" in text or "\r" in text or text.endswith("\\"):
        raise InputError(Problem(f'the define "{name}" must be a number or one line of text.', str(path)))
    return text


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def _blank_comment(match: re.Match[str]) -> str:
    """Blanks keep lines and columns where they were."""
    if not match[0].startswith("/"):
        return match[0]
    return "\n".join(" " * len(line) for line in match[0].split("\n"))


def _line_directive(path: Path, number: int) -> str:
    name = str(path).encode(errors="replace").decode()
    return '#line {} "{}"'.format(number, re.sub(r'(["\\])', r"\\\1", name).replace("\n", " "))


class _Expansion:
    """Puts in each include that it can find, in every branch. The rest are left to the compiler."""

    def __init__(self, root: Path, macros: Mapping[str, str]) -> None:
        self.root = root
        self.macros = macros
        self.lines: list[str] = []
        self.texts: list[str] = []
        self.words: list[str] = []
        self.stamps: dict[Path, _Stamp] = {}
        self.size = 0

    def add(self, path: Path, parents: tuple[Path, ...]) -> None:
        self.stamps[path.absolute()] = _stamp(path)
        text = read_text(path, MAX_SOURCE_BYTES)
        self._check(path, text, len(parents))
        self.texts.append(text)
        real = path.resolve()
        lines = _STRING_OR_COMMENT.sub(_blank_comment, text).split("\n")
        self.words += " ".join(lines).split()
        once = any(_ONCE.fullmatch(line) for line in lines)
        if once:
            guard = f"IEL_ONCE_{hashlib.sha256(bytes(real)).hexdigest()[:12]}"
            self.lines += [f"#ifndef {guard}", f"#define {guard}"]
        self.lines.append(_line_directive(path, 1))
        shifted = False
        for number, line in enumerate(lines, 1):
            included = self._included(line, path)
            if included is not None:
                # In a cycle, the include guard would leave nothing of the second copy.
                if included.resolve() not in (*parents, real):
                    self.add(included, (*parents, real))
                shifted = True
            else:
                self.lines.append("" if _ONCE.fullmatch(line) else line)
            # A `#line` in a branch that is not taken has no effect, so it is repeated after each.
            if included is not None or (shifted and _BRANCH_END.fullmatch(line)):
                self.lines.append(_line_directive(path, number + 1))
        if once:
            self.lines.append("#endif")

    def _check(self, path: Path, text: str, depth: int) -> None:
        if "\0" in text:
            raise InputError(Problem("is not text. Give the kernel's OpenCL C source.", str(path)))
        self.size += len(text) + len(str(path))
        if self.size > MAX_SOURCE_BYTES or depth > MAX_INCLUDE_DEPTH:
            message = (
                f"with its includes, it is over the limit of {MAX_SOURCE_BYTES // 2**20} MiB "
                f"or {MAX_INCLUDE_DEPTH} levels. Include less."
            )
            raise InputError(Problem(message, str(self.root)))

    def _included(self, line: str, includer: Path) -> Path | None:
        match = _INCLUDE.fullmatch(line)
        if match is None:
            return None
        name = self.macros.get(match[1], match[1]).strip('"<>')
        for folder in (includer.parent, self.root.parent):
            if (folder / name).is_file():
                return folder / name
            self.stamps[(folder / name).absolute()] = _stamp(folder / name)
        return None
