"""Which instances `with` ties together."""

from collections.abc import Sequence

from iel.workflow.records import Group
from iel.workflow.sweep import identity, shared_keys


def coupled_sets(groups: Sequence[Group]) -> list[list[tuple[int, int]]]:
    """Every instance of a coupled group, as (group, instance), gathered with those it must run beside."""
    seen: set[tuple[int, int]] = set()
    followed: set[tuple[int, int, tuple[str, ...]]] = set()
    sets = []
    for position, group in enumerate(groups):
        for instance in range(group.each.size if group.coupled else 0):
            if (position, instance) in seen:
                continue
            members = [(position, instance)]
            seen.add(members[0])
            for member, number in members:  # The list grows as partners are found.
                values = groups[member].each.point(number)
                for partner in groups[member].coupled:
                    where = {
                        key: values[key] for key in shared_keys(groups[member].each, groups[partner].each)
                    }
                    link = (member, partner, tuple(map(identity, where.values())))
                    if link not in followed:
                        followed.add(link)
                        found = [(partner, other) for other in groups[partner].each.matching(where)]
                        members += [item for item in found if item not in seen]
                        seen.update(found)
            sets.append(sorted(members))
    return sets
