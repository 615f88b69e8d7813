"""What can be told of a user's code without running it."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

INSTALLED = re.compile(r"/(site|dist)-packages/")
PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
# Imports ask for this, and `sysconfig` would itself import a module to find it.
STANDARD_LIBRARY = os.path.dirname(os.path.dirname(re.__file__)) + os.sep
UNSTEADY = re.compile(r"time|pid|urandom|now|entropy|secrets|uuid|SystemRandom")


def is_own(file: str | None) -> bool:
    """Whether a file or folder is the user's, as against Python's, IEL's or an installed library's."""
    return bool(file and file not in ("built-in", "frozen") and not _is_library(file))


def _is_library(file: str) -> bool:
    return bool(INSTALLED.search(file)) or file.startswith((PACKAGE, "<frozen", STANDARD_LIBRARY))


def names_reached(function: object) -> set[str] | None:
    """The names in a function and in the user's code that it refers to. None if it is not the user's."""
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    if not isinstance(function, FunctionType) or not is_own(function.__code__.co_filename):
        return None
    names: set[str] = set()
    spaces: dict[int, dict[str, Any]] = {}  # The globals of the user's modules that have come up.
    seen: dict[int, object] = {}
    left: list[Any] = [function]
    while left:
        value = left.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            names.update(_names_of(value))
            left += _parts(value)
            space = (
                value.__globals__
                if type(value) is FunctionType
                else type(value) is ModuleType and vars(value)
            )
            if space and is_own(space.get("__file__")):
                spaces[id(space)] = space
        if not left:
            named = (
                space[name] for space in (*spaces.values(), sys.modules) for name in names & space.keys()
            )
            left = [value for value in named if id(value) not in seen]
    return names


def _names_of(value: Any) -> Iterator[str]:
    if type(value) is CodeType:
        yield from value.co_names
    elif type(value) in (FunctionType, BuiltinFunctionType):  # It may have been imported under another name.
        yield value.__name__


def _parts(value: Any) -> Iterator[Any]:
    kind = type(value)
    if kind is CodeType:
        yield from (item for item in value.co_consts if type(item) is CodeType)
    elif kind is FunctionType:
        if is_own(value.__code__.co_filename):
            yield value.__code__
        for cell in value.__closure__ or ():  # A decorator keeps its function in one.
            with suppress(ValueError):
                yield cell.cell_contents
    elif kind in (MethodType, staticmethod, classmethod):
        yield value.__func__
    elif not issubclass(kind, type):
        yield kind
    elif is_own(getattr(sys.modules.get(value.__module__), "__file__", None)):
        yield from (*vars(value).values(), *value.__bases__)


class ImportCode(NamedTuple):
    """What a file does as it is imported: in its top level, and in its functions that this calls."""

    texts: set[str]
    names: set[str]
    seeds_unsteadily: bool  # As with the time, so that no two imports are alike.


def import_code(file: str) -> ImportCode:
    import ast

    try:
        with open(file, "rb") as source:
            tree = ast.parse(source.read())
    except (OSError, SyntaxError, ValueError):
        return ImportCode(set(), set(), False)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    texts, names, is_unsteady = set(), set(), False
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))) | ast.Import() | ast.ImportFrom():
                continue
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                nodes += [node.args, *node.decorator_list]
                continue
            case ast.Constant(value=str(text)):
                texts.add(text)
            case ast.Name(id=name) | ast.Attribute(attr=name):
                names.add(name)
            case ast.Call(func=ast.Name(id=name)) if name in functions:
                nodes += functions.pop(name).body
        if isinstance(node, ast.Assign | ast.Expr) and isinstance(node.value, ast.Call | ast.BinOp):
            line = ast.unparse(node)
            if "seed" in line.lower():
                is_unsteady |= bool(UNSTEADY.search(line) or re.search(r"\.seed\((None)?\)", line))
        nodes += ast.iter_child_nodes(node)
    return ImportCode(texts, names, is_unsteady)
