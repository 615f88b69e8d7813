"""The planner's entry point. pymoo and Numba load only when an algorithm needs them."""

import time

from iel.plan.costs import tabulate
from iel.plan.front import choose, pareto
from iel.plan.graph import Front, TaskGraph
from iel.plan.heft import heft
from iel.plan.replay import replay
from iel.workflow.policy import Policy, check_policy


def plan(graph: TaskGraph, policy: Policy, effort: float = 1.0) -> Front:
    """The Pareto front of the graph, and the plan that the policy chooses. Raises `InputError`."""
    check_policy(policy)
    began = time.perf_counter()
    costs = tabulate(graph)
    front = pareto([replay(costs, heft(costs))])
    chosen, unmet = choose(front, policy)
    return Front(time.perf_counter() - began, chosen, front, unmet)


def warm_up() -> None:
    """Imports and compiles what the default algorithm needs."""
