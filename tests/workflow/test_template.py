import pytest
from hypothesis import given
from hypothesis import strategies as st

from iel.workflow.template import bind, could_be, fill, fill_text, names_in, parse

BRACES = st.text(alphabet="{}ab ", max_size=12)


@pytest.mark.parametrize("value", [3, 0.5, None, False, "text", [1, 2], {"a": [1]}])
def test_a_string_that_is_one_placeholder_keeps_the_values_type(value):
    for filled in (fill(parse("{{x}}"), {"x": value}), bind(parse("{{ x }}"), {"x": value})):
        assert filled == value and type(filled) is type(value)


@pytest.mark.parametrize(
    ("value", "text"), [(3, "3"), (1e-7, "1e-07"), (True, "true"), (None, ""), ([1, "é"], '[1, "é"]')]
)
def test_in_a_longer_text_a_value_reads_as_it_would_be_typed(value, text):
    assert fill(parse("<{{x}}>"), {"x": value}) == f"<{text}>"


@pytest.mark.parametrize("text", ["{x}", "{{}}", "{{1, 2}, {3}}", "{{x", "awk '{{print $1}}'", "{{0}}"])
def test_other_braces_are_text(text):
    assert parse(text) == text


@pytest.mark.parametrize("name", ["x_1", "température", "Body Mass (g)", "v [m/s]", "a.b", "time-step"])
def test_names_may_be_those_of_table_columns(name):
    assert fill_text(parse("{{{" + name + "}}}"), {name: 1}) == "{1}"


@given(BRACES, BRACES)
def test_values_are_never_scanned_even_when_put_in_one_after_the_other(first, second):
    partly = bind(parse("{{a}}{{b}}"), {"a": first})
    assert fill(partly, {"a": "again", "b": second}) == first + second


def test_filling_reaches_keys_and_any_depth_and_shares_nothing():
    names = {"key": "k", "list": [1]}
    value = {parse("{{key}}"): [(parse("{{list}}"),)]}
    assert list(names_in(value)) == ["key", "list"]
    fill(value, names)["k"][0][0].append(2)
    assert fill(value, names) == {"k": [([1],)]}


def test_could_be_takes_only_placeholders_as_wild():
    assert could_be(parse("a.{{n}}/b"), "a.12/b")
    assert not could_be(parse("a.{{n}}/b"), "ax12/b")
    assert not could_be("a.*", "ab")
