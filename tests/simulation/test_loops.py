"""`until` in set scenes, each under many message orders and numbers of workers."""

from collections import Counter
from random import Random

import pytest

from iel.operations.status import Run
from tests.simulation.programs import RETRIES
from tests.simulation.world import Job

SEEDS = range(8)


def relax(name, need, rows=(0,), tag="calm", **keys):
    args = {"program": "relax", "salt": 0, "name": name, "tag": tag, "need": need}
    return {"args": args, "retries": RETRIES, "each": {"row": list(rows)}, **keys}


def idle(**keys):
    return {"args": {"program": "idle", "salt": 0}, **keys}


class Launches:
    """Runs a workflow in one folder, again and again."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, Random(seed)

    def run(self, modules, fewest=1):
        """The exit code, and how many tasks of each instance began."""
        job = Job(modules, fewest + self.random.randrange(3), self.folder, self.random)
        return job.play(), Counter(name.partition("@")[0] for name in job.started)

    def summary(self):
        run = Run(self.folder, history=False)
        run.update()
        return run.summary()

    def failures(self):
        return self.summary().failures


@pytest.fixture(params=SEEDS)
def launches(request, tmp_path):
    return Launches(tmp_path, request.param)


def test_only_what_has_run_out_goes_on_when_iterations_are_raised(launches):
    modules = {
        "a": relax("a", 1, (0, 2, 5), until="calm", iterations=3),
        "next": idle(depends=["a"], each={"row": [0, 2, 5]}),
        "tidy": idle(after=["next"]),
    }
    ran = {"a[row=0]": 1, "a[row=2]": 3, "a[row=5]": 3, "next[row=0]": 1, "next[row=2]": 1, "tidy": 1}
    assert launches.run(modules) == (1, ran)
    for _ in range(2):
        assert launches.run(modules) == (1, {})
        assert list(launches.failures()) == ["a[row=5]"]
    modules["a"]["iterations"] = 5
    assert launches.run(modules) == (1, {"a[row=5]": 2, "tidy": 1})
    modules["a"]["iterations"] = 9
    assert launches.run(modules) == (0, {"a[row=5]": 1, "next[row=5]": 1, "tidy": 1})
    assert launches.run(modules) == (0, {})


@pytest.mark.parametrize("partner", [2, 3], ids=["lockstep", "free"])
def test_coupled_groups_fail_as_one_and_are_excused_without_running_again(launches, partner):
    modules = {
        "b": relax("b", 0, tag=None, iterations=partner),
        "a": relax("a", 9, until="calm", iterations=2, **{"with": ["b"]}),
        "next": idle(depends=["b"]),
        "tidy": idle(after=["b"]),
    }
    assert launches.run(modules, 2) == (1, {"a[row=0]": 2, "b[row=0]": partner, "tidy": 1})
    assert launches.run(modules, 2) == (1, {})
    modules["a"]["must_converge"] = False
    assert launches.run(modules, 2) == (0, {"next": 1})


def test_a_loop_that_converged_stays_so_when_another_row_goes(launches):
    modules = {"a": relax("a", 2, (0, 1), tag="./calm", until="./calm", iterations=9)}
    assert launches.run(modules)[0] == 0
    assert launches.run(modules) == (0, {})
    modules["a"]["each"] = {"row": [1]}
    assert launches.run(modules) == (0, {})


def test_a_partner_without_a_limit_does_not_outlive_a_loop_that_ran_out(launches):
    modules = {
        "a": relax("a", 9, until="calm", iterations=2, **{"with": ["b"]}),
        "b": relax("b", 0, tag=None, until="calm"),
    }
    assert launches.run(modules, 2)[0] == 1
    assert list(launches.failures()) == ["a[row=0]"]


@pytest.mark.parametrize("iterations", [9, 1], ids=["lockstep", "free"])
def test_a_partner_without_until_stops_only_its_own_watcher(launches, iterations):
    modules = {
        "a": relax("a", 0, (0, 50), tag=None, until="calm", iterations=9, **{"with": ["judge"]}),
        "judge": relax("judge", 1, (0, 50), iterations=iterations),
    }
    code, ran = launches.run(modules, 2)
    assert (code, ran["a[row=50]"], list(launches.failures())) == (1, 9, ["a[row=50]"])


def test_a_task_that_does_not_watch_stops_every_watcher(launches):
    modules = {
        "monitor": relax("monitor", 1),
        "a": relax("a", 50, until="calm", iterations=9, depends=["monitor"]),
        "b": relax("b", 50, until="calm", depends=["monitor"]),
    }
    assert launches.run(modules) == (0, {"monitor[row=0]": 1, "a[row=0]": 1, "b[row=0]": 1})


@pytest.mark.parametrize("limit", [None, 1])
def test_under_any_the_first_to_converge_stops_all_whichever_runs_first(launches, limit):
    modules = {"a": relax("a", 2, (50, 60, 0), until={"any": "calm"}, iterations=3, max_active=limit)}
    assert launches.run(modules)[0] == 0
    assert launches.run(modules) == (0, {})


def test_under_any_a_loop_fails_once_no_other_watcher_can_go_on(launches):
    modules = {
        "a": relax("a", 9, (0, 1), until={"any": "calm"}, iterations=2),
        "b": relax("b", 9, until={"any": "calm"}, iterations=2, depends=["a"]),
    }
    assert launches.run(modules) == (1, {"a[row=0]": 2, "a[row=1]": 2})
    assert sorted(launches.failures()) == ["a[row=0]", "a[row=1]"]


def test_a_loop_without_a_limit_names_a_tuple_that_may_have_been_meant_for_it(tmp_path):
    launches = Launches(tmp_path, 0)
    modules = {
        "a": relax("a", 1, until="calm"),
        "b": relax("b", 101, until="calm", depends=["a"]),
    }
    assert launches.run(modules) == (0, {"a[row=0]": 1, "b[row=0]": 101})
    (note,) = launches.summary().notes
    assert note.startswith("b[row=0] has run 100 iterations") and "until: {any: calm}" in note
