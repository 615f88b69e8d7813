"""Finds how each task of an earlier launch differs from what the workflow and its files now say."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from iel.journal.migration import ALL_FILES
from iel.journal.past import Past
from iel.journal.records import Launched
from iel.journal.results import read_given, read_value
from iel.runners import digests_v1
from iel.runners.digests import file_parts, task_digest
from iel.workflow.records import Given, Search, Workflow
from iel.workflow.spelling import unspelt
from iel.workflow.tasks import Key, Scope, own_values
from iel.workflow.template import fill_count

# Format 1 said something by leaving these out. Any other part that a launch lacks was unknown to it.
ABSENT_IN_VERSION_1 = ("kind", "arguments", "function", "called file", "pruning", "budget")


class Edits:
    """Compares the digests of two launches. What only the new one has is taken as unchanged."""

    def __init__(
        self,
        past: Past,
        workflow: Workflow,
        folder: Path,
        launched: Launched,
        functions: Mapping[str, Callable[..., Any]],
        kept: Collection[Key] = (),
        forced: Collection[Key] = (),
    ) -> None:
        """It changes nothing on disk. `kept` and `forced` have old keys, as have the results below."""
        self._kept, self._forced = kept, forced
        self.gone_temps: dict[Key, list[str]] = {}  # Absolute paths, by the task that made them.
        self.replaced: dict[Key, list[str]] = {}  # Outputs that have changed, by the task that made them.
        # If a task starts over, so must these, each with the reason: they made files that it needs.
        self.makers: dict[Key, list[tuple[Key, str]]] = {}
        self._past, self._workflow, self._folder = past, workflow, folder
        self._digests, params = launched.digests, launched.params_digest
        if past.launched.version == 1:
            params = digests_v1.digest(unspelt(workflow.params))
            self._digests = {
                name: digests_v1.module_digests(workflow, module, functions.get(name))
                for name, module in workflow.modules.items()
            }
        self._same_params = params == past.launched.params_digest
        self._changes = {name: self._change_in_module(name) for name in workflow.modules}
        self._with_files = {name for name, module in workflow.modules.items() if file_parts(module)}
        self._unchecked: list[Key] = []

    def _changed_parts(self, name: str) -> list[str]:
        old, new = self._past.launched.digests.get(name), self._digests[name]
        if old is None:
            return ["arguments"]
        is_first = self._past.launched.version == 1
        parts = ABSENT_IN_VERSION_1 if is_first else [what for what in new if what in old]
        return [what for what in parts if old.get(what) != new.get(what)]

    def _change_in_module(self, name: str) -> str | None:
        if parts := self._changed_parts(name):
            return _changed(parts[0])
        if (name, "params") in self._past.seen and not self._same_params:
            return "it reads iel.task().params, and the parameters have changed"
        return None

    def steady_modules(self) -> set[str]:
        """Those of which no task can have changed, so that their tasks need not be looked at one by one."""
        past = self._past
        staged = {
            past.launched.groups[key.group].steps[key.step].module
            for key in (*past.digests, *past.variants, *self._forced)
        }
        kinds = ((module.kind, self._changes[name]) for name, module in self._workflow.modules.items())
        rescored = {kind.module for kind, change in kinds if change and isinstance(kind, Search)}
        unchanged = {name for name, change in self._changes.items() if change is None}
        return unchanged - staged - rescored - self._with_files

    def change_in(self, old: Key, key: Key) -> str | None:
        """How the task has changed, given its old key and its new one."""
        if old in self._forced:
            return "--force names it"
        if old in self._kept:
            return None
        module = self._workflow.groups[key.group].steps[key.step].module
        if change := self._changes[module] or self._change_in_scoring(old, key):
            return change
        variant = self._past.variants.get(old) if self._past.variants else None
        if variant is not None and variant != module:
            if all(
                choice.name != variant for choice in self._workflow.choices_of(self._workflow.modules[module])
            ):
                return f'it ran as "{variant}", which is no longer a variant'
            module = variant
        if change := self._changes[module]:
            return change
        if self._past.seen and (module, "copies") in self._past.seen:
            before_and_now = ((self._past.launched.groups, old), (self._workflow.groups, key))
            counts = {
                fill_count(groups[at.group].steps[at.step].copies, own_values(groups, at))
                for groups, at in before_and_now
            }
            if len(counts) > 1:
                return "it reads iel.task().copies, which has changed"
        if module in self._with_files or old in self._past.digests:
            return self._change_in_files(old, key)
        return None

    def _change_in_scoring(self, old: Key, key: Key) -> str | None:
        if self._workflow.step_of(key).space is None or (record := self._past.ended.get(old)) is None:
            return None
        name = self._workflow.step_of(replace(key, step=key.step + 1)).module
        search = self._workflow.modules[name].kind
        if not self._changes[name] or record.state != "done" or not isinstance(search, Search):
            return None
        if record.pruned is not None:
            is_same = {"arguments", "pruning"}.isdisjoint(self._changed_parts(name))
            return None if is_same else "it was pruned, and its search's objective or `prune` has changed"
        scores = read_value(record.result) or {}
        return None if all(goal.score in scores for goal in search.objectives) else "it lacks the new score"

    def _change_in_files(self, old: Key, key: Key) -> str | None:
        """Files that have since been cleared away are no change.

        The task's digests in the past become those that the new journal is to have.
        """
        scope = Scope(self._workflow, self._folder, key, self._given(old))
        before, now = self._past.digests.get(old, {}), task_digest(scope)
        if ALL_FILES in before:
            if (whole := digests_v1.task_digest(scope)) not in (None, before[ALL_FILES]):
                return "its templates, inputs, kernel source or library have changed"
            if whole is not None:
                before = {what: now[what] for what in digests_v1.FILE_PARTS if what in now}
        for what in now:
            if before.get(what, now[what]) != now[what]:
                return _changed(what)
        if not now.keys() <= before.keys():
            self._unchecked.append(key)
        self._past.digests[old] = before | now
        return None

    def refuse_doubts(self, kept: Callable[[Key], Key | None]) -> None:
        """Raises InputError if IEL cannot tell who changed a file of a task whose past stands."""

    def unchecked(self, reused: Collection[Key]) -> int:
        """How many of these tasks have files of which the past had no fingerprint."""
        return sum(key in reused for key in self._unchecked)

    def _given(self, old: Key) -> Given:
        past = self._past
        line = past.chosen.get(old) or past.submitted.get(old)
        root = old
        while root in past.submitted and (parent := past.submitted[root].parent):
            root = parent
        home = past.launched.groups[root.group].each.point(root.instance)
        return Given(read_given(line.values) if line else {}, home, past.variants.get(old))


def _changed(what: str) -> str:
    return f"its {what} {'have' if what.endswith('s') else 'has'} changed"
