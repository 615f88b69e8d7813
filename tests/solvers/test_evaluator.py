import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iel.plan.costs import Choice, tabulate
from iel.plan.replay import replay
from iel.solvers.arrays import as_arrays, as_choice, as_genome
from iel.solvers.evaluator import evaluate, new_state
from iel.solvers.nsga2 import evolve
from tests.plan.checks import graphs, mixed_graph, verify


def any_choice(costs, dice):
    order = []
    while len(order) < len(costs.order):
        ready = [task for task in costs.order if task not in order and set(costs.parents[task]) <= set(order)]
        order.append(dice.choice(ready))
    return Choice(order, [dice.randrange(len(modes)) for modes in costs.modes])


@settings(max_examples=50)
@given(graphs(max_cores=9), st.randoms(use_true_random=False))
def test_the_compiled_evaluator_agrees_with_the_plans(graph, dice):
    costs = tabulate(graph)
    arrays, choices = as_arrays(costs), [any_choice(costs, dice) for _ in range(3)]
    objectives = evaluate(arrays, new_state(arrays), np.array([as_genome(choice) for choice in choices]))
    for choice, (seconds, joules) in zip(choices, objectives, strict=True):
        plan = replay(costs, choice)
        verify(graph, plan)
        assert seconds == plan.seconds
        assert joules == pytest.approx(plan.joules)


def test_nsga2_alone_improves_a_random_population_and_keeps_it_feasible():
    graph = mixed_graph(20)
    costs, dice = tabulate(graph), random.Random(0)
    arrays = as_arrays(costs)
    state = new_state(arrays)
    first = np.array([as_genome(any_choice(costs, dice)) for _ in range(40)])
    last = evolve(
        first,
        arrays.mode_count,
        lambda genomes: evaluate(arrays, state, genomes),
        40,
        np.random.default_rng(0),
    )
    for genome in last:
        verify(graph, replay(costs, as_choice(genome)))
    assert all(evaluate(arrays, state, last).min(axis=0) < 0.9 * evaluate(arrays, state, first).min(axis=0))
