import numpy as np
import pytest
from hypothesis import given, settings

from iel.plan.costs import tabulate
from iel.plan.graph import Device, Edge, Task, TaskGraph
from iel.solvers.arrays import as_arrays
from iel.solvers.layered import estimate, layers_of
from iel.solvers.planning import plan
from iel.workflow.policy import Combine, Policy
from tests.plan.checks import graphs, verify_front

DEVICES = (Device("x"), Device("y"))


@pytest.mark.parametrize(
    ("combine", "apart"),
    [
        (Combine("max", "sum"), [3 + 4, 20 + 30 + 40]),
        (Combine("sum", "max"), [2 + 3 + 4, 30 + 40]),
        (Combine("min", "min"), [2 + 4, 20 + 40]),
    ],
)
def test_devices_combine_within_a_layer_and_layers_add_up(combine, apart):
    tasks = (Task("a", 2.0, 10.0), Task("b", 3.0, 10.0), Task("c", 4.0, 10.0))
    costs = tabulate(TaskGraph(DEVICES, tasks, (Edge("a", "c", 99.0), Edge("b", "c", 99.0))))
    population = np.array([[[0, 1, 2], [0, 1, 0]], [[0, 1, 2], [1, 1, 1]]], np.uint32)
    assert estimate(as_arrays(costs), layers_of(costs), combine, population).tolist() == [apart, [9, 90]]


def test_the_aggregation_changes_the_plan():
    graph = TaskGraph(DEVICES, tuple(Task(name, {"x": 2.0, "y": 3.0}) for name in "ab"))
    by_time = {
        name: plan(graph, Policy(evaluator="layered", combine=Combine(time=name))).front[0].seconds
        for name in ("max", "sum")
    }
    assert by_time == {"max": 3, "sum": 4}


@settings(max_examples=15)
@given(graphs())
def test_its_plans_are_real_schedules(graph):
    verify_front(graph, plan(graph, Policy(evaluator="layered"), effort=0.02))
