"""`iel status` and `iel logs`, on live and finished runs."""

import json
import time

import pytest

from tests.running import finish, wait_for


def test_a_live_run_shows_what_runs_why_the_rest_waits_and_the_output_so_far(project):
    project.write(
        "workflow.yaml",
        """
        modules:
          hold: {shell: "echo so far; touch began; until [ -e go ]; do sleep 0.05; done"}
          take: {call: m.py:take}
          give: {call: m.py:give, depends: [hold]}
        """,
    )
    project.write(
        "m.py", "import iel\ndef take(): return iel.tget('field')\ndef give(): iel.tput('field', 7)"
    )
    began = time.time()
    job = project.start()
    wait_for((project.folder / "began").exists)
    wait_for(lambda: project.tasks()["take"]["waits_for"])
    status = project.status()
    assert status["state"] == "running"
    assert [(task["state"], task["waits_for"]) for task in status["tasks"]] == [
        ("running", None),
        ("running", 'the tuple "field"'),
        ("pending", 'the group "hold"'),
    ]
    assert 'waits for the group "hold"' in project.iel("status", project.run_dir).stdout
    assert project.iel("logs", project.run_dir, "hold").stdout == "so far\n"

    (project.folder / "go").touch()
    assert finish(job).returncode == 0
    status = project.status()
    take = status["tasks"][1]
    assert status["state"] == "done"
    assert began < take["start"] < take["end"] < time.time()
    assert take["ranks"] in ([1], [2])
    promised = {"id": "take", "group": "take", "module": "take", "iteration": 0, "copy": 0, "state": "done"}
    promised |= {"attempts": 1, "device": None, "result": 7, "error": None}
    assert {key: take[key] for key in promised} == promised


def test_each_tasks_log_is_whole_and_its_own(project):
    project.run(
        """
        modules:
          talk: {call: m.py:talk, copies: 300}
          crash: {call: m.py:crash}
          pair: {call: m.py:pair, size: 2}
          program: {shell: "echo out > /dev/stdout; printf 'err \\\\377' >&2", each: {k: [1]}}
        """,
        """
        import ctypes, sys
        import iel

        def talk():
            print("python", iel.task().copy)
            ctypes.CDLL(None).printf(b"c %d", iel.task().copy)

        def crash():
            print("last words", file=sys.stderr)
            raise ValueError("the cause")

        def pair():
            print("rank", iel.comm().rank)
        """,
        exits=1,
    )
    logs = {}
    for entry in json.loads(project.iel("logs", project.run_dir, "--json").stdout)["logs"]:
        logs[entry["task"]] = logs.get(entry["task"], "") + entry["text"]
    assert [logs[f"talk#{copy}"] for copy in range(300)] == [f"python {n}\nc {n}" for n in range(300)]
    assert logs["crash"].startswith("last words\n") and 'raise ValueError("the cause")' in logs["crash"]
    assert logs["pair"] == "rank 0\nrank 1\n"
    assert logs["program[k=1]"] == "out\nerr \ufffd"
    assert len(list((project.run_dir / "logs").iterdir())) <= 3

    assert project.iel("logs", project.run_dir, "talk#1").stdout == "python 1\nc 1\n"
    assert project.iel("logs", project.run_dir, "talk#29*").stdout.count("==> ") == 11
    misspelt = project.iel("logs", project.run_dir, "tlak")
    assert misspelt.returncode == 2 and 'Did you mean "talk"?' in misspelt.stderr


@pytest.mark.parametrize("command", ["status", "logs"])
def test_a_folder_that_holds_no_run_is_bad_input(project, command):
    done = project.iel(command, ".")
    assert done.returncode == 2
    assert "is not a run folder" in done.stderr
