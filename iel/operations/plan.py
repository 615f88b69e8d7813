"""Plans a file: a task graph, or HAIER's job graph."""

from collections.abc import Callable
from pathlib import Path

from iel.formats.jobgraph import is_job_graph, read_job_graph
from iel.formats.json_document import Document
from iel.formats.taskgraph import read_task_graph
from iel.plan.graph import Front, TaskGraph
from iel.solvers.planning import plan
from iel.workflow.errors import InputError, Problem
from iel.workflow.policy import Policy, check_policy

# Is told what the user should know about how far to trust the plan.
Note = Callable[[str], None]


def plan_file(path: Path, policy: Policy, note: Note = lambda text: None) -> Front:
    """Raises InputError."""
    check_policy(policy)
    graph = load_graph(path, note)
    try:
        return plan(graph, policy)
    except InputError as error:
        raise InputError(*(Problem(problem.message, str(path)) for problem in error.problems)) from None


def load_graph(path: Path, note: Note) -> TaskGraph:
    document = Document(path)
    if not is_job_graph(document):
        return read_task_graph(document)
    jobs = read_job_graph(document)

    from iel.operations.price_jobs import price_jobs  # It loads OpenCL and the models, which is slow.

    return price_jobs(jobs, note)
