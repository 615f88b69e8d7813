"""Tasks that could write one file, harm one that they read, or read one before it is made."""

from pathlib import Path

import pytest

from iel.operations.check import check

OUT = "command: hostname, stdout: out"
VAST = "each: {x: {from: 1, to: 30000000}}"
MAKES = "a: {shell: x, outputs: {o: out/a.txt}}"
OWN = "command: hostname, stdout: 'out{{x}}', each: {x: [1, 2]}"


@pytest.fixture(autouse=True)
def files(read):
    for name in ("1", "2"):
        Path(name).mkdir()
        Path(name, "deck").write_text("text")
    Path("linked").symlink_to("1")


@pytest.mark.parametrize(
    "modules",
    [
        f"a: {{{OUT}, copies: 2}}",
        f"a: {{{OUT}, each: {{x: [1, 2]}}}}",
        f"a: {{{OUT}, copies: 2, cwd: '{{{{group_dir}}}}'}}",
        f"a: {{{OUT}}}, b: {{command: hostname, cwd: below, stdout: ../out}}",
        f"a: {{{OUT}}}, b: {{templates: {{out: 1/deck}}, with: [a]}}",
        "a: {shell: 'a {{x}}', stdout: out}, s: {search: a, space: {x: [1, 2]}, minimize: loss}",
        f"a: {{{OWN}}}, b: {{command: a, stdout: 'out{{{{y}}}}', each: {{x: [1], y: [2]}}, depends: [a]}}",
        "a: {inputs: ['{{x}}/deck'], each: {x: [1, 2]}, cwd: work}",
        "a: {shell: x, stdout: 'o{{iteration}}', iterations: 9}, b: {shell: x, stdout: o7}",
        "a: {shell: x, stdout: 'o{{iteration}}', until: t}, b: {shell: x, stdout: o70000}",
        "a: {shell: x, stdout: 'o{{x}}{{iteration}}', each: {x: [1, 11]}, iterations: 11}",
        "a: {shell: x, stdout: 'o{{x}}{{copy}}', each: {x: {from: 1, to: 300}}, copies: 11}",
        "a: {shell: x, stdout: 'o{{x}}', each: {x: {from: 1, to: 2500}}}, b: {shell: x, stdout: o2500}",
        "a: {shell: x, stdout: '{{x}}/{{copy}}', each: {x: [p, q/../p]}, copies: 1500}",
        f"a: {{{OUT}, {VAST}}}",
        "a: {shell: x, stdout: '1/{{copy}}', copies: 50}, b: {shell: x, stdout: linked/49}",
        "a: {shell: x, stdout: 1/o}, b: {shell: x, stdout: linked/o}",
        "a: {shell: x, outputs: {o: o}, each: {x: [1, 2]}}",
        MAKES + ", b: {shell: x, outputs: {p: a.txt}, cwd: out, depends: [a]}",
        MAKES + ", b: {shell: x, stdout: out/a.txt, depends: [a]}",
        MAKES + ", c: {shell: x}, d: {shell: x, stdout: out/a.txt}, v: {variants: [c, d]}",
    ],
)
def test_tasks_that_could_overlap_may_not_share_a_file(errors, modules):
    (line,) = errors(f"modules: {{{modules}}}")
    assert "could both write" in line and "{{task_dir}}" in line


@pytest.mark.parametrize(
    "modules",
    [
        f"a: {{{OUT}, iterations: 3, size: 2}}",
        f"a: {{{OUT}, copies: 2, cwd: '{{{{task_dir}}}}'}}",
        f"a: {{{OUT}, copies: 2, cwd: 'copy{{{{copy}}}}'}}",
        f"a: {{{OUT}, each: {{x: [1, 2]}}, cwd: '{{{{group_dir}}}}'}}",
        f"a: {{{OUT}}}, between: {{after: [a]}}, b: {{{OUT}, depends: [between]}}",
        f"a: {{{OWN}}}, b: {{{OWN}, depends: [a]}}",
        "a: {command: hostname, stdout: /dev/null, copies: 2}",
        "a: {inputs: [1/deck], copies: 100, cwd: work}",
        "a: {shell: x, stdout: 'o{{iteration}}', iterations: 7}, b: {shell: x, stdout: o7}",
        "a: {shell: x, stdout: '{{outputs.o}}', outputs: {o: o}, iterations: 3}",
        "a: {shell: x, outputs: {o: '{{task_dir}}'}, stdout: '{{task_dir}}/log', copies: 2, iterations: 2}",
        "a: {shell: x, outputs: {o: d}}, b: {shell: x, stdout: d/log, depends: [a]}",
        f"a: {{{OUT}, with: [c]}}, c: {{shell: x}}, b: {{{OUT}, depends: [c]}}",
        "a: {shell: x, outputs: {o: o}}, b: {shell: x, outputs: {o: o}}, v: {variants: [a, b]}",
        f"a: {{shell: 'x {{{{x}}}}', stdout: 'o{{{{x}}}}.log', outputs: {{o: 'o{{{{x}}}}.dat'}}, {VAST}}}",
        f"a: {{shell: x, stdout: o, inputs: [1/deck], cwd: '{{{{task_dir}}}}', {VAST}, copies: 3}}",
    ],
)
def test_tasks_that_take_turns_or_have_their_own_folders_may(read, modules):
    assert "a" in read(f"modules: {{{modules}}}").modules


