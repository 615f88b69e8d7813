"""Answers `iel.results` with the tasks that the caller follows or has submitted, whatever else has ended."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

import msgspec

from iel.journal.index import ModuleIndex, Span
from iel.ranks.dynamic.submissions import Submissions
from iel.ranks.executive.tuple_server import Send
from iel.ranks.opening import Opened
from iel.schedule.followed import Followed, Links
from iel.transport.messages import AskResults, Frames, Listing, Reply
from iel.workflow.records import Variants
from iel.workflow.references import source_of
from iel.workflow.tasks import Key, task_id, tasks_named


class Results:
    def __init__(self, run: Opened, submissions: Submissions, send: Send) -> None:
        self._workflow, self._groups = run.workflow, run.workflow.groups
        self._journal, self._lineage = run.recorder.journal, run.recorder.lineage
        self._submissions, self._send = submissions, send
        self._units, self._links = run.units, Links(self._groups, run.units)
        self._indexes: dict[str, ModuleIndex] = {}
        self._steps = {step.module: position for position, step in enumerate(self._groups[-1].steps)}
        self._homes: dict[str, dict[int, None]] = {}  # The groups that run each module.
        for position, group in enumerate(self._groups[:-1]):
            for step in group.steps:
                self._homes.setdefault(step.module, {})[position] = None

    def on_ask(self, source: int, request: AskResults, frames: Frames) -> None:
        topic = request.topic
        if isinstance(topic, Key):
            listing, lines = Listing(), self._journal.lines_about(topic)
        elif request.named:
            listing, lines = Listing(), self._journal.read(self._named(request.task, topic))
        elif request.so_far:
            everything = Followed(dict.fromkeys(self._roots(topic)))
            listing = Listing(list(self._descendants(topic, everything)))
            lines = self._journal.lines_about(topic)
        else:
            listing, lines = self._select(request.task, topic)
        self._send(source, Reply(request.ticket), [msgspec.msgpack.encode(listing), lines])

    def _named(self, asker: Key, module: str) -> Iterator[Span]:
        keys = tasks_named(self._groups, asker, source_of(self._workflow, asker.group, asker.step, module))
        index = self._index(module)
        for _, copies in groupby(keys, attrgetter("instance")):
            yield from index.ends(list(copies))

    def _index(self, module: str) -> ModuleIndex:
        index = self._indexes.setdefault(module, ModuleIndex(self._journal, module))
        index.update()
        return index

    def _select(self, asker: Key, module: str) -> tuple[Listing, bytes]:
        own = self._submissions.so_far(asker, module)
        if pending := [child.key for child in own if child.line is None]:
            return Listing(pending=pending), b""
        if failed := next((child.key for child in own if not (child.done or child.handled)), None):
            return Listing(failed=failed), b""
        homes = self._homes.get(module, {})
        followed = self._links.followed_by(self._lineage.root(asker), {*homes, *self._roots(module)})
        submitted = list(self._descendants(module, followed))
        submitted += [key for key in self._lineage.before(asker) if key.step == self._steps.get(module)]
        for child in own:
            self._submissions.told(child)
        if keys := {child.key for child in own}:
            submitted += [key for key in self._lineage.children(asker) if key in keys]
        if not submitted and not any(map(followed.has_group, homes)):
            return Listing(refusal=self._refusal(asker, module)), b""
        if not self._roots(module) and all(map(followed.has_all, homes)):
            return Listing(), self._journal.lines_about(module)
        return Listing(submitted), self._journal.read(sorted(set(self._spans(module, followed, submitted))))

    def _roots(self, module: str) -> dict[int, dict[int, set[Key]]]:
        """By group and instance, the tasks whose families have a task of this module."""
        return self._lineage.roots.get(self._steps.get(module, -1), {})

    def _descendants(self, module: str, followed: Followed) -> Iterator[Key]:
        """The module's tasks that were submitted by followed ones, or by what those submitted."""
        place = (len(self._groups) - 1, self._steps.get(module))
        for group, instances in sorted(self._roots(module).items()):
            for number in followed.among(group, instances):
                for root in sorted(instances[number]):
                    if followed.includes(group, number, (root.iteration, root.step)):
                        yield from (
                            key for key in self._lineage.family(root) if (key.group, key.step) == place
                        )

    def _spans(self, module: str, followed: Followed, submitted: list[Key]) -> Iterator[Span]:
        index = self._index(module)
        for group in self._homes.get(module, ()):
            for number in followed.among(group, index.instances(group)):
                lines = index.lines(group, number)
                yield from (span for place, span in lines if followed.includes(group, number, place))
        for key in submitted:
            yield from (span for _, span in index.lines(key.group, key.instance))

    def _refusal(self, asker: Key, module: str) -> str | None:
        """None for a module that runs only when it is submitted, and so has no tasks yet."""
        if module not in self._homes:
            for name in self._homes:
                if isinstance(kind := self._workflow.modules[name].kind, Variants) and module in kind.modules:
                    return f'"{module}" runs as a variant of "{name}". Ask for iel.results("{name}").'
            return None
        root, position = self._lineage.root(asker), next(iter(self._homes[module]))
        own, other = self._groups[root.group], self._groups[position]
        members = self._units.members((root.group, root.instance))
        if own.is_submitted:
            remedy = "It was added from outside, and so has no `depends`. Pass"
        elif any(group == position for group, _ in members):
            remedy = "It runs beside it. Ask from a group that `depends` on both, or pass"
        else:
            remedy = f'Give "{own.name}" `depends: [{other.name}]`, or pass'
        return (
            f'{task_id(self._groups, asker)} does not follow "{module}", whose tasks may not have ended. '
            f"{remedy} so_far=True for those that have."
        )
