import pytest

from iel.formats.json_document import Document
from iel.formats.taskgraph import read_task_graph
from iel.plan.graph import Device, Edge, Task, TaskGraph
from iel.workflow.errors import InputError

TEXT = """{
"devices": [{"name": "gpu", "cores": 2}],
"tasks": [
  {"id": "é", "seconds": {"gpu": 2}, "watts": 180},
  {"id": "b", "seconds": 1.5}
],
"edges": [{"from": "é", "to": "b"}]
}"""


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "g.json"
    path.write_bytes(text.encode(encoding))
    return read_task_graph(Document(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_graph_is_read_as_editors_save_it(tmp_path, encoding):
    assert read(tmp_path, TEXT.replace("\n", "\r\n"), encoding) == TaskGraph(
        (Device("gpu", 2),), (Task("é", {"gpu": 2.0}, 180.0), Task("b", 1.5)), (Edge("é", "b"),)
    )


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ('"gpu": 2}', '"gpu": NaN}', ':4:34: task "é" on "gpu" has seconds NaN.'),
        ("1.5", "1e999", ':5:26: task "b" has seconds inf.'),
        ("1.5", '"1.5"', ":5:26: tasks[1].seconds holds text in quotes. Give a number or an object."),
        ('"gpu": 2}', '"gpu": null}', ":4:26: tasks[0].seconds holds null. Give a number."),
        ("1.5", "1" + "0" * 400, ":5:26: tasks[1].seconds is not valid: number out of range."),
        ('"watts"', '"wats"', ':4:46: tasks[0] has the unknown key "wats". Did you mean "watts"?'),
        ('"edges"', '"edge"', ':7:9: the file has the unknown key "edge". Did you mean "edges"?'),
        (', "seconds": 1.5', "", ':5:3: tasks[1] has no "seconds". Add it.'),
        ('"to": "b"', '"to": "é"', ":7:11: the edges form a cycle: é -> é."),
        ('"watts": 180', '"watts": 1, "watts": 2', ':4:47: the key "watts" is given twice.'),
        ("180},", "180}", ":5:3: is not JSON: expecting ',' delimiter."),
        ('"id": "b"', r'"id": "\ud800"', ": has half of a \\u surrogate pair."),
        (TEXT, "", ":1:1: is empty."),
        (TEXT, "[]", ":1:1: the file holds a list. Give an object."),
        (TEXT, "[" * 100_000, ": is nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_has_its_line_and_column(tmp_path, old, new, error):
    with pytest.raises(InputError) as caught:
        read(tmp_path, TEXT.replace(old, new))
    assert str(caught.value).startswith(f"{tmp_path / 'g.json'}{error}")
