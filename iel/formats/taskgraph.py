"""Reads a `*.graph.json` file."""

from iel.formats.json_document import Document
from iel.plan.faults import find_faults
from iel.plan.graph import TaskGraph


def read_task_graph(document: Document) -> TaskGraph:
    """A graph that can be planned. Raises InputError, with the line of each fault."""
    graph = document.convert(TaskGraph)
    if faults := find_faults(graph):
        raise document.error(faults)
    return graph
