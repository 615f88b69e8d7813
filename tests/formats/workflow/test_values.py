"""Parameters, and the points of `each`."""

from pathlib import Path

import numpy as np
import pytest

from iel.operations.check import check
from iel.workflow.spelling import unspelt
from iel.workflow.template import fill


def points(workflow):
    each = workflow.groups[0].each
    return [unspelt(each.point(number)) for number in range(each.size)]


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("[b, 1, 0.5, [1, 2]]", ["b", 1, 0.5, [1, 2]]),
        ("7", [7]),
        ("{from: 0, to: 2}", [0, 1, 2]),
        ("{from: 16, to: 70, step: 16}", [16, 32, 48, 64]),
        ("{from: 1, to: -1, step: -1}", [1, 0, -1]),
        ("{from: 0, to: 0.3, step: 0.1}", [0.0, 0.1, 0.2, 0.3]),
        ("{from: 999, to: 1e3}", [999, 1000]),
        ("{from: 1, to: '{{n}}'}", [1, 2]),
        (f"{{from: {2**128}, to: {2**128 + 1}}}", [2**128, 2**128 + 1]),
        ("'{{list}}'", [3, "{{n}}"]),
        ("['{{n}}', 'n{{n}}']", [2, "n2"]),
        ("{glob: 'img/*.png'}", ["img/a é.png", "img/b.png"]),
    ],
)
def test_an_axis_gives_its_values_in_order(read, axis, values):
    Path("img").mkdir()
    for name in ("b.png", "a é.png", "c.txt"):
        Path("img", name).touch()
    workflow = read(f"params: {{n: 2, list: [3, '{{{{n}}}}']}}\nmodules: {{m: {{each: {{x: {axis}}}}}}}")
    assert repr([point["x"] for point in points(workflow)]) == repr(values)


def test_a_table_gives_an_instance_per_row(read):
    Path("rows.csv").write_bytes("code;mass\r\n007;1,5\r\nné;2\r\n".encode("utf-8-sig"))
    assert points(read("modules: {m: {each: rows.csv}}")) == [
        {"code": "007", "mass": 1.5},
        {"code": "né", "mass": 2},
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a,b\n1,2\n3,4\n1,2\n", "lines 2 and 4"),
        ("a,b\n", "no rows"),
        ("a,run_dir\n1,x\n", "Rename"),
        ("a\n1\n#DIV/0!\n", 'rows.csv:3: "a" is #DIV/0!'),
    ],
)
def test_a_table_that_cannot_name_its_instances_is_refused(errors, table, message):
    Path("rows.csv").write_text(table)
    (line,) = errors("modules: {m: {each: rows.csv, cwd: '{{a}}'}}")
    assert message in line


@pytest.mark.parametrize("column", ["cost, $", "2theta"])
def test_a_column_that_cannot_be_a_placeholder_is_not_silently_left_unfilled(errors, column):
    Path("rows.csv").write_text(f'"{column}",b\n1,2\n')
    Path("deck").write_text(f"\nset {{{{{column}}}}}\n")
    lines = errors(f"modules: {{m: {{each: rows.csv, cwd: '{{{{{column}}}}}', templates: {{in: deck}}}}}}")
    assert [Path(line.partition(": ")[0]).name for line in lines] == ["w.yaml:1:36", "deck:2:5"]
    assert all("Rename" in line for line in lines)


@pytest.mark.parametrize(
    ("last_row", "warning"),
    [("c,", '"mass" has no number'), ("c,heavy", 'all of "mass" is text'), ("total,7", "will run like them")],
)
def test_a_row_that_looks_like_a_slip_gets_a_warning(tmp_path, last_row, warning):
    (tmp_path / "rows.csv").write_text(f"name,mass\na,1\nb,2\n{last_row}\n")
    (found,) = check({"modules": {"m": {"each": tmp_path / "rows.csv"}}}, {}).warnings
    assert found.line == 4 and warning in found.message


@pytest.mark.parametrize("cell", ["3O0", "12 kg", "~5"])
def test_a_mistyped_number_is_refused_if_a_function_would_get_its_column_as_text(read, errors, cell):
    Path("rows.csv").write_text(f"name,mass\na,1\nb,2\nc,{cell}\nd,3\n")
    (line,) = errors("modules: {m: {each: rows.csv}}")
    assert f'rows.csv:4: "{cell}" is no number' in line
    assert points(read("modules: {m: {shell: ':', each: rows.csv}}"))[2]["mass"] == cell


def test_a_value_cannot_have_a_placeholder_that_is_no_parameter(errors):
    (line,) = errors("params: {size: 1}\nmodules: {m: {each: {x: ['a{{sise}}']}}}")
    assert '{{sise}} is none. Did you mean "size"?' in line


def test_set_overrides_a_parameter_wherever_it_stands(read):
    workflow = read(
        """
        name: "run-{{n}}"
        params: {n: 1, flags: []}
        modules:
          m:
            command: [solver, "{{flags}}", "-n{{n}}"]
            size: "{{n}}"
            iterations: "{{n}}"
            puts: ["field/{{n}}"]
        """,
        n=4,
        flags=["-a", "b c"],
    )
    module = workflow.modules["m"]
    assert (workflow.name, module.size, workflow.groups[0].iterations) == ("run-4", 4, 4)
    assert (module.kind.words, module.puts) == (("solver", "-a", "b c", "-n4"), ("field/4",))


def test_an_each_key_hides_a_parameter_only_in_its_own_group(read):
    workflow = read(
        """
        params: {n: 2}
        modules: {m: {copies: "{{n}}"}}
        groups: {swept: {order: [m], each: {n: [5]}}, plain: {order: [m]}}
        """
    )
    assert [fill(group.steps[0].copies, {"n": 5}) for group in workflow.groups] == [5, 2]


def test_a_parameters_items_are_never_scanned(read):
    workflow = read(
        """
        params: {other: [1, 2], words: ["{{other}}"], axes: {x: "{{other}}"}}
        modules: {m: {command: "{{words}}", each: "{{axes}}"}}
        """
    )
    assert workflow.modules["m"].kind.words == ("{{other}}",)
    assert points(workflow) == [{"x": "{{other}}"}]


def test_a_command_line_is_split_before_values_are_put_in(read):
    workflow = read("params: {x y: a b}\nmodules:\n  m:\n    command: echo 'c d' {{ x y }} -{{x y}}\n")
    assert workflow.modules["m"].kind.words == ("echo", "c d", "a b", "-a b")


def test_a_driver_may_give_numpy_numbers_and_arrays():
    each = {"x": np.arange(2), "y": [np.float64(0.5)], "z": range(1)}
    workflow = check({"modules": {"m": {"size": np.int64(2), "each": each}}}, {}).workflow
    assert repr(workflow.modules["m"].size) == "2"
    assert repr(points(workflow)) == repr([{"x": 0, "y": 0.5, "z": 0}, {"x": 1, "y": 0.5, "z": 0}])
