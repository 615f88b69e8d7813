"""Finds tasks that could write one template, `stdout` or link to an input at the same time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from iel.workflow.records import Module, Workflow
from iel.workflow.references import NotKnownYet
from iel.workflow.sweep import identity, shared_keys
from iel.workflow.tasks import Key, Scope, keys_of, task_id
from iel.workflow.template import Text, fill_text, fill_texts, names_in

TASKS_EXAMINED = 200_000  # Of each group.
WRITERS_COMPARED = 64  # Of each path.
RUN_DIR = Path("/RUN")


def find_clashes(workflow: Workflow) -> Iterator[tuple[str, str, str]]:
    """For each module with a clash: its name, the key that writes, and what is wrong."""
    writers: dict[str, list[tuple[Key, str | None]]] = {}
    reported: set[str] = set()
    for position, group in enumerate(workflow.groups):
        outputs = [_outputs(workflow.modules[step.module]) for step in group.steps]
        if not any(outputs):
            continue
        tasks = (
            key for number in range(group.each.size) for key in keys_of(group, position, number, range(1))
        )
        for key in islice(tasks, TASKS_EXAMINED):
            scope = Scope(workflow, RUN_DIR, key)
            module = scope.module
            if module.name in reported:
                continue
            for field, name, path, source in _known(_files(scope, outputs[key.step])):
                earlier = writers.setdefault(path, [])
                rivals = (
                    other
                    for other, linked in earlier[-WRITERS_COMPARED:]
                    if (source is None or source != linked) and other != key
                    if _may_overlap(workflow, other, key)
                )
                rival = next(rivals, None)
                earlier.append((key, source))
                if rival is not None and not path.startswith("/dev/"):
                    reported.add(module.name)
                    names = " and ".join(task_id(workflow.groups, task) for task in (rival, key))
                    yield (
                        module.name,
                        field,
                        f'{names} could both write {name} at once. Give it cwd: "{{{{task_dir}}}}".',
                    )
                    break


def _known(files: Iterator[tuple[str, str, str, str | None]]) -> Iterator[tuple[str, str, str, str | None]]:
    with suppress(NotKnownYet):
        yield from files


def _outputs(module: Module) -> list[tuple[str, Text]]:
    if "task_dir" in names_in(module.cwd):
        return []
    outputs = [("templates", name) for name, _ in module.templates]
    outputs += [("stdout", module.stdout)] if module.stdout is not None else []
    shared = [(field, name) for field, name in outputs if "task_dir" not in names_in(name)]
    return shared + [("inputs", name) for name in module.inputs]


def _files(scope: Scope, outputs: list[tuple[str, Text]]) -> Iterator[tuple[str, str, str, str | None]]:
    """The key, name and path of each file that a task writes and, for a link, what it leads to."""
    folder = scope.workflow.folder
    cwd = os.path.join(folder, fill_text(scope.module.cwd or "", scope))
    for field, name in outputs:
        if field != "inputs":
            yield field, str(name), os.path.normpath(os.path.join(cwd, fill_text(name, scope))), None
            continue
        for item in fill_texts(name, scope):
            source = os.path.normpath(os.path.join(folder, item))
            link = os.path.normpath(os.path.join(cwd, os.path.basename(source)))
            if link != source:
                yield field, f"the link {os.path.basename(source)}", link, source


def _may_overlap(workflow: Workflow, first: Key, second: Key) -> bool:
    if (first.group, first.instance) == (second.group, second.instance):
        return first.step == second.step
    return not (_follows(workflow, first, second) or _follows(workflow, second, first))


def _follows(workflow: Workflow, earlier: Key, later: Key) -> bool:
    """Whether a chain of `depends` and `after` leads from the later task's instance back to the earlier's."""
    groups = workflow.groups
    values = groups[later.group].each.point(later.instance)
    wanted = groups[earlier.group].each.point(earlier.instance)
    # Along a chain, an instance waits for all that agree with it on the keys that every link shares.
    states = [(later.group, frozenset(values))]
    seen = set(states)
    for position, pinned in states:
        for source in (*groups[position].depends, *groups[position].after):
            state = (source, pinned.intersection(shared_keys(groups[position].each, groups[source].each)))
            if source == earlier.group and all(
                identity(values[key]) == identity(wanted[key]) for key in state[1]
            ):
                return True
            if state not in seen:
                seen.add(state)
                states.append(state)
    return False
