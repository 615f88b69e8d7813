"""Concludes a search once its trials have ended: the table of trials, and the best of them."""

from typing import Any

from iel.api.context import Context
from iel.api.task import Result, ended
from iel.api.tuples import put
from iel.formats.table import write_table
from iel.runners.failure import TaskError
from iel.search.scores import costs, front
from iel.workflow.records import Search
from iel.workflow.tasks import PRIVATE, Key, Scope
from iel.workflow.template import as_text


def conclude(context: Context, search: Search) -> dict[str, Any]:
    key = context.key
    first = Key(key.group, key.instance, key.iteration, key.step - 1, 0)
    trials = {
        found.copy: Result(Scope(context.workflow, context.run_dir, found), record)
        for found, record in ended(context, first)
        if Key(found.group, found.instance, found.iteration, found.step, 0) == first
    }
    _write_table(context, search, trials)
    scored = {
        number: costs(trial.result, search.objectives)
        for number, trial in trials.items()
        if trial.state == "done"
    }
    if not scored:
        raise TaskError(f"all of its {len(trials)} trials failed. The first: {trials[0].error}")
    leaders = [
        {
            "params": search.space.point(number),
            "scores": trials[number].result,
            "dir": str(trials[number].dir),
        }
        for number in front(scored)
    ]
    best = leaders[0] if len(search.objectives) == 1 else {**leaders[0], "front": leaders}
    tag = f"{context.module.name}/best"
    put(context, tag, best)
    if context.group.each.keys:
        put(context, context.tag(PRIVATE + tag), best)
    return best


def _write_table(context: Context, search: Search, trials: dict[int, Result]) -> None:
    keys = search.space.keys
    fixed = ("trial", *keys, "state", "error")
    scores = dict.fromkeys(objective.score for objective in search.objectives)
    for trial in trials.values():
        scores.update(dict.fromkeys(trial.result or ()))
    columns = [
        "trial",
        *(f"param_{key}" if key in ("trial", "state", "error") else key for key in keys),
        *(f"score_{name}" if name in fixed else name for name in scores),
        "state",
        "error",
    ]
    rows = []
    for number, trial in trials.items():
        values = [*search.space.point(number).values(), *map((trial.result or {}).get, scores)]
        cells = [
            value if value is None or isinstance(value, int | float) else as_text(value) for value in values
        ]
        rows.append([number, *cells, trial.state, (trial.error or "").partition("\n")[0]])
    folder = context.run_dir if search.runs_once else context.run_dir / context["task_dir"]
    with (folder / f"{context.module.name.replace('/', '_')}.csv").open(
        "w", encoding="utf-8", newline=""
    ) as file:
        write_table(file, columns, rows)
