from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from iel.workflow.sweep import Grid, Listed, Rows, Stepped, distinct, identity

VALUES = st.sampled_from([0, 1, 1.0, 2, 0.3, -1, "1", "a", True, None, 1e308, 10**400, [1], {"a": 1}])
LISTS = st.lists(VALUES, min_size=1, max_size=4, unique_by=identity).map(Listed)
RANGES = st.builds(
    Stepped,
    st.integers(-3, 3),
    st.integers(-3, 3).filter(bool),
    st.integers(1, 4),
    st.sampled_from([None, 0, 1]),
)
KEYS = st.sampled_from("abc")
GRIDS = st.dictionaries(KEYS, LISTS | RANGES).map(Grid)
TABLES = st.lists(st.tuples(VALUES, VALUES), min_size=1).map(lambda rows: Rows(("b", "a"), rows))


def points(sweep):
    return [sweep.point(number) for number in range(sweep.size)]


@given(GRIDS)
def test_a_grids_points_are_the_product_of_its_axes_with_the_last_fastest(grid):
    assert [tuple(point.values()) for point in points(grid)] == list(product(*map(grid.column, grid.keys)))


@given(GRIDS | TABLES, st.dictionaries(KEYS, VALUES))
def test_matching_finds_what_a_scan_would(sweep, where):
    where = {key: value for key, value in where.items() if key in sweep.keys}
    scanned = [
        number
        for number, point in enumerate(points(sweep))
        if all(identity(point[key]) == identity(value) for key, value in where.items())
    ]
    assert list(sweep.matching(where)) == scanned
    assert sweep.count(where) == len(scanned)


@given(GRIDS | TABLES, st.lists(KEYS, unique=True))
def test_distinct_gives_each_combination_once(sweep, keys):
    keys = [key for key in keys if key in sweep.keys]
    found = [tuple(identity(point[key]) for key in keys) for point in distinct(sweep, keys)]
    assert sorted(found) == sorted({tuple(identity(point[key]) for key in keys) for point in points(sweep)})


@given(st.integers(-(10**20), 10**20), st.integers(1, 1000), st.integers(0, 999))
def test_a_range_of_large_integers_finds_each_of_its_values(first, step, position):
    axis = Stepped(first, step, 1000)
    assert axis.position(axis[position]) == position


def test_values_are_the_same_if_a_user_would_call_them_so():
    assert identity(1) == identity(1.0)
    assert len({identity(value) for value in (1, "1", True, "true", None, "null", [1])}) == 7


def test_a_huge_grid_is_never_listed():
    grid = Grid({"a": Stepped(0, 1, 10**4), "b": Stepped(0, 1, 10**4, 1)})
    assert grid.point(10**8 - 1) == {"a": 9999, "b": 999.9}
    assert list(grid.matching({"a": 2, "b": 0.3})) == [20_003]
