"""Turns what a task is handed into values that this process's scopes find."""

from collections.abc import Sequence

from iel.journal.results import read_given
from iel.transport.messages import Handed
from iel.workflow.records import Given, Group
from iel.workflow.tasks import Key


def give(groups: Sequence[Group], task: Key, handed: Handed, exact: bool = False) -> None:
    """Only the task's own worker needs the `exact` values, for which users' classes may be imported."""
    values = read_given(handed.values, handed.pickled if exact else None)
    home = groups[handed.root.group].each.point(handed.root.instance) if handed.root else {}
    groups[task.group].given[task] = Given(values, home, handed.variant)
