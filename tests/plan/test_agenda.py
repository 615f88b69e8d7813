import pytest

from iel.plan.agenda import Agenda, Option
from iel.workflow.tasks import Key

FAST, FRUGAL = Option("gpu", "gpu", 1.0, 300.0, 1.0), Option("cpu", "cpu", 2.5, 20.0, 2.5)
KEYS = [Key(0, 0, 0, 0, copy) for copy in range(10)]


def test_one_more_task_goes_where_it_ends_first_or_draws_least():
    agenda = Agenda()
    assert agenda.best([FAST, FRUGAL], busy={"gpu": 2.0}) == FRUGAL
    agenda.add(KEYS[0], FAST)
    agenda.add(KEYS[1], FAST)
    assert agenda.best([FAST, FRUGAL], {}) == FRUGAL
    agenda.drop(KEYS[0])
    assert agenda.best([FAST, FRUGAL], {}) == FAST
    assert Agenda(frugal=True).best([FAST, FRUGAL], {}) == FRUGAL


@pytest.mark.parametrize(
    ("predicted", "seconds", "kept"), [(1.0, 1.5, [0, 1, 7]), (1.0, 99, [0, 1, 2, 3, 4, 7]), (None, 99, [7])]
)
def test_an_opening_has_a_ready_task_and_a_little_measured_work(predicted, seconds, kept):
    agenda = Agenda()
    for key in KEYS:
        agenda.add(key, Option("gpu", "gpu", 1.0, 300.0, predicted))
    agenda.keep_opening({KEYS[7]}, seconds)
    assert [key.copy for key in agenda.places] == kept
