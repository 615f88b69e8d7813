"""`outputs`, `reads`, `wrap` and `match`, and the placeholders that name other modules."""

from pathlib import Path

import pytest

from iel.workflow.references import NotKnownYet
from iel.workflow.tasks import Key, Scope

A = "a: {shell: x, outputs: {o: a.txt}}"
SWEPT = "a: {shell: x, each: {n: [1, 2]}, outputs: {o: 'a{{n}}'}}"


def scope(workflow, *key):
    return Scope(workflow, Path("/run"), Key(*key, *[0] * (5 - len(key))))


def paths(*names):
    return [str(Path.cwd() / name) for name in names]


@pytest.mark.parametrize(
    ("modules", "wanted"),
    [
        ("a: {shell: x, outputs: [o]}", "Give each path a name"),
        ("a: {shell: x, outputs: {o: {tmp: x}}}", 'Did you mean "temp"?'),
        ("a: {shell: x, outputs: {o: }}", "has no path"),
        ("a: {shell: x, outputs: {o: [x, y]}}", "a name of its own"),
        ("a: {shell: x, outputs: {o: '*.txt'}}", "cannot be a glob"),
        ("a: {shell: x, outputs: {o: .}}", "not the task's own"),
        ("a: {shell: x, outputs: {a.b: x}}", "cannot name an output"),
        ("a: {shell: x, output: {o: x}}", 'Did you mean "outputs"?'),
        ("a: {shell: x, wrap: 'source env && run'}", "`wrap` uses no shell"),
        ("a: {call: m.py:main, wrap: env, isolate: false}", "Remove `isolate`"),
        ("a: {shell: 'x {{outputs.bma}}', outputs: {bam: x}}", 'Did you mean "outputs.bam"?'),
        ("a: {shell: 'x {{outputs.bam}}'}", "Declare it"),
        ("a: {shell: x, cwd: '{{outputs.o}}', outputs: {o: x}}", "its own path"),
        ("a: {shell: x, outputs: {o: '{{outputs.p}}', p: '{{outputs.o}}'}}", "its own path"),
        (A + ", b: {shell: 'x {{a.outputs.oo}}'}", 'Did you mean "o"?'),
        (A + ", b: {shell: 'x {{aa.outputs.o}}'}", 'Did you mean "a"?'),
        (A + ", b: {shell: 'x {{a.results}}'}", 'Did you mean "a.result"?'),
        (A + ", b: {shell: x, copies: '{{a.result}}'}", "cannot stand here"),
        (A + ", b: {shell: x, until: '{{a.result}}'}", "cannot stand here"),
        (A + ", b: {shell: x, gets: ['{{a.result}}']}", "cannot stand in a tag"),
        (A + ", b: {shell: x, outputs: {o: '{{a.result}}'}}", "the path of an output"),
        (A + ', b: {shell: "#!/bin/perl\\n{{a.result}}"}', "gets no placeholders"),
        (A + ", b: {shell: 'x {{a.result}}', with: [a]}", "closes a cycle"),
        (SWEPT + ", b: {shell: x, stdin: '{{a.outputs.o}}'}", "is a list"),
        ("a: {shell: 'x {{a.outputs.o}}', outputs: {o: x}}", "Write {{outputs.o}}"),
        ("a: {shell: 'x {{b.result}}'}, b: {shell: 'x {{a.result}}'}", "needs {{a.result}} from"),
        (A + ", v: {variants: [a]}, b: {shell: 'x {{a.outputs.o}}'}", "Write {{v.outputs.o}}"),
        (A + ", c: {shell: x}, v: {variants: [a, c]}, b: {shell: 'x {{v.outputs.o}}'}", "on the variant"),
        (
            "a: {call: m.py:main}, s: {search: a, space: {x: [1]}, minimize: y}, b: {shell: '{{a.result}}'}",
            "{{s.result}}",
        ),
        ("a: {shell: x, each: {s: {match: m.py}}}", "Put one where the value is"),
        ("a: {shell: x, each: {s: {match: '*/*.py'}}}", "has 2"),
        ("a: {shell: x, each: {s: {match: '*.fastq'}}}", "matches no file"),
    ],
)
def test_bad_input_has_its_place_and_a_remedy(errors, modules, wanted):
    (line,) = errors(f"modules: {{{modules}}}")
    assert line.startswith("w.yaml:1:") and wanted in line


