from graphlib import TopologicalSorter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from iel.plan.outlook import Outlook
from iel.workflow.records import BufferArgument, Call, Group, Kernel, Module, Step, Workflow
from iel.workflow.tasks import Key, keys_of

TAGS = st.lists(st.sampled_from("abc"), max_size=2, unique=True).map(tuple)


def kernel(name, gets=(), puts=(), remove=True):
    args = {tag: BufferArgument(tag, remove) for tag in gets}
    return Module(name, Kernel("k.cl:k", 1, None, {}, None, None, args), gets=gets, puts=puts)


def outlook(modules, groups, window=1000):
    named = {module.name: module for module in modules}
    return Outlook(Workflow("w", Path(), None, {}, named, tuple(groups)), Path(), window)


def alone(*modules, copies=1):
    return outlook(modules, [Group(module.name, (Step(module.name, copies),)) for module in modules])


def key(group, copy=0):
    return Key(group, 0, 0, 0, copy)


@st.composite
def outlooks(draw, window):
    modules = [kernel(f"m{number}", draw(TAGS), draw(TAGS), draw(st.booleans())) for number in range(3)]
    steps = st.builds(Step, st.sampled_from([module.name for module in modules]), st.integers(1, 7))
    groups = [
        Group(
            f"g{number}",
            tuple(draw(st.lists(steps, min_size=1, max_size=2))),
            iterations=draw(st.integers(1, 3)),
            depends=tuple(earlier for earlier in range(number) if draw(st.booleans())),
        )
        for number in range(draw(st.integers(1, 3)))
    ]
    return outlook(modules, groups, window)


def every_key(found):
    groups = enumerate(found.workflow.groups)
    return [key for number, group in groups for key in keys_of(group, number, 0, range(group.iterations))]


@given(outlooks(window=8), st.randoms(use_true_random=False))
def test_the_window_holds_the_first_tasks_that_are_left_in_whatever_order_others_leave(found, random):
    left = every_key(found)
    while left:
        firsts = [key for group in range(3) for key in [key for key in left if key.group == group][:8]]
        assert found.ahead() == firsts
        for gone in random.sample(left, min(len(left), 5)):
            found.leave(gone)
            found.leave(gone)  # A task is reported as admitted, as started and as ended.
            left.remove(gone)
    assert found.ahead() == []


@given(outlooks(window=1000))
def test_links_have_no_cycle_whatever_the_tags(found):
    sorter = TopologicalSorter()
    for first, second in found.links(found.ahead()):
        sorter.add(second, first)
    sorter.prepare()


def test_takers_follow_putters_in_turn_unless_they_have_their_input():
    found = alone(kernel("take", gets=("x",)), kernel("put", puts=("x",)), copies=2)
    assert found.links(found.ahead()) == [(key(1, 0), key(0, 0)), (key(1, 1), key(0, 1))]
    assert found.links(found.ahead(), fed={key(0, 0)}) == [(key(1, 0), key(0, 1))]


def test_readers_all_follow_the_first_putter():
    found = alone(kernel("put", puts=("x",)), kernel("read", gets=("x",), remove=False), copies=2)
    assert {first for first, _ in found.links(found.ahead())} == {key(0, 0)}


def test_wide_steps_are_joined_by_few_links():
    found = outlook([kernel("k")], [Group("g", (Step("k", 100), Step("k", 100)))])
    assert len(found.links(found.ahead())) == 200


def test_a_call_is_one_node_until_shows_one_iteration_and_a_skip_removes_the_rest():
    group = Group("g", (Step("call", 50), Step("k", 2)), iterations=10**9, until="stop")
    found = outlook([Module("call", Call(None, {})), kernel("k")], [group])
    assert found.ahead() == [key(0), Key(0, 0, 0, 1, 0), Key(0, 0, 0, 1, 1)]
    found.skip(key(0))
    assert found.ahead() == []
