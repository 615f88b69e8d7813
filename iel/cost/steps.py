"""Calls and commands as the cost models see them: by their arguments and size."""

import math
from typing import Any

from iel.cost.records import Query
from iel.workflow.records import Call, Command, Library, Module, Shell, Workflow
from iel.workflow.references import OWN_OUTPUT
from iel.workflow.spelling import unspelt
from iel.workflow.tasks import Scope
from iel.workflow.template import fill_count, names_in

WORKERS = "workers"  # The device that they run on.
FOLDERS = ("task_dir", "group_dir")


def describe_step(scope: Scope) -> Query | None:
    """None for a task that is neither."""
    module = scope.module
    kind = module.kind
    if isinstance(kind, Call | Library):
        given = kind.args
        values = {
            name: unspelt(value) for name, value in kind.args.items() if not isinstance(value, list | dict)
        }
    elif isinstance(kind, Command):
        given = kind.words
        values = {
            str(position): _number(word) for position, word in enumerate(kind.words) if isinstance(word, str)
        }
    elif isinstance(kind, Shell):
        given, values = kind.line, {}
    else:
        return None
    for name in {*names_in(given), *scope.values} - {"copy", "trial", *FOLDERS}:
        if scope.reference(name) is None and not name.startswith(OWN_OUTPUT):
            values[name] = unspelt(scope[name])
    features = {f"arg_{name}": float(value) for name, value in values.items() if _is_finite(value)}
    features["size"] = float(fill_count(module.size, scope) * fill_count(module.threads, scope))
    return Query(subject_of(scope.workflow, module), WORKERS, features)


def subject_of(workflow: Workflow, module: Module) -> str:
    """A module is known by its workflow, its name and what it runs."""
    kind = workflow.modules[module.name].kind
    what = "shell"
    if isinstance(kind, Call | Library | Command):
        what = str(kind.words[0] if isinstance(kind, Command) else kind.target or "driver")
    return f"{workflow.name}/{module.name} ({what})"


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300 and not math.isnan(value)
