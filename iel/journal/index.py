"""Finds the journal's lines about single instances, so that asking for one does not cost a whole module's."""

from array import array
from collections.abc import Iterator
from io import BytesIO

import msgspec

from iel.journal.writer import Journal
from iel.workflow.tasks import LAST, Key

Span = tuple[int, int]  # The start and size of some whole lines.
FIELDS = 6  # For each line: its task's iteration, step and copy, whether it is that task's end, and its span.
ALL_ITERATIONS = 2**62  # A skip stands for tasks up to its instance's end.


class _Subject(msgspec.Struct, gc=False):
    """The tasks that a line is about. The rest of it, such as a result, is passed over."""

    task: Key | None = None
    first: Key | None = None  # Of a skip.
    tasks: list[tuple[Key, str]] = []


_decode = msgspec.json.Decoder(_Subject).decode


class ModuleIndex:
    """Holds only positions, and is built only when it is asked, so a run that never asks pays nothing."""

    def __init__(self, journal: Journal, module: str) -> None:
        self._journal, self._module = journal, module
        self._spans_read = 0
        self._lines: dict[int, dict[int, array[int]]] = {}  # By group and instance.
        self._last: dict[tuple[int, int, int], int] = {}  # By group, instance and step.

    def update(self) -> None:
        for start, size in self._journal.spans_about(self._module, self._spans_read):
            self._spans_read += 1
            for line in BytesIO(self._journal.read([(start, size)])):
                subject = _decode(line)
                for key in [subject.task] if subject.task else [key for key, _ in subject.tasks]:
                    self._add(key, key.iteration, subject.task is not None, (start, len(line)))
                if subject.first is not None:
                    self._add(subject.first, ALL_ITERATIONS, False, (start, len(line)))
                start += len(line)

    def _add(self, key: Key, iteration: int, is_end: bool, span: Span) -> None:
        lines = self._lines.setdefault(key.group, {}).setdefault(key.instance, array("q"))
        lines.extend((iteration, key.step, key.copy, is_end, *span))
        self._last.pop((key.group, key.instance, key.step), None)

    def instances(self, group: int) -> dict[int, "array[int]"]:
        return self._lines.get(group, {})

    def lines(self, group: int, instance: int) -> Iterator[tuple[tuple[int, int], Span]]:
        """The iteration and step that each line is about, and its span."""
        fields = self.instances(group).get(instance, array("q"))
        for first in range(0, len(fields), FIELDS):
            iteration, step, _, _, start, size = fields[first : first + FIELDS]
            yield (iteration, step), (start, size)

    def ends(self, copies: list[Key]) -> list[Span]:
        """The lines that end these tasks, which are the copies of one step. Those yet to end have none."""
        first = copies[0]
        iteration = self._last_iteration(first) if first.iteration == LAST else first.iteration
        found: dict[int, Span | None] = {}
        for at, copy, span in self._latest_first(first):
            if at == iteration:
                found.setdefault(copy, span)
                if len(found) == len(copies):
                    break
        return list(filter(None, found.values()))

    def _last_iteration(self, task: Key) -> int:
        place = task.group, task.instance, task.step
        if place not in self._last:
            spans: dict[tuple[int, int], Span | None] = {}
            for iteration, copy, span in self._latest_first(task):
                spans.setdefault((iteration, copy), span)
            self._last[place] = max((iteration for (iteration, _), span in spans.items() if span), default=0)
        return self._last[place]

    def _latest_first(self, task: Key) -> Iterator[tuple[int, int, Span | None]]:
        """The iteration and copy of each line about the task's step, with its span if it is an end."""
        fields = self.instances(task.group).get(task.instance, array("q"))
        for first in reversed(range(0, len(fields), FIELDS)):
            iteration, step, copy, is_end, start, size = fields[first : first + FIELDS]
            if step == task.step:
                yield iteration, copy, (start, size) if is_end else None
