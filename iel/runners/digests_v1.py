"""The digests that a journal of format 1 would hold for the workflow as it is now.

A hash cannot be converted, so such a run's first resume compares these, and stores the present ones.
"""

import pickle
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from iel.runners.canonical import RECORDS, source_of
from iel.runners.digests import called_file, file_parts, kind_and_arguments, params_in
from iel.workflow.errors import InputError
from iel.workflow.records import Call, Module, Search, Workflow
from iel.workflow.tasks import Scope
from iel.workflow.template import Template, Text, as_text, bind

# What format 1 wrote before the fields of each record.
PREFIXES = {"template": "Template", "buffer": "", "local": "LocalArgument", "asha": "Asha", "curve": "Curve"}
FILE_PARTS = ("templates", "inputs", "kernel source", "library", "called file")


def digest(value: Any) -> str:
    return blake2b(_canonical(value).encode(errors="backslashreplace"), digest_size=8).hexdigest()


def _canonical(value: Any) -> str:
    if type(value) in (str, int, float, bool, type(None)):
        return repr(value)
    if isinstance(value, dict):
        return "{" + ",".join(sorted(map(_canonical, value.items()))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_canonical, value)) + "]"
    if (record := RECORDS.get(type(value))) and record[0] in PREFIXES:
        return PREFIXES[record[0]] + _canonical([getattr(value, field) for field in record[1]])
    if isinstance(value, Struct):
        return type(value).__name__ + _canonical(astuple(value))
    return pickle.dumps(value, 4).hex()  # An object that a driver gave.


def module_digests(workflow: Workflow, module: Module, supplied: Callable[..., Any] | None) -> dict[str, str]:
    kind = module.kind
    name, given = kind_and_arguments(module)
    if name == "variants":
        return {"kind": name}
    env = [(variable, _with_parameters(value, workflow)) for variable, value in module.env]
    given += [env, module.cwd, module.stdin, module.stdout, module.templates, module.inputs]
    digests = {"arguments": digest([given, params_in(given, workflow.params)])}
    if supplied is not None:
        digests["function"] = digest(source_of(supplied))
    elif isinstance(kind, Call) and isinstance(kind.target, str):
        digests["called file"] = called_file(workflow.folder, kind.target)
    if isinstance(kind, Search) and kind.prune is not None:
        digests["pruning"] = digest(kind.prune)
    if isinstance(kind, Search) and kind.budget is not None:
        digests["budget"] = digest([kind.budget, kind.trials])
    return digests


def _with_parameters(text: Text, workflow: Workflow) -> Text:
    """Format 1 had the parameters put in, but for those that some `each` or `space` hides."""
    if isinstance(text, str):
        return text
    hidden = {key for group in workflow.groups for key in group.each.keys}
    steps = (step for group in workflow.groups for step in group.steps)
    hidden.update(key for step in steps if step.space is not None for key in step.space.keys)
    bound = bind(text, {name: value for name, value in workflow.params.items() if name not in hidden})
    return bound if isinstance(bound, Template) else as_text(bound)


def task_digest(scope: Scope) -> str | None:
    """None if one of the files cannot be read."""
    parts = file_parts(scope.module)
    try:
        return digest([found for what in FILE_PARTS if what in parts for found in parts[what](scope)])
    except (OSError, ValueError, InputError):
        return None
