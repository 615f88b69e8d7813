"""Random workflows, message orders, failures, kills and edits, against an undisturbed run.

`IEL_SCHEDULES=10000 pytest tests/simulation` explores more than the default.
"""

import os
import pickle
from collections import Counter
from copy import deepcopy
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iel.journal import vault
from iel.journal.reader import Reader
from iel.journal.records import Ended, Reopened
from iel.operations.status import Run
from iel.tuples.space import Space
from tests.simulation.programs import iterations_due, readers, workflows
from tests.simulation.world import Job

SCHEDULES = int(os.environ.get("IEL_SCHEDULES", 160))
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None

endings = st.tuples(st.integers(0, 150), st.sampled_from(["kill", "kill", "halt"]))
scenarios = st.tuples(workflows(), st.lists(endings, max_size=4), st.integers(0, 6), st.integers(0, 2**32))


def tasks_of(folder):
    run = Run(folder, history=True)
    run.update()
    tasks = list(run.tasks())
    counted = Counter({state: number for state, number in run.summary().counts.items() if number})
    assert counted == Counter(task.state for task in tasks)
    return {task.id: task for task in tasks}


def outcome(job):
    results = {name: (task.state, bytes(task.result)) for name, task in tasks_of(job.folder).items()}
    return results, Counter((tag, repr(pickle.loads(value))) for tag, value in job.left_in_space().elements())


def edit(modules, random):
    modules = deepcopy(modules)
    name = random.choice(sorted(modules))
    if "each" in modules[name] and 2 not in modules[name]["each"]["row"] and random.random() < 0.5:
        rows = [2, *modules[name]["each"]["row"]]
        for other in (other for other in modules if other[0] == name[0] and "each" in modules[other]):
            modules[other]["each"] = {"row": rows}
    elif "must_converge" in modules[name] and random.random() < 0.4:
        modules[name]["must_converge"] = not modules[name]["must_converge"]
    elif "must_converge" in modules[name] and random.random() < 0.7:
        iterations = random.randint(1, 5)
        for other, module in modules.items():
            if other == name or name in module.get("with", ()):
                module["iterations"] = iterations
    else:
        modules[name]["args"]["salt"] += 1
    return modules


def simulate(scenario, edits=False):
    (modules, workers), interruptions, failures, seed = scenario
    random = Random(seed)
    with TemporaryDirectory(dir=IN_MEMORY) as scratch:
        folder, plain = Path(scratch, "disturbed"), Path(scratch, "plain")
        folder.mkdir()
        plain.mkdir()
        finished = set()
        for interruption in [*interruptions, ()]:
            job = Job(modules, workers + random.randrange(3), folder, random, failures)
            code = job.play(*interruption)
            due, runs_out = iterations_due(modules)
            assert code in (int(runs_out), 75, None) if interruption else code == runs_out
            assert not job.started & finished, "a finished task ran again"
            # A coupled task has finished only with its round, of which the status says nothing.
            coupled = {group.name for group in job.workflow.groups if group.coupled}
            tasks = tasks_of(folder).values()
            finished = {task.id for task in tasks if task.state == "done" and task.group not in coupled}
            if edits and interruption:
                modules, finished = edit(modules, random), set()

        ends = Counter()
        for record in Reader(folder).read():
            ends.update([record.task] if isinstance(record, Ended) else [])
            ends.subtract([task for task, _ in record.tasks] if isinstance(record, Reopened) else [])
        assert set(ends.values()) == {1}, "a task did not finish exactly once"
        done = Counter((task.module, task.params.get("row")) for task in tasks if task.state == "done")
        assert {place: done[place] for place in due} == due, "a loop stopped after the wrong iteration"
        undisturbed = Job(modules, workers, plain, random)
        assert undisturbed.play() == runs_out
        assert outcome(job) == outcome(undisturbed)


@settings(max_examples=SCHEDULES)
@given(scenarios)
def test_a_disturbed_run_gives_the_results_of_an_undisturbed_one(scenario):
    assert simulate(scenario) is None


@settings(max_examples=SCHEDULES // 2)
@given(scenarios)
def test_a_run_that_is_edited_between_launches_gives_the_results_of_its_last_form(scenario):
    assert simulate(scenario, edits=True) is None


@settings(max_examples=SCHEDULES // 2)
@given(scenarios)
def test_tuples_that_are_no_longer_on_disk_are_made_again(scenario):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vault, "SEGMENT_BYTES", 1)
        patch.setattr(vault, "SPENT_BYTES", 0)
        patch.setattr("iel.ranks.executive.loop.SURVEY_SECONDS", 0.0)
        patch.setattr("iel.ranks.executive.loop.TICK_SECONDS", 0.0)
        patch.setattr("iel.ranks.executive.stalls.SURVEYS_BEFORE_WARNING", -1)
        assert simulate(scenario, edits=True) is None


@pytest.mark.parametrize(
    ("method", "bug"),
    [
        ("_publish", lambda space, account: []),  # A commit no longer pins what its putters had taken.
        ("_replay", lambda space, account, waiter: False),  # A retry no longer sees what it had taken.
    ],
)
def test_the_simulation_catches_a_planted_bug(monkeypatch, method, bug):
    monkeypatch.setattr(Space, method, bug)
    # A putter, a reader and a taker that overlap, with one kill: a small case in which either bug does harm.
    modules = readers(lambda strategy: False, "q", overlap=True)
    with pytest.raises(AssertionError):
        for seed in range(500):
            simulate(((modules, 3), [(31 + seed % 4, "kill")], 2 * (method == "_replay"), seed))
