"""Brings the lines of a format 1 journal into the present shape. Only the reader calls this.

`Launched.version` stays 1, since the digests in that line cannot be converted.
"""

import json
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from iel.journal.records import Launched, Record
from iel.schedule.coupling import Coupled
from iel.workflow.records import Group
from iel.workflow.template import fill_count


def from_version_1(record: Record) -> Record:
    if type(record) is Launched:
        return replace(record, units=_units(record.groups), exact_groups=None, is_from_format_1=True)
    return record


def _units(groups: Sequence[Group]) -> list[Coupled]:
    """By the rule of format 1, which stays as it is: `with` ties instances whose values agree."""
    seen: set[tuple[int, int]] = set()
    waiting: dict[tuple[int, int], dict[tuple[str, ...], list[int]]] = {}

    def partners(group: int, instance: int, other: int) -> list[int]:
        each, values = groups[other].each, groups[group].each.point(instance)
        keys = [key for key in each.keys if key in values]
        if (group, other) not in waiting:
            index = waiting[group, other] = {}
            for number, point in enumerate(map(each.point, range(each.size))):
                index.setdefault(tuple(_mark(point[key]) for key in keys), []).append(number)
        return waiting[group, other].pop(tuple(_mark(values[key]) for key in keys), [])

    units = []
    for position, group in enumerate(groups):
        for instance in range(group.each.size if group.coupled else 0):
            if (position, instance) in seen:
                continue
            members = [(position, instance)]
            seen.update(members)
            for member in members:  # The list grows as partners are found.
                for other in groups[member[0]].coupled:
                    found = {(other, number) for number in partners(*member, other)} - seen
                    members += found
                    seen |= found
            counts = {fill_count(groups[at].iterations, groups[at].each.point(n)) for at, n in members}
            units.append(Coupled(sorted(members), len(counts) == 1))
    return units


def _mark(value: Any) -> str:
    is_whole = type(value) is float and value.is_integer()
    return json.dumps(int(value) if is_whole else value, default=repr)
