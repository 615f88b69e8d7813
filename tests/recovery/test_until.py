"""What a user sees of a loop that runs out, and whose tuples stop a loop. tests/simulation has the rest."""

import re

from tests.recovery.steps import edit, ran
from tests.recovery.test_released_runs import resume, unpack

CODE = """
    import iel

    def step(need, tag="calm"):
        with open("ran", "a") as file:
            print(iel.task().id, file=file)
        if iel.task().iteration + 1 >= need:
            iel.tput(tag, True)

    def delegate(need):
        iel.submit("check", need=1 if iel.task().iteration + 1 >= need else 2).result()
"""


def test_a_loop_that_runs_out_fails_with_the_remedy_and_goes_on_from_there(project):
    workflow = """
        modules:
          relax: {call: m.py:step, args: {need: "{{n}}"}, each: {n: [1, 3]}, iterations: 2, until: calm}
          typo: {call: m.py:step, args: {need: 1, tag: setled}, iterations: 1, until: ./settled}
          next: {call: m.py:step, args: {need: 9}, depends: [relax, typo]}
    """
    done = project.run(workflow, CODE, ranks=1, exits=1)
    assert ran(project) == ["relax[n=1]@0", "relax[n=3]@0", "relax[n=3]@1", "typo"]
    assert project.iel("report", project.run_dir, "-o", "report.html").returncode == 0
    report = (project.folder / "report.html").read_text()
    for text in (done.stdout, project.iel("status", project.run_dir).stdout, report):
        for words in ("did not converge in 2 iterations", "must_converge: false", "{any: calm}", "setled"):
            assert words in text
    assert re.search(r"<title>relax[^<]*failed", report)
    status = project.status()
    assert (status["state"], sorted(status["failures"])) == ("failed", ["relax[n=3]", "typo"])

    edit(project, "workflow.yaml", "iterations: 2", "iterations: 5")
    edit(project, "workflow.yaml", "iterations: 1", "iterations: 1, must_converge: false")
    project.run(None, None, "--resume")
    assert ran(project) == ["next", "relax[n=3]@2"]


def test_what_a_watcher_submits_speaks_for_it_alone_even_after_a_resume(project):
    workflow = """
        modules:
          check: {call: m.py:step}
          relax: {call: m.py:delegate, args: {need: "{{n}}"}}
          stop: {shell: echo now | iel tput halt}
          halted: {call: m.py:step, args: {need: 99}}
        groups:
          relax: {each: {n: [1, 4]}, iterations: 2, until: calm}
          stop: {}
          halted: {each: {k: [1, 2]}, until: halt, depends: [stop]}
    """
    project.run(workflow, CODE, exits=1)
    edit(project, "workflow.yaml", "iterations: 2", "iterations: 9")
    project.run(None, None, "--resume")
    assert [name for name in project.tasks() if "@" in name] == [
        "relax[n=1]@0",
        *(f"relax[n=4]@{iteration}" for iteration in range(4)),
        "halted[k=1]@0",
        "halted[k=2]@0",
    ]


def test_a_loop_that_the_first_release_let_pass_must_converge_once_it_goes_on(project):
    unpack(project, "run_v1_ran_out")
    assert resume(project) == ["last"]
    edit(project, "workflow.yaml", "iterations: 2", "iterations: 3")
    assert "did not converge in 3 iterations" in project.run(None, None, "--resume", ranks=1, exits=1).stdout
    assert project.status()["reused"] == 2
