"""A run or its project is moved, or its disk fills under a task."""

import json

from tests.running import IEL, finish, wait_for

SEARCH = """
modules:
  fit: {call: m.py:fit}
  tune: {search: fit, space: {x: [1, 2]}, maximize: gain}
  use: {call: m.py:use, depends: [tune]}
"""
CODE = """
import errno, os, pathlib
import iel

def fit(x):
    if x == 2 and os.path.exists("full"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with open("ran", "a") as log:
        log.write(str(x))
    (weights := iel.task().dir / "weights").write_text(f"for {x}")
    iel.tput(f"path/{x}", [weights])
    return {"gain": x}

def use():
    assert os.path.exists("go")
    best, weights = iel.tget("tune/best"), iel.tget("path/2")[0]
    folders = best["dir"], iel.results("tune")[0].result["dir"], weights.parent
    return [pathlib.Path(folder, "weights").read_text() for folder in folders]
"""


def test_a_full_disk_fails_no_trial_and_paths_follow_a_project_that_has_moved(project):
    root = project.folder
    project.folder = root / "before"
    project.write("workflow.yaml", SEARCH)
    project.write("m.py", CODE)
    full = project.write("full", "")
    done = project.iel("run", "-n", 2)
    assert done.returncode == 75 and "fit#1 could not write: No space left" in done.stdout
    full.unlink()
    assert project.iel("run", "-n", 2, "--resume").returncode == 1
    project.folder = project.folder.rename(root / "after")
    project.write("go", "")
    done = project.iel("run", "-n", 2, "--resume", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["run_dir"].startswith(str(root / "after"))
    (project.run_dir,) = (project.folder / "runs").iterdir()
    assert project.tasks()["use"]["result"] == ["for 2"] * 3
    assert (project.folder / "ran").read_text() == "12"


def test_a_run_that_is_moved_while_it_goes_on_stops_in_good_order_at_its_new_place(project):
    workflow = """
        modules:
          first: {shell: "touch begun; until [ -e go ]; do sleep .05; done"}
          second: {shell: "echo whole", stdout: "{{task_dir}}/out", depends: [first]}
    """
    project.write("workflow.yaml", workflow)
    job = project.spawn([*IEL, "run", "-n", 2, "--run-dir", "run"])
    wait_for((project.folder / "begun").exists)
    project.run_dir = project.run_dir.rename(project.folder / "moved")
    project.write("go", "")
    done = finish(job)
    assert done.returncode == 75 and f"moved to {project.run_dir}" in done.stdout, done.stdout + done.stderr
    assert not (project.folder / "run").exists()
    assert "1 finished task reused" in project.run(None, None, "--resume").stderr
    assert [path.read_text() for path in project.run_dir.glob("tasks/*/*/out")] == ["whole\n"]
