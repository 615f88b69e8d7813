"""What the source of a user's file shows of how it sets its process up."""

import ast
from contextlib import suppress
from typing import NamedTuple


class ImportCode(NamedTuple):
    """What a file does as it is imported: in its top level, and in its functions that this calls."""

    texts: set[str]
    names: set[str]
    seeds: list[bool]  # For each call that seeds: whether it is sure to give the same seed every time.
    indirect_seeds: list[ast.Call]  # Those in functions, or of them, which may be compiled.


def _parse(file: str) -> ast.Module:
    with suppress(OSError, SyntaxError, ValueError), open(file, "rb") as source:
        return ast.parse(source.read())
    return ast.Module([], [])


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def import_code(file: str) -> ImportCode:
    tree = _parse(file)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    numbers = _constant_numbers(tree)
    code = ImportCode(set(), set(), [], [])
    # Each with whether the call that it lies in is one that seeds, or None at the top level.
    nodes: list[tuple[ast.AST, bool | None]] = [(tree, None)]
    for node, is_within in nodes:
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))) | ast.Import() | ast.ImportFrom():
                continue
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                nodes += [(part, is_within) for part in (node.args, *node.decorator_list)]
                continue
            case ast.Constant(value=str(text)):
                code.texts.add(text)
            case ast.Name() | ast.Attribute():
                code.names.add(_name(node))
            case ast.Call():
                given = [*node.args, *(keyword.value for keyword in node.keywords)]
                if seeds := "seed" in _name(node.func).lower():
                    # Within the file's own `set_seed(1)`, a bare name is taken for that argument.
                    passed = bool(is_within) and all(isinstance(value, ast.Name) for value in given)
                    code.seeds.append(bool(given) and (passed or all(_is_number(v, numbers) for v in given)))
                    if is_within is not None or isinstance(node.func, ast.Name):
                        code.indirect_seeds.append(node)
                if isinstance(node.func, ast.Name) and node.func.id in functions:
                    nodes += [(part, seeds) for part in functions.pop(node.func.id).body]
        nodes += [(part, is_within) for part in ast.iter_child_nodes(node)]
    return code


def _is_number(node: ast.AST, numbers: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in numbers
    return isinstance(node, ast.Constant) and node.value is not None


def _constant_numbers(tree: ast.Module) -> set[str]:
    """The globals that are set once, to a literal."""
    stored = [
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
    ]
    literals = (node for node in tree.body if isinstance(node, ast.Assign) and _is_number(node.value, set()))
    return {name for node in literals if stored.count(name := _name(node.targets[0])) == 1}


def names_used_once(file: str) -> set[str]:
    """Those in functions that do their work only the first time: behind a cache, or a flag that is global."""
    names: set[str] = set()
    for function in ast.walk(_parse(file)):
        if isinstance(function, ast.FunctionDef):
            inside = list(ast.walk(function))
            flags = {name for node in inside if isinstance(node, ast.Global) for name in node.names}
            tests = [node.test for node in inside if isinstance(node, ast.If)]
            if flags & _names_in(tests) or any(
                "cache" in name for name in _names_in(function.decorator_list)
            ):
                names.update(map(_name, inside))
    return names


def _names_in(nodes: list[ast.expr]) -> set[str]:
    return {_name(part) for node in nodes for part in ast.walk(node)}
