"""Digests of what a task depends on, by which a resume knows that it has changed.

They come in named parts, and a resume compares only the parts that both launches have. So to notice something
more, add a part, which every module or task that it could concern then has, even if it is of nothing.
What goes into a part that exists must never change, or stored runs would lose their finished tasks.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path
from stat import S_ISREG
from typing import Any

from iel.runners.canonical import digest, source_of
from iel.workflow.errors import InputError
from iel.workflow.launch import locate
from iel.workflow.records import Call, Command, Kernel, Library, Module, Search, Shell, Workflow
from iel.workflow.tasks import Scope
from iel.workflow.template import Template, fill, fill_text, fill_texts, names_in, parse
from iel.workflow.text import read_text

HASHED_BYTES = 2**30  # A larger input is known by its size and time instead.


def module_digests(workflow: Workflow, module: Module, supplied: Callable[..., Any] | None) -> dict[str, str]:
    """By what each is of. Size, retries and the like are left out, as they do not change what a task does."""
    kind = module.kind
    name, given = kind_and_arguments(module)
    digests = {"kind": name if supplied is None else "function"}
    if name == "variants":
        return digests  # A task changes with the variant that it ran as.
    given += [module.env, module.cwd, module.stdin, module.stdout, module.templates, module.inputs]
    digests["arguments"] = digest([given, params_in(given, workflow.params)])
    if supplied is not None:
        from iel.runners.closures import held_digest

        digests["function"] = digest(source_of(supplied))
        digests["function's values"] = held_digest(supplied)
    elif isinstance(kind, Call) and isinstance(kind.target, str):
        digests["called file"] = called_file(workflow.folder, kind.target)
    elif isinstance(kind, Search):
        digests["pruning"] = digest(kind.prune)
        digests["budget"] = digest(kind.budget and [kind.budget, kind.trials])
    return digests


def kind_and_arguments(module: Module) -> tuple[str, list[Any]]:
    """The fields are spelt out, so that one that a record gains does not change the digests."""
    match kind := module.kind:
        case Call():
            return "call", [kind.target, kind.args]
        case Library():
            return "library", [kind.target, kind.args]
        case Command():
            return "command", [kind.words]
        case Shell():
            return "shell", [kind.line]
        case Kernel():
            return "kernel", [kind.target, kind.global_size, kind.local_size, kind.defines, kind.args]
        case Search():
            return "search", [kind.module, [(goal.score, goal.maximize) for goal in kind.objectives]]
    return "variants", []


def params_in(value: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: params[name] for name in names_in(value) if name in params}


def called_file(folder: Path, target: str) -> str:
    """An installed package is not looked into."""
    source = target.rpartition(":")[0]
    base = source.replace(".", "/")
    for name in [source] if source.endswith(".py") else [f"{base}.py", f"{base}/__init__.py"]:
        if (folder / name).is_file():
            return _file(folder / name)
    return ""


def file_parts(module: Module) -> dict[str, Callable[[Scope], list[Any]]]:
    """How to fingerprint the files that only the module's tasks can name, by what they are."""
    kind = module.kind
    parts: dict[str, Callable[[Scope], list[Any]]] = {}
    if module.templates:
        parts["templates"] = _templates
    if module.inputs:
        parts["inputs"] = _inputs
    if isinstance(kind, Kernel):
        parts["kernel source"] = _code
    elif isinstance(kind, Library):  # By task, since an earlier one may build it.
        parts["library"] = _code
    elif isinstance(kind, Call) and isinstance(kind.target, Template):
        parts["called file"] = _code
    return parts


def task_digest(scope: Scope) -> dict[str, str]:
    """Of the task's templates, inputs, kernel source and library. A part that cannot be read is left out."""
    digests = {}
    for what, fingerprints in file_parts(scope.module).items():
        with suppress(OSError, ValueError, InputError):
            digests[what] = digest(fingerprints(scope))
    return digests


def _templates(scope: Scope) -> list[Any]:
    found: list[Any] = []
    for _, source in scope.module.templates:
        text = read_text(scope.workflow.folder / fill_text(source, scope))
        found += [text, params_in(parse(text), scope.workflow.params)]
    return found


def _inputs(scope: Scope) -> list[Any]:
    folder = scope.workflow.folder
    return [_file(folder / name) for item in scope.module.inputs for name in fill_texts(item, scope)]


def _code(scope: Scope) -> list[Any]:
    kind, folder = scope.module.kind, scope.workflow.folder
    if isinstance(kind, Kernel):
        from iel.devices.source import source_digest

        return [source_digest(locate(scope, kind)[0], fill(kind.defines, scope))]
    assert isinstance(kind, Call | Library)
    target = fill_text(kind.target or "", scope)
    if isinstance(kind, Library):
        return [_file(folder / target.rpartition(":")[0])]
    return [called_file(folder, target)]


def _file(path: Path) -> str:
    """A folder is known by its name alone."""
    facts = path.stat()
    if not S_ISREG(facts.st_mode):
        return ""
    if facts.st_size > HASHED_BYTES:
        return f"{facts.st_size}@{facts.st_mtime_ns}"
    return _contents(path, facts.st_size, facts.st_ctime_ns)


@lru_cache(maxsize=4096)
def _contents(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]