@pytest.mark.parametrize(
    ("groups", "wanted"),
    [
        ("g: {order: [b, a]}", "a later step"),
        ("g: {order: [a]}, h: {order: [a]}, b: ", "ambiguous"),
        ("g: {order: [a]}, h: {order: [a]}, b: {depends: [g, h]}", "several groups"),
        ("b: ", "in no group"),
    ],
)
def test_a_module_must_have_one_place_before_the_task(errors, groups, wanted):
    modules = "a: {shell: x}, b: {shell: 'x {{a.result}}'}"
    (line,) = errors(f"modules: {{{modules}}}\ngroups: {{{groups}}}")
    assert wanted in line


def test_an_output_is_one_path_or_a_list_by_the_keys_and_copies(read):
    workflow = read("""
        params: {many: 1}
        modules:
          a: {shell: x, each: {n: [2, 1], m: [x]}, cwd: sub, outputs: {o: 'a{{n}}', i: '{{outputs.o}}.i'}}
          b: {shell: x, copies: '{{many}}', iterations: 3, outputs: {o: 'b{{copy}}-{{iteration}}'}}
          same: {shell: 'x {{a.outputs.i}}', each: {m: [x], n: [1, 2], k: [5]}}
          fewer: {shell: 'x {{a.outputs.o}}', each: {n: [1]}, after: [a]}
          all: {shell: 'x {{a.outputs.o}} {{b.outputs.o}} {{b.result}}'}
    """)
    assert [(group.depends, group.after) for group in workflow.groups[2:]] == [
        ((0,), ()),
        ((), (0,)),
        ((0, 1), ()),
    ]
    assert [scope(workflow, 2)["a.outputs.i"]] == paths("sub/a1.i")
    assert scope(workflow, 3)["a.outputs.o"] == paths("sub/a1")
    assert scope(workflow, 4)["a.outputs.o"] == paths("sub/a2", "sub/a1")
    assert scope(workflow, 4)["b.outputs.o"] == paths("b0-2")
    with pytest.raises(NotKnownYet):
        scope(workflow, 4)["b.result"]


def test_an_earlier_step_comes_before_another_group_and_a_link_chooses_among_groups(read):
    workflow = read("""
        modules:
          a: {shell: x, outputs: {o: '{{n}}-{{iteration}}'}}
          b: {shell: 'x {{a.outputs.o}}'}
        groups:
          g: {order: [a, b], each: {n: [1]}, iterations: 3}
          h: {order: [a], each: {n: [2]}}
          b: {depends: [h]}
    """)
    assert workflow.groups[0].depends == ()
    assert [scope(workflow, 0, 0, 1, 1)["a.outputs.o"]] == paths("1-1")
    assert scope(workflow, 2)["a.outputs.o"] == paths("2-0")


def test_a_parameter_or_a_column_of_the_same_name_wins(read):
    workflow = read("""
        params: {a.result: 1, outputs.o: 2}
        modules:
          a: {shell: 'x {{b.result}}', each: {b.result: [3]}}
          b: {shell: 'x {{a.result}} {{outputs.o}}', outputs: {o: o}}
    """)
    assert not any(group.depends for group in workflow.groups)
    assert (scope(workflow, 0)["b.result"], scope(workflow, 1)["a.result"]) == (3, 1)
    assert scope(workflow, 1)["outputs.o"] == 2


def test_match_gives_sorted_texts_that_join_a_table(read):
    Path("in[1]").mkdir()
    for name in ("1E2", "007", "3", "3-b"):
        Path("in[1]", f"{name}.fq").touch()
    Path("rows.csv").write_text("s\n3\n1E2\n")
    workflow = read("""
        modules:
          a: {shell: x, each: &all {s: {match: "in[1]/*.fq"}}, outputs: {o: "{{s}}.out"}}
          b: {shell: 'x {{a.outputs.o}}', each: *all}
          c: {shell: 'x {{a.outputs.o}}', each: rows.csv}
    """)
    assert [scope(workflow, 1, n).values["s"] for n in range(4)] == ["007", "1E2", "3", "3-b"]
    assert [scope(workflow, 2, n)["a.outputs.o"] for n in range(2)] == paths("3.out", "1E2.out")


def test_wrap_isolates_a_call_unless_it_is_empty(read):
    text = "params: {box: [env, A=1]}\nmodules: {a: {call: m.py:main, wrap: '{{box}}'}}"
    assert (read(text).modules["a"].wrap, read(text).modules["a"].isolate) == (("env", "A=1"), True)
    assert (read(text, box="").modules["a"].wrap, read(text, box=[]).modules["a"].isolate) == ((), False)
