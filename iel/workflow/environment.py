"""The variables that a module's `env` gives its tasks."""

from collections.abc import Mapping, Sequence

from iel.workflow.template import Names, Text, fill_text


def fill_environment(env: Sequence[tuple[str, Text]], names: Names, job: Mapping[str, str]) -> dict[str, str]:
    """`job` has the variables that the task would have without them. Raises ValueError."""
    return {name: fill_text(value, names) for name, value in env}
