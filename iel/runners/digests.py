"""Digests of what the workflow says of a module, by which a resume knows that it has changed.

They come in named parts, and a resume compares only the parts that both launches have. So to notice something
more, add a part, which every module that it could concern then has, even if it is of nothing.
What goes into a part that exists must never change, or stored runs would lose their finished tasks.
"""

from collections.abc import Callable, Mapping
from typing import Any

from iel.runners.canonical import digest, source_of
from iel.workflow.records import Call, Command, Kernel, Library, Module, Search, Shell, Workflow
from iel.workflow.template import names_in


def module_digests(workflow: Workflow, module: Module, supplied: Callable[..., Any] | None) -> dict[str, str]:
    """By what each is of. Retries and the like are left out, as they do not change what a task does."""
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
    elif isinstance(kind, Search):
        digests["pruning"] = digest(kind.prune)
        digests["budget"] = digest(kind.budget and [kind.budget, kind.trials])
        digests["scores"] = digest([kind.scores, params_in(kind.scores, workflow.params)])
    outputs = sorted((output.name, output.path) for output in module.outputs)
    keys = {"size": [module.size, module.max_size], "threads": [module.threads]}
    for key, value in (keys | {"outputs": outputs, "reads": module.reads, "wrap": module.wrap}).items():
        if value:
            digests[key] = digest([value, params_in(value, workflow.params)])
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
