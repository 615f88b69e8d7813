import pytest

from iel.formats.jobgraph import read_job_graph
from iel.formats.json_document import Document
from iel.plan.graph import Edge
from iel.workflow.errors import InputError

TEXT = """{"jobgraph": {"graph": [
{"id": "0", "children": ["1", "2"], "sourceCode": "__kernel void fill(__global float* x) {}"},
{"id": "1", "children": ["2"], "sourceCode": "/* kernel void old() */ kernel void none(int n) {}"},
{"id": "2", "items": 64, "sourceCode": "void f() {} kernel void add(global int *x, global int *y) {}"}],
"roots": ["0"]}}"""


def read(tmp_path, text):
    (tmp_path / "job.json").write_text(text)
    return read_job_graph(Document(tmp_path / "job.json"))


def test_children_become_edges_and_kernels_are_found(tmp_path):
    graph = read(tmp_path, TEXT)
    assert graph.edges() == (Edge("0", "1"), Edge("0", "2"), Edge("1", "2"))
    assert [job.kernel() for job in graph.jobs] == [("fill", 1), ("none", 0), ("add", 2)]
    assert [job.items for job in graph.jobs] == [2**20, 2**20, 64]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ('["2"]', '["9"]', ':3:26: the edge from "1" to "9" names "9", which is not a task'),
        ('["2"]', '["0"]', "cycle"),
        ('["0"]', '["2"]', ':5:11: the root "2" is a child of "1"'),
        ('["0"]', '["x"]', ':5:11: the root "x" is not a task'),
        ("__kernel ", "", ':2:51: task "0" has no kernel'),
        ("64", "0", ":4:22: jobgraph.graph"),
    ],
)
def test_an_error_has_its_place(tmp_path, old, new, error):
    with pytest.raises(InputError, match=error):
        read(tmp_path, TEXT.replace(old, new))
