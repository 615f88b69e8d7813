"""Refuses a task that would write over a file which it reads."""

import os
from copy import copy

from msgspec.structs import replace

from iel.runners.failure import TaskError
from iel.runners.ownership import Target
from iel.workflow.claims import entry_of, is_within
from iel.workflow.files import File, may_read, reads, redirected
from iel.workflow.references import OWN_OUTPUT
from iel.workflow.tasks import placeholders_of

NAMES = {"outputs": "output", "templates": "template", "inputs": "input", "call": "called file"}


def check_overwrite(target: Target) -> None:
    """For a file that exists, and is not what the module left there."""
    context, file, path = target.context, target.file, str(target.path)
    sources = [File("workflow", str(source)) for source in context.workflow.sources]
    for read in (*reads(context), *sources):
        for spelling in (entry_of(read.path), os.path.realpath(read.path)):
            if not (is_within(spelling, path) or is_within(path, spelling)):
                continue
            if file.key == read.key == "templates":
                raise TaskError(f"its template {read.path} would overwrite itself. Give the module a cwd.")
            raise _refusal(file, f"its {NAMES.get(read.key, read.key)} {read.path}")
    is_written_too = file.key == "stdout" or (file.key == "outputs" and _is_named_as_output(target))
    if is_written_too and is_named(target):
        raise _refusal(file, f"{file.path}, which it also names as a file to read")


def is_named(target: Target) -> bool:
    """Whether a word or argument leads to or into the file, other than by `{{outputs.NAME}}` or after `>`."""
    scope, module = copy(target.context), target.context.module
    elsewhere = tuple(replace(output, path=os.devnull) for output in module.outputs)
    scope.module = replace(module, stdout=None, outputs=elsewhere)
    name, path = target.path.name, str(target.path)
    candidates = (file.path for file in may_read(scope))
    return any(
        path in (entry_of(named), os.path.realpath(named))
        or (is_within(entry_of(named), path) and os.path.isfile(named))
        for named in candidates
        if name in named.split(os.sep) or os.path.islink(named)
    )


def _is_named_as_output(target: Target) -> bool:
    context, file = target.context, target.file
    is_emptied = any(found.path == file.path for found in redirected(context, "emptied"))
    return is_emptied or OWN_OUTPUT + file.name in placeholders_of(context.module)


def _refusal(file: File, what: str) -> TaskError:
    return TaskError(
        f"its {NAMES.get(file.key, file.key)} would overwrite {what}. "
        f"Give it another name, or remove {file.path} if that is only an old result."
    )
