"""Clocks that are set during a run, that differ between hosts, or that left nonsense in a journal."""

import json
import math
import os
import signal
import socket
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iel.journal import holder
from iel.schedule.durations import Measured
from iel.transport.launchers import mpiexec_words
from iel.workflow.errors import InputError
from tests.recovery.steps import open_gate, ran, start_held, wait_until_held
from tests.running import AS_ROOT, IEL, finish, wait_for

# Runs `iel` with a wall clock that is off by the seconds in a file, and by a day more on each rank.
SHIFTED = """
import os, sys, time
true = time.time
time.time = lambda: true() + float(open("shift").read()) + 86400 * int(os.environ.get("PMI_RANK", 0))
from iel.cli.main import main
sys.exit(main())
"""


def shift(project, seconds):
    project.write("next", str(seconds)).replace(project.folder / "shift")


def test_a_run_keeps_one_steady_time_whatever_its_clocks_do(project):
    project.write("shifted.py", SHIFTED)
    project.write("workflow.yaml", "modules: {wait: {call: marks.py:hold, copies: 6}}")
    shift(project, -5000)
    words = [*mpiexec_words(3), IEL[0], "shifted.py", "run", "--run-dir", "run"]
    job = project.spawn(words, AS_ROOT)
    wait_until_held(project, job, 2)
    shift(project, -9000)
    live = project.status()
    assert live["state"] == "running" and 0 < live["seconds"] < 100
    assert project.iel("run", "-n", "1", "--run-dir", "run", "--resume").returncode == 2
    open_gate(project)
    assert finish(job).returncode == 0
    status = project.status()
    end = status["start"] + status["seconds"]
    assert status["seconds"] < 100
    assert all(status["start"] < task["start"] < task["end"] <= end for task in status["tasks"])


def test_a_journal_whose_times_run_backwards_opens_and_resumes(project):
    workflow = """
        modules:
          quick: {call: m.py:quick, copies: 300}
          one: {shell: echo one >> ran}
          either: {variants: [one], copies: 2}
          last: {shell: test -e open, depends: [quick, either]}
        """
    project.run(workflow, "def quick(): pass", exits=1)
    ran(project)
    journal = project.run_dir / "journal.jsonl"
    # A sign in place of a digit keeps each line's length, which the lines that sum up others rely on.
    first, rest = journal.read_text().split("\n", 1)
    for key in ("end", "time"):
        rest = rest.replace(f'"{key}":1', f'"{key}":-')
    journal.write_text(f"{first}\n{rest}")
    for code in (1, 0):
        status = project.status()
        assert min(status["seconds"], status["busy"], status["joules"]) >= 0
        assert all(module["seconds"] >= 0 for module in status["modules"].values())
        assert project.iel("report", "run", "-o", f"{code}.html").returncode == 0
        project.run(None, None, "--resume", exits=code)
        open_gate(project)
    assert not ran(project)


@settings(derandomize=True)
@given(st.lists(st.floats(max_value=1e300) | st.sampled_from([math.nan, math.inf]), min_size=1, max_size=40))
def test_no_duration_gives_the_scheduler_an_impossible_average(seconds):
    measured = Measured()
    measured.add_several("m", seconds)
    assert all(0 <= each < math.inf for each in (measured.by_module["m"], measured.shortest["m"]))


@pytest.mark.parametrize("skew", [-3600, 3600])
@pytest.mark.parametrize("host", ["node17", socket.gethostname()], ids=["far", "near"])
def test_a_holder_in_the_first_format_lives_for_as_long_as_it_beats(project, monkeypatch, host, skew):
    for name, seconds in {"DYING_SECONDS": 0, "TAKEOVER_SECONDS": 0.5}.items():
        monkeypatch.setattr(holder, name, seconds)
    path = project.write("run/holders/1.json", json.dumps({"host": host, "pid": os.getpid(), "since": 0}))
    died = threading.Event()

    def beat():
        os.utime(path, (time.time() + skew,) * 2)
        while not died.wait(0.02):
            os.utime(path, (time.time() + skew,) * 2)

    beating = threading.Thread(target=beat)
    beating.start()
    try:
        assert holder.live_holder(project.run_dir).host == host
        with pytest.raises(InputError, match="is in use"):
            holder.Hold(project.run_dir)
    finally:
        died.set()
        beating.join()
    holder.Hold(project.run_dir).release()


def test_a_holder_that_was_taken_for_dead_writes_nothing_more(project):
    workflow = "modules: {wait: {call: marks.py:hold}, next: {shell: echo next >> ran, depends: [wait]}}"
    job = start_held(project, workflow, "", ranks=2)
    leader = wait_for(lambda: holder.live_holder(project.run_dir)).pid
    os.kill(leader, signal.SIGSTOP)
    project.write("run/holders/2.json", '{"host": "node17", "pid": 1, "since": 0}')
    open_gate(project)
    time.sleep(2 * holder.BEAT_SECONDS)
    journal = (project.run_dir / "journal.jsonl").read_bytes()
    os.kill(leader, signal.SIGCONT)
    done = finish(job)
    assert done.returncode == 75 and "has taken over" in done.stderr
    assert (project.run_dir / "journal.jsonl").read_bytes() == journal and not ran(project)
