import json
import sys

import pytest

from iel.cli.main import main
from tests.running import finish


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check(text, *words):
        (tmp_path / "w.yaml").write_text(text)
        return main(["check", "w.yaml", *words]), *capsys.readouterr()

    return check


@pytest.mark.parametrize(
    ("modules", "ranks"),
    [
        ("a: {shell: a, copies: 100000000}", 2),
        ("a: {shell: a, size: 4}, b: {shell: a, size: 3}", 5),
        ("a: {shell: a, size: 2, threads: 3}", 7),
        ("a: {shell: a, size: 2, copies: 4, together: true}", 9),
        ("a: {shell: a, size: 2}, b: {shell: a, copies: 3, with: [a]}", 6),
        ("a: {shell: a, each: {x: [1, 2, 3]}}, b: {shell: a, each: {x: [1, 2, 3]}, with: [a]}", 3),
        ("a: {shell: a, each: {x: [1, 2, 3]}}, b: {shell: a, with: [a]}", 5),
        ("a: {shell: a, size: '{{n}}', each: {n: [1, 6, 2]}}", 7),
        ("a: {shell: a, size: '{{n}}'}, s: {search: a, space: {n: [1, 3]}, minimize: t}", 4),
    ],
)
def test_it_says_how_many_ranks_are_needed(check, modules, ranks):
    code, out, _ = check(f"modules: {{{modules}}}", "--json")
    assert (code, json.loads(out)["ranks"]) == (0, ranks)


def test_set_changes_the_answer(check):
    code, out, _ = check("params: {n: 1}\nmodules: {a: {shell: a, size: '{{n}}'}}", "--set", "n=8")
    assert code == 0 and "needs 9 ranks" in out


def test_errors_go_to_stderr_and_with_json_to_stdout_too(check):
    code, out, err = check("modules:\n  a: {shell: a, sise: 2, depends: [b]}", "--json")
    places = [(error["file"], error["line"], error["column"]) for error in json.loads(out)["errors"]]
    assert (code, places) == (2, [("w.yaml", 2, 17), ("w.yaml", 2, 36)])
    assert [line.partition(" ")[0] for line in err.splitlines()] == ["w.yaml:2:17:", "w.yaml:2:36:"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("modules: {a: {}}", "has no kind"),
        ("modules: {a: {shell: a}, b: {shell: a}}\ngroups: {g: {order: [a]}}", '"b" is in no group'),
    ],
)
def test_likely_slips_are_warnings(check, text, warning):
    code, _, err = check(text)
    assert code == 0 and err.startswith("warning: w.yaml:1:") and warning in err


def test_it_starts_no_mpi_and_runs_none_of_the_users_code(project):
    project.write("workflow.yaml", "modules: {a: {call: m.py:main}}")
    project.write("m.py", "open('ran', 'w')\ndef main(): pass")
    code = "import sys; from iel.cli.main import main; print(main(['check']), 'mpi4py.MPI' in sys.modules)"
    assert finish(project.spawn([sys.executable, "-c", code])).stdout.endswith("0 False\n")
    assert not (project.folder / "ran").exists()
