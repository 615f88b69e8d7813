import math

import msgspec
import pytest

from iel.workflow.errors import InputError
from iel.workflow.policy import Combine, Policy, check_policy


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (Policy(algorithm="nsga"), 'Did you mean "nsga2"'),
        (Policy(minimize="joules"), "time, energy, balanced"),
        (Policy(deadline=math.nan), "finite number of seconds"),
        (Policy(max_energy=-1), "max_energy is -1"),
        (Policy(seed=-1), "seed is -1"),
        (Policy(combine=Combine(time="sum")), 'Choose "layered"'),
        (Policy(evaluator="layered", algorithm="heft"), 'only the algorithm "nsga2"'),
        (Policy(evaluator="layered", combine=Combine(energy="mean")), "combine.energy"),
    ],
)
def test_a_policy_that_cannot_be_followed_is_refused(policy, words):
    with pytest.raises(InputError, match=words):
        check_policy(policy)


def test_a_policy_converts_from_plain_keys():
    policy = msgspec.convert({"evaluator": "layered", "combine": {"energy": "max"}}, Policy)
    check_policy(policy)
    assert policy.combine == Combine("max", "max")
