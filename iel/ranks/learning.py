"""Adds what a run's calls and commands took to the model library. The planner does so for kernels."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from iel.cost.library import Library, Measurement
from iel.cost.steps import describe_step
from iel.journal.records import Ended
from iel.journal.tally import tasks_by_step
from iel.ranks.recorder import SAMPLES_PER_STEP
from iel.workflow.records import Workflow
from iel.workflow.tasks import Scope

MOST_PER_RUN = 1000


def learn_steps(workflow: Workflow, run_dir: Path, records: Sequence[Ended]) -> None:
    """Raises InputError if the library cannot be read or written."""
    rows = [
        Measurement(query.subject, query.device, query.features, record.end - record.start)
        for record in islice(_typical(workflow, records), MOST_PER_RUN)
        if record.start and record.end and (query := describe_step(Scope(workflow, run_dir, record.task)))
    ]
    if rows:
        library = Library()
        library.add(rows)
        library.save()


def _typical(workflow: Workflow, records: Sequence[Ended]) -> list[Ended]:
    """Only long tasks are sampled. A few among many quick ones, such as a worker's first, mislead."""
    sampled = Counter((record.task.group, record.task.step) for record in records)
    steps = {
        (position, step)
        for position in {position for position, _ in sampled}
        for step, tasks in enumerate(tasks_by_step(workflow.groups[position]))
        if 2 * sampled[position, step] >= min(tasks, SAMPLES_PER_STEP)
    }
    return [record for record in records if (record.task.group, record.task.step) in steps]
