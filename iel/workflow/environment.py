"""The variables that a module's `env` gives its tasks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from shutil import which

from iel.workflow.template import Names, Text, as_text

MARK = "\0"  # Stands for a placeholder, whose value is never expanded.
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
EXPANSION = re.compile(
    rf"\0|\$\$|\$(?P<bare>{NAME})"
    rf"|\$\{{(?P<braced>{NAME})(?:(?P<operator>:?[-+])(?P<word>(?:[^{{}}]|\{{[^{{}}]*\}})*))?\}}"
)
# `$(CC)` and `$(shell ...)` are meant for make, and backticks may be only quotes.
FOR_MAKE = r"[\w@<^*]+(:[^()]*)?\)|(shell|wildcard|subst|patsubst|addprefix|filter|if|call|abspath|notdir)\s"
SUBSTITUTION = re.compile(rf"\$\((?!{FOR_MAKE})[^)]*\)?|(?:\$\(|`)\s*(?P<program>[\w./-]+)[^)`]*[)`]")


def fill_environment(env: Sequence[tuple[str, Text]], names: Names, job: Mapping[str, str]) -> dict[str, str]:
    """`job` has the variables that the task would have without them. Raises ValueError."""
    filled: dict[str, str] = {}

    def expand(target: str, text: str, values: Iterator[str]) -> str:
        def replacement(found: re.Match[str]) -> str:
            if not (name := found["bare"] or found["braced"]):
                return next(values) if found[0] == MARK else "$"
            value = job.get(name, filled.get(name))
            if operator := found["operator"]:
                own = [next(values) for _ in range(found["word"].count(MARK))]
                is_set = bool(value) if operator.startswith(":") else value is not None
                if is_set == operator.endswith("+"):
                    return expand(target, found["word"], iter(own))
            elif value is None and name != target:
                raise ValueError(
                    f"`env` gives {target} the variable ${name}, which the job does not have. "
                    f"Export it, give a default as in ${{{name}:-text}}, or write $${name} for a dollar."
                )
            return value or ""

        return EXPANSION.sub(replacement, text)

    for target, value in env:
        used = () if isinstance(value, str) else value.names
        filled[target] = expand(target, _marked(value), (as_text(names[name]) for name in used))
    return filled


def misleading_part(value: Text) -> str | None:
    """What a shell would expand in the value, and `env` does not."""
    rest = EXPANSION.sub(" ", _marked(value))
    for found in SUBSTITUTION.finditer(rest):
        if not (program := found["program"]) or "/" in program or (program.islower() and which(program)):
            return found[0]
    other = re.search(rf"\$\{{[#!]?{NAME}[^}}]*\}}", rest)
    return other[0] if other else None


def _marked(value: Text) -> str:
    return value if isinstance(value, str) else MARK.join(value.parts[::2])