@pytest.mark.parametrize(
    ("modules", "wanted"),
    [
        ("a: {command: sort, stdin: 1/deck, stdout: linked/deck}", "as its stdin"),
        ("a: {command: [sort, 1/deck], stdout: 1/deck}", "also names as a file to read"),
        ("a: {shell: 'sort < 1/deck > {{outputs.o}}', outputs: {o: 1/deck}}", "also names as a file to read"),
        ("a: {shell: x, each: {f: {match: '*/deck'}}, outputs: {o: '{{f}}/deck'}}", "from `each`"),
        ("a: {shell: x, templates: {t: 1/deck}, stdout: 1/deck}", "as its template"),
        ("a: {shell: x, inputs: [1/deck], cwd: w, stdout: ../1/deck}", "as its input"),
        ("a: {shell: x, inputs: [1/deck], cwd: w, outputs: {o: deck}}", "as its input"),
        ("a: {shell: x, inputs: ['1'], cwd: w, stdout: 1/deck}", "overwrite 1/deck, which it reads"),
        ("a: {shell: x, reads: [1/deck], outputs: {o: '1'}}", "in `reads`"),
        ("a: {call: m.py:main, outputs: {o: m.py}}", "as its called file"),
        ("a: {shell: x, outputs: {o: '{{run_dir}}'}}", "the whole workflow or run"),
        ("a: {shell: x, outputs: {o: f, p: ./f}}", "Keep one"),
        (MAKES + ", b: {shell: x, outputs: {o: out}}", "makes the folder out"),
        ("a: {shell: x, reads: [1/dcek]}", 'no earlier task can make it. Did you mean "deck"?'),
        ("a: {shell: x, reads: ['{{x}}/deck'], each: {x: [1, 2, 3]}}", "3/deck does not exist"),
        (MAKES + ", b: {shell: x, reads: [out/a.txt]}", "Write {{a.outputs.o}}, or add `depends: [a]`"),
        (MAKES + ", b: {shell: x, reads: ['out/*.txt']}", "does not follow"),
        (MAKES + ", b: {shell: x, reads: [out]}", "does not follow"),
        (MAKES + ", b: {shell: cat out/a.txt}", "does not follow"),
        (MAKES + ", b: {shell: cat out/a.txt, copies: 50}", "does not follow"),
        (MAKES + ", b: {shell: cat out/*}", "does not follow"),
        (MAKES + ", b: {call: m.py:main, args: {f: out/a.txt}}", "does not follow"),
        (
            "a: {shell: x, each: &x {x: [1, 2]}, outputs: {o: 'o{{x}}'}},"
            "b: {shell: x, each: *x, stdin: o1, depends: [a]}",
            "b[x=2] reads o1, an output of a[x=1]",
        ),
    ],
)
def test_a_file_that_would_be_harmed_or_missing_is_refused(errors, modules, wanted):
    (line,) = errors(f"modules: {{{modules}}}")
    assert line.startswith("w.yaml:1:") and wanted in line


@pytest.mark.parametrize(
    "modules",
    [
        "a: {command: [x, -o, 1/deck], outputs: {o: 1/deck}}",
        "a: {command: [x, --name, new.log], stdout: new.log}",
        "a: {command: [echo, 1/deck], stdout: 1/deck}",
        "a: {shell: x, reads: [deck, 1/deck], stdin: 1/deck, cwd: '2', outputs: {o: 1/deck}}",
        "a: {shell: x, reads: ['*.none', '1'], outputs: {o: 1/new}}",
        "a: {shell: x}, b: {shell: x, reads: [later], depends: [a]}",
        "a: {shell: x, outputs: {o: index}}, b: {shell: bwa index}",
        MAKES + ", b: {shell: x, reads: ['out/*.csv']}",
        MAKES + ", c: {shell: x, after: [a]}, b: {shell: cat out/a.txt, depends: [c]}",
        MAKES + ", b: {shell: cat out/a.txt, with: [a]}",
        "b: {shell: rm -f a.txt}, a: {shell: x, outputs: {o: a.txt}, depends: [b]}",
    ],
)
def test_files_that_only_look_so_are_not(read, modules):
    assert "a" in read(f"modules: {{{modules}}}").modules


def test_a_temp_output_that_nothing_needs_is_named(read):
    read("""
        modules:
          a: {shell: x, outputs: {p: {temp: p}}}
          b: {shell: "x {{a.outputs.p}}", outputs: {q: q, r: {temp: r}}}
    """)
    (warning,) = check(Path("w.yaml"), {}).warnings
    assert 'nothing needs the temp output "r"' in warning.message


def test_a_result_of_an_earlier_run_is_not_taken_for_an_input(project):
    project.run("modules: {a: {command: [basename, name], stdout: name}}")
    assert project.iel("check", "workflow.yaml").returncode == 0
