"""Values read as they were typed, and join by their text and then by their number."""

import pytest

from iel.operations.check import check
from iel.workflow.errors import InputError
from iel.workflow.tasks import Key, Scope, instance_label
from iel.workflow.template import as_text, fill, parse


def groups_of(project, workflow, **tables):
    for name, text in tables.items():
        project.write(f"{name}.csv", text)
    return check(project.write("workflow.yaml", workflow), {}).workflow.groups


def each(project, source, table=""):
    """The text, the plain value and the label of each instance's x."""
    project.write("t.csv", table)
    workflow = check(
        project.write("workflow.yaml", f"modules: {{m: {{shell: ':', each: {source}}}}}"), {}
    ).workflow
    (group,) = workflow.groups
    scopes = [Scope(workflow, project.run_dir, Key(0, number, 0, 0, 0)) for number in range(group.each.size)]
    return [
        (
            as_text(scope["x"]),
            repr(fill(parse("{{x}}"), scope)),
            instance_label(group, number)[4:-1].removesuffix(",y=a"),
        )
        for number, scope in enumerate(scopes)
    ]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1E2 2e3 1.10 1.1 5 5.0 +3 .5", "100.0 2000.0 1.1 1.1 5.0 5.0 3.0 0.5"),
        ("12 NA - -0", "12 None None 0"),
        ("12345678901234567890123 6.022e23 1e999", "1.2345678901234568e+22 6.022e+23 inf"),
    ],
)
def test_a_cell_is_as_typed_in_texts_and_ids_and_a_number_to_a_function(project, cells, values):
    found = each(project, "t.csv", "x,y\n" + "".join(f"{cell},a\n" for cell in cells.split()))
    assert found == list(zip(cells.split(), values.split(), cells.split(), strict=True))


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ("x;y\n0,50;a\n1.234,5;a\n2.000;a\n", ["0.5", "1234.5", "2000.0"]),
        ('x,y\n"1,234,567",a\n7,a\n', ["1234567", "7"]),
        ("x,y\nTRUE,a\nFalse,a\n", ["true", "false"]),
        ("x,y\n\N{MINUS SIGN}1.50,a\n", ["-1.50"]),
    ],
)
def test_a_locale_s_spelling_is_not_passed_on(project, table, texts):
    assert [text for text, _, _ in each(project, "t.csv", table)] == texts


def test_a_list_s_scalars_are_as_typed_but_for_booleans_and_null(project):
    assert each(project, '{x: [007, 7, 0x10, 1.0, "7", True, ~, [1.50]]}') == [
        ("007", "7", "007"),
        ("7", "7", "7"),
        ("0x10", "16", "0x10"),
        ("1.0", "1.0", "1.0"),
        ("7", "'7'", '"7"'),
        ("true", "True", "true"),
        ("", "None", "null"),
        ("[1.5]", "[1.5]", "[1.5]"),
    ]


def test_a_large_float_of_a_range_is_short_in_an_id(project):
    found = each(project, "{x: {from: 1e23, to: 2e23, step: 1e23}}")
    assert [label for _, _, label in found] == ["1e+23", "2e+23"]


JOINED = "modules: {{a: {{shell: ':', each: {}}}, b: {{shell: ':', each: {}, {}: [a]}}}}"


@pytest.mark.parametrize(
    ("first", "second", "partners"),
    [
        ("{x: [1.1, 1.10]}", "{x: [1.10, 1.1]}", [[1], [0]]),
        ("{x: [0.50, 1e0]}", "{x: [1, 0.5]}", [[1], [0]]),
        ("{x: [1, 1.0, 2.00]}", "{x: {from: 1, to: 2}}", [[0], [2]]),
        ("{x: {from: 7, to: 10}}", '{x: ["007", "010"]}', [[0], [3]]),
        ("t.csv", "{x: [300, 007, 7, 3.10]}", [[0], [2], [3], [4]]),
        ('{x: [1, "1"]}', '{x: ["1", 1.0]}', [[1], [0]]),
        ("gap.csv", "{x: [NA]}", [[1]]),
    ],
)
def test_instances_join_by_text_and_then_by_number(project, first, second, partners):
    tables = {"t": "x\n300\nroom\n007\n7\n3.1\n", "gap": "x,y\n1,a\nNA,a\n,a\n"}
    a, b = (group.each for group in groups_of(project, JOINED.format(first, second, "depends"), **tables))
    assert [list(a.matching(b.point(number))) for number in range(b.size)] == partners


@pytest.mark.parametrize(
    ("first", "second", "how", "value"),
    [
        ("{x: [1.1, 1.10]}", "{x: [1.100]}", "depends", "1.100"),
        ("{x: [1.1]}", "{x: [1.1, 1.10]}", "after", "1.10"),
        ("{x: [300]}", "{x: [300, 310]}", "with", "310"),
    ],
)
def test_an_instance_that_joins_nothing_is_refused(project, first, second, how, value):
    with pytest.raises(InputError, match=f'no instance of "a" has x={value}, so'):
        groups_of(project, JOINED.format(first, second, how))


def test_groups_may_share_the_values_out_among_them(project):
    workflow = """
    modules:
      single: {shell: ':', each: {x: [1]}}
      paired: {shell: ':', each: {x: %s}}
      count: {shell: ':', each: {x: [1, 2]}, depends: [single, paired]}
    """
    assert not check(project.write("workflow.yaml", workflow % "[2]"), {}).warnings
    with pytest.raises(InputError, match='"single" has x=2'):
        groups_of(project, workflow % "[1, 2]")
