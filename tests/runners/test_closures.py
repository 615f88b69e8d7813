"""A driver's resume knows its functions by the values that they hold."""

import threading
from functools import cache, partial

import numpy as np
import pytest

from iel.runners.closures import held_digest

SCALE = 1


def scaled(x):
    return SCALE * x


class Model:
    def __init__(self, k):
        self.k, self.lock = k, threading.Lock()

    def __call__(self):
        return self.k

    def fit(self):
        return self.k


def recursive(k):
    def again():
        return k and again()

    return again


HOLDERS = [
    lambda k: partial(scaled, k),
    lambda k: partial(scaled, x=k),
    lambda k: lambda: scaled(k),
    lambda k: lambda k=k: k,
    lambda k: cache(lambda: k),
    lambda k: partial(scaled, np.array([k])),
    lambda k: Model(k).fit,
    Model,
    recursive,
]


@pytest.mark.parametrize("hold", HOLDERS)
def test_a_value_and_its_type_count_however_they_are_held(hold):
    assert held_digest(hold(1)) == held_digest(hold(1))
    assert len({held_digest(hold(k)) for k in (1, 2, 1.0, "1")}) == 4


def test_a_global_of_a_function_that_is_named_counts(monkeypatch):
    before = held_digest(HOLDERS[2](1))
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert held_digest(HOLDERS[2](1)) != before
