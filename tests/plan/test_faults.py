import math

import pytest

from iel.plan.costs import tabulate
from iel.plan.faults import MAX_FAULTS, MAX_TASKS, find_faults
from iel.plan.graph import Device, Edge, Task, TaskGraph
from iel.workflow.errors import InputError

GPU, A, B = Device("gpu", 2), Task("a", 1.0), Task("b", 1.0)


@pytest.mark.parametrize(
    ("devices", "tasks", "edges", "place", "words"),
    [
        ([], [A], [], ("devices",), "has no devices"),
        ([GPU, GPU], [A], [], ("devices", 1, "name"), "listed twice"),
        ([Device("gpu", 0)], [A], [], ("devices", 0, "cores"), "has cores 0"),
        ([Device("gpu", idle_watts=-1)], [A], [], ("devices", 0, "idle_watts"), "idle_watts -1"),
        ([GPU], [A, A], [], ("tasks", 1, "id"), "listed twice"),
        ([GPU], [Task("a", {})], [], ("tasks", 0, "seconds"), 'no device can run task "a"'),
        ([GPU], [Task("a", 1.0, min_cores=3)], [], ("tasks", 0, "min_cores"), "needs 3 cores"),
        ([GPU], [Task("a", {"gpus": 1.0})], [], ("tasks", 0, "seconds", "gpus"), 'Did you mean "gpu"?'),
        ([GPU], [Task("a", {"gpu": math.nan})], [], ("tasks", 0, "seconds", "gpu"), "seconds NaN"),
        ([GPU], [Task("a", 1.0, math.inf)], [], ("tasks", 0, "watts"), "watts inf"),
        ([GPU], [Task("a", 1e300)], [], ("tasks", 0, "seconds"), "from 0 to 1e+15"),
        ([GPU], [A, B], [Edge("a", "b", -2.0)], ("edges", 0, "seconds"), "seconds -2"),
        ([GPU], [A], [Edge("a", "A")], ("edges", 0, "to"), 'Did you mean "a"?'),
        ([GPU], [A], [Edge("a", "a")], ("edges", 0), "cycle: a -> a."),
        ([GPU], [A] * (MAX_TASKS + 1), [], ("tasks",), "the limit is 100,000"),
    ],
)
def test_a_fault_is_named_with_its_place(devices, tasks, edges, place, words):
    [fault] = find_faults(TaskGraph(tuple(devices), tuple(tasks), tuple(edges)))
    assert fault.place == place
    assert words in fault.message


def test_a_long_cycle_is_found_and_shortened():
    tasks = tuple(Task(str(number), 1.0) for number in range(5000))
    edges = tuple(Edge(str(number), str((number + 1) % 5000)) for number in range(5000))
    with pytest.raises(InputError, match=r"cycle: (\d+) -> .* \.\.\. .* -> \1\. Remove") as caught:
        tabulate(TaskGraph((GPU,), tasks, edges))
    assert len(str(caught.value)) < 200


def test_only_the_first_faults_are_listed():
    tasks = tuple(Task(str(number), math.nan) for number in range(500))
    assert len(find_faults(TaskGraph((GPU,), tasks))) == MAX_FAULTS


def test_too_many_choices_are_refused():
    devices = tuple(Device(str(number)) for number in range(1000))
    tasks = tuple(Task(str(number), 1.0) for number in range(5000))
    with pytest.raises(InputError, match="limit of 4,000,000 choices"):
        tabulate(TaskGraph(devices, tasks))
