"""Reads the `planner` section."""

from typing import Any

from iel.formats.planfile import read_plan
from iel.formats.workflow.document import Node, from_python
from iel.formats.workflow.fields import AMOUNT, SECONDS, WHOLE, Reader
from iel.workflow.errors import InputError, suggest
from iel.workflow.policy import NSGA2_RANGES, Combine, Policy, check_policy
from iel.workflow.spelling import unspelt

PLANNER_KEYS = (
    "minimize",
    "deadline",
    "max_energy",
    "algorithm",
    "seed",
    "evaluator",
    "combine",
    *NSGA2_RANGES,
    "plan",
)
SETTING = "planner."  # As in `--set planner.minimize=energy`.


def read_policy(reader: Reader, node: Node | None) -> Policy | None:
    settings = _take_settings(reader)
    if node is None and not settings:
        return None
    fields = reader.keyed(node, "`planner`", PLANNER_KEYS) | settings
    combine = reader.keyed(fields.get("combine"), "`combine`", ("time", "energy"))
    words: dict[str, Any] = {
        key: reader.name(fields[key], f"`{key}`")
        for key in ("minimize", "algorithm", "evaluator")
        if key in fields
    }
    ways: dict[str, Any] = {key: reader.name(item, f"`{key}`") for key, item in combine.items()}
    numbers = {key: reader.constant(fields.get(key), f"`{key}`", WHOLE, None) for key in NSGA2_RANGES}
    policy = Policy(
        deadline=reader.constant(fields.get("deadline"), "`deadline`", SECONDS, None),
        max_energy=reader.constant(fields.get("max_energy"), "`max_energy`", AMOUNT, None),
        seed=reader.constant(fields.get("seed"), "`seed`", WHOLE, 0),
        combine=Combine(**ways),
        picked=_read_picked(reader, fields["plan"]) if "plan" in fields else None,
        **words,
        **numbers,
    )
    try:
        check_policy(policy)
    except InputError as error:
        for problem in error.problems:  # Each begins with the key that it is about.
            reader.fail(
                fields.get(problem.message.split()[0].partition(".")[0], node or Node(None)), problem.message
            )
    return policy


def _take_settings(reader: Reader) -> dict[str, Node]:
    """They arrive among the parameters, and are taken out so that no task sees them."""
    found = {}
    for name in [name for name in reader.constants if name.startswith(SETTING)]:
        reader.names_seen.add(name)
        key, node = (
            name.removeprefix(SETTING),
            from_python(unspelt(reader.constants.pop(name)), f"--set {name}"),
        )
        if key not in PLANNER_KEYS:
            reader.fail(node, f'`planner` has no key "{key}". {suggest(key, PLANNER_KEYS)}')
        elif node.value is not None:
            found[key] = node
    return found


def _read_picked(reader: Reader, node: Node) -> tuple[tuple[str, str], ...] | None:
    if "\0" in (name := reader.name(node, "`plan`")):  # The reader has said so.
        return None
    try:
        plan = read_plan(reader.folder / name)
    except InputError as error:
        reader.problems += error.problems
        return None
    return tuple((slot.id, slot.device) for slot in plan.tasks)
