from hypothesis import given, settings
from hypothesis import strategies as st

from iel.plan.costs import tabulate
from iel.plan.graph import Device, Edge, Slot, Task, TaskGraph
from iel.plan.heft import Timeline, heft
from iel.plan.replay import replay
from tests.plan.checks import graphs, verify


def planned(devices, tasks, edges=()):
    costs = tabulate(TaskGraph(tuple(devices), tuple(tasks), tuple(edges)))
    return replay(costs, heft(costs))


@settings(max_examples=50)
@given(graphs())
def test_every_plan_is_feasible(graph):
    verify(graph, planned(graph.devices, graph.tasks, graph.edges))


def test_a_short_task_goes_into_a_hole():
    tasks = [Task("a", {"x": 4.0}), Task("b", {"y": 5.0}), Task("short", {"y": 3.0})]
    plan = planned([Device("x"), Device("y")], tasks, [Edge("a", "b", 1.0)])
    assert set(plan.tasks) == {Slot("a", "x", 1, 0, 4), Slot("short", "y", 1, 0, 3), Slot("b", "y", 1, 5, 10)}


def test_wide_tasks_share_a_pool_and_the_pool_idles_only_when_empty():
    wide = [Task(name, 40.0, 2.0, max_cores=4, min_cores=4) for name in "abc"]
    plan = planned([Device("pool", 9, idle_watts=7.0)], [*wide, Task("late", 1.0, release=25.0)])
    assert [slot.start for slot in plan.tasks] == [0, 0, 10, 25]
    assert (plan.seconds, plan.joules) == (26, 3 * 80 + 5 * 7)


def test_a_busy_device_is_waited_for_only_if_that_is_quicker():
    devices = [Device("fast", busy_until=5.0, idle_watts=100.0), Device("slow")]
    assert planned(devices, [Task("a", {"fast": 1.0, "slow": 9.0})]).tasks == (Slot("a", "fast", 1, 5, 6),)
    plan = planned(devices, [Task("a", {"fast": 1.0, "slow": 3.0})])
    assert (plan.tasks[0].device, plan.seconds, plan.joules) == ("slow", 3, 0)


def test_a_task_that_can_use_thousands_of_cores_gets_them_all():
    plan = planned([Device("pool", 5000)], [Task("a", 10_000.0, max_cores=8000)])
    assert plan.tasks == (Slot("a", "pool", 5000, 0, 2),)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 3), st.integers(1, 6)), max_size=40))
def test_a_timeline_finds_the_first_hole(requests):
    timeline, used = Timeline(Device("d", 3)), [0] * 400
    for ready, cores, seconds in requests:
        first = next(t for t in range(ready, 400) if max(used[t : t + seconds]) + cores <= 3)
        assert timeline.earliest(ready, cores, seconds) == first
        timeline.book(first, first + seconds, cores)
        used[first : first + seconds] = [held + cores for held in used[first : first + seconds]]
