import shutil

from tests.running import ROOT


def test_the_demo_agrees_with_the_exact_answer_and_draws_it(project):
    # From a copy, since Python would write its caches beside the called files.
    for folder in ("workflows", "modules"):
        shutil.copytree(ROOT / folder, project.folder / folder)
    done = project.iel("run", "workflows/heat.yaml", "--run-dir", project.run_dir)
    assert done.returncode == 0, done.stdout + done.stderr

    status = project.status()
    results = {task["module"]: task["result"] for task in status["tasks"]}
    assert 0 < results["analyse"]["largest_error"] < 2e-3
    assert results["fit"]["params"] == {"guess": 0.3}
    assert sum(task["device"] is not None for task in status["tasks"]) == 3 * 12
    assert status["plans"]
    assert (project.run_dir / "heat.png").read_bytes().startswith(b"\x89PNG")
