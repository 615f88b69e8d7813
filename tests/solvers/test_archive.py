import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from iel.solvers.archive import kept_genomes, new_archive, offer
from iel.workflow.policy import Policy


def kept(points, capacity, policy):
    """Each genome holds its own point, to show that they stay together."""
    archive = new_archive(1, capacity, policy)
    for seconds, joules in points:
        offer(archive, np.array([[seconds], [joules]], np.uint32), float(seconds), float(joules))
    return [tuple(genome.ravel().tolist()) for genome in kept_genomes(archive)]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1))
def test_with_room_it_holds_the_pareto_front(points):
    front = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}
    assert kept(points, 20, Policy()) == sorted(front)


@settings(max_examples=20)
@given(st.permutations([(seconds, 100 - seconds) for seconds in range(1, 100)]))
def test_when_full_it_keeps_the_ends_and_the_best_within_each_limit(points):
    front = kept(points, 6, Policy(deadline=37.5, max_energy=20))
    assert len(front) == 6
    assert {(1, 99), (37, 63), (80, 20), (99, 1)} <= set(front)
