"""No command destroys a file that the user wrote or edited, or publishes a private one."""

import json
import os

import pytest

from iel.cli.main import main
from iel.journal.replaced import put_aside
from iel.workflow.privacy import withheld

GRAPH = {"devices": [{"name": "cpu"}], "tasks": [{"id": "a", "seconds": 1}]}
DAX = '<adag name="t"><job id="A" name="a" runtime="0.1"/></adag>'


@pytest.fixture(autouse=True)
def open_umask(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    before = os.umask(0o022)
    yield
    os.umask(before)


def readable_by_others(folder, text):
    """The files with that text which another user who has come as far as the folder can read."""
    return [
        path.name
        for path in folder.rglob("*")
        if path.is_file() and path.stat().st_mode & 0o044 and text.encode() in path.read_bytes()
        if all(above.stat().st_mode & 0o011 for above in path.parents if above.is_relative_to(folder))
    ]


@pytest.mark.parametrize(
    "words",
    [
        "plan a.graph.json --algorithm heft --save out.json",
        "plan a.graph.json --algorithm heft --plot out.svg",
        "import trace.xml -o out.yaml",
    ],
)
def test_a_command_replaces_its_own_file_until_that_is_edited(project, capsys, words):
    words = words.split()
    for seconds in (1, 2):
        project.write("a.graph.json", json.dumps(GRAPH).replace("1", str(seconds))).chmod(0o600)
        project.write("trace.xml", DAX.replace("0.1", str(seconds))).chmod(0o600)
        assert main(words) == 0
    target = project.folder / words[-1]
    assert not target.stat().st_mode & 0o077
    target.write_bytes(edited := target.read_bytes() + b"\n")
    assert main(words) == 2
    assert "edited" in capsys.readouterr().err and target.read_bytes() == edited


def test_edits_of_a_batch_script_outlive_a_second_submission(project, capsys):
    project.write("workflow.yaml", "modules: {a: {shell: 'true'}}")
    words = ["submit", "--write-only", "--system", "slurm", "--run-dir", "job", "--resume"]
    script = project.folder / "job" / "job.sh"
    assert main(words) == main([*words, "-t", "2h"]) == 0
    script.write_text(script.read_text().replace("02:00:00", "07:00:00"))
    assert main(words) == 0
    assert "07:00:00" in (script.parent / "replaced/files/job.sh").read_text()
    script.write_text(script.read_text().replace("exec ", "module load gromacs\nexec "))
    assert main(words) == 2
    assert "sbatch job.sh" in capsys.readouterr().err and "gromacs" in script.read_text()


def test_a_run_in_the_users_folder_keeps_the_files_there_and_a_private_table_private(project):
    project.write("rows.csv", "token\nhunter2\n").chmod(0o600)
    for name in ("run/aim.csv", "run/report.html", "run/stop", "scores.json"):
        project.write(name, "by hand")
    project.run(
        """
        modules:
          use: {each: rows.csv, shell: "echo {{token}} | tee copy", cwd: "{{task_dir}}"}
          fit: {shell: "echo {{x}} > scores.json"}
          aim: {search: fit, space: {x: [5]}, minimize: loss, scores: scores.json}
        """,
        ranks=2,
    )
    assert main(["report", "run"]) == 0
    assert readable_by_others(project.run_dir, "hunter2") == []
    assert project.run_dir.stat().st_mode & 0o005, "the folder is the user's"
    for name in ("aim.csv", "report.html", "stop", "scores.json"):
        assert (project.run_dir / "replaced/files" / name).read_text() == "by hand"


def test_a_name_that_is_put_aside_again_and_again_loses_no_version(project):
    project.run_dir.mkdir()
    places = [put_aside(project.write("a", str(n)), project.run_dir, project.folder) for n in range(7)]
    assert [place.read_text() for place in places] == list("0123456")
    assert places[-1] == project.run_dir / "replaced/files-7/a"


def test_a_file_is_as_private_as_its_group_and_the_folders_that_guard_it(project):
    source, group = project.write("vault/data", ""), os.getgid()
    assert withheld([source], project.run_dir, group) == 0
    source.chmod(0o640)
    assert [withheld([source], project.run_dir, gid) for gid in (group, group + 1)] == [0o007, 0o077]
    source.chmod(0o644)
    source.parent.chmod(0o700)
    assert withheld([source], project.run_dir, group) == 0o077
    assert withheld([source], source.with_name("copy"), group) == 0
