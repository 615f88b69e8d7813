"""Finds the journal's lines about single instances, so that asking for one does not cost a whole module's."""

from array import array
from collections.abc import Iterator
from io import BytesIO

import msgspec

from iel.journal.writer import Journal
from iel.workflow.tasks import Key

Span = tuple[int, int]  # The start and size of some whole lines.
FIELDS = 4  # For each line: the iteration and step of its task, and its span.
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

    def update(self) -> None:
        for start, size in self._journal.spans_about(self._module, self._spans_read):
            self._spans_read += 1
            for line in BytesIO(self._journal.read([(start, size)])):
                subject = _decode(line)
                for key in [subject.task] if subject.task else [key for key, _ in subject.tasks]:
                    self._add(key, key.iteration, (start, len(line)))
                if subject.first is not None:
                    self._add(subject.first, ALL_ITERATIONS, (start, len(line)))
                start += len(line)

    def _add(self, key: Key, iteration: int, span: Span) -> None:
        lines = self._lines.setdefault(key.group, {}).setdefault(key.instance, array("q"))
        lines.extend((iteration, key.step, *span))

    def instances(self, group: int) -> dict[int, "array[int]"]:
        return self._lines.get(group, {})

    def lines(self, group: int, instance: int) -> Iterator[tuple[tuple[int, int], Span]]:
        """The iteration and step that each line is about, and its span."""
        fields = self.instances(group).get(instance, array("q"))
        for first in range(0, len(fields), FIELDS):
            iteration, step, start, size = fields[first : first + FIELDS]
            yield (iteration, step), (start, size)
