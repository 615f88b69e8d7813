from hypothesis import given, settings
from hypothesis import strategies as st

from iel.plan.costs import tabulate
from iel.plan.graph import Device, Edge, Task, TaskGraph
from iel.plan.heft import heft
from iel.plan.replay import replay
from iel.solvers.light import light_search

COSTS = st.fixed_dictionaries({"cpu": st.integers(1, 20).map(float), "gpu": st.integers(1, 20).map(float)})


@settings(max_examples=20)
@given(st.lists(st.tuples(COSTS, COSTS), min_size=1, max_size=12))
def test_the_front_keeps_the_edges_and_runs_from_hefts_time_to_the_least_energy(prices):
    tasks = tuple(Task(str(number), *price) for number, price in enumerate(prices))
    edges = tuple(Edge(str(number // 2), str(number)) for number in range(1, len(tasks)))
    costs = tabulate(TaskGraph((Device("cpu"), Device("gpu")), tasks, edges))
    front = light_search(costs, seed=0)
    assert front[0].seconds <= replay(costs, heft(costs)).seconds
    assert front[-1].joules == sum(min(mode.joules for mode in modes) for modes in costs.modes)
    for plan in front:
        slots = {slot.id: slot for slot in plan.tasks}
        assert all(slots[edge.source].end <= slots[edge.target].start for edge in edges)
