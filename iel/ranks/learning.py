"""Adds what a run's calls and commands took to the model library. The planner does so for kernels."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from iel.cost.library import Library, Measurement
from iel.cost.steps import describe_step
from iel.journal.records import Ended
from iel.workflow.records import Workflow
from iel.workflow.tasks import Scope

MOST_PER_RUN = 1000


def learn_steps(workflow: Workflow, run_dir: Path, records: Iterable[Ended]) -> None:
    """Raises InputError if the library cannot be read or written."""
    rows = [
        Measurement(query.subject, query.device, query.features, record.end - record.start)
        for record in islice(records, MOST_PER_RUN)
        if record.start and record.end and (query := describe_step(Scope(workflow, run_dir, record.task)))
    ]
    if rows:
        library = Library()
        library.add(rows)
        library.save()
