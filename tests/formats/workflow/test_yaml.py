"""How a workflow file is typed and saved."""

import math
from pathlib import Path

import pytest

from iel.formats.workflow.load import MAX_BYTES, read_setting
from iel.operations.check import check
from iel.workflow.errors import InputError
from iel.workflow.spelling import unspelt

MODULES = "\nmodules: {m: {command: hostname}}\n"
CLEAN = "name: café\nmodules:\n  m:\n    shell: |\n      echo é\n      echo b\n"


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *[("1e-3", 0.001), ("0.6e9", 6e8), ("no", "no"), ("on", "on"), ("010", 10), ("1:30", "1:30")],
        *[("0o17", 15), ("0x1F", 31), ("-.inf", -math.inf), (".5", 0.5), ("1_000", "1_000"), ("~", None)],
        *[("True", True), ("2024-01-02", "2024-01-02"), ("'010'", "010"), ('"true"', "true"), ("=", "=")],
    ],
)
def test_scalars_have_their_yaml_1_2_meanings_in_the_file_and_in_set(read, typed, value):
    for found in (read(f"params:\n  x: {typed}{MODULES}").params["x"], read_setting(f"x={typed}")[1]):
        assert repr(unspelt(found)) == repr(value)


def test_tags_are_obeyed(read):
    params = read(f"params: {{a: !!str 1, b: !!float 1, c: !!int '2'}}{MODULES}").params
    assert repr(unspelt(params)) == repr({"a": "1", "b": 1.0, "c": 2})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", ""),
        ("a=b", "a=b"),
        ("[1, a]", [1, "a"]),
        ("{{y}}", "{{y}}"),
        ("[a", "[a"),
        ("a: b #c", "a: b #c"),
    ],
)
def test_a_setting_that_is_no_yaml_value_is_text(text, value):
    assert read_setting(f"x={text}") == ("x", value)


@pytest.mark.parametrize("text", ["'a' #1", '"a\udcff"', "[a\udcff]"])
def test_a_setting_loses_no_text(text):
    assert read_setting(f"x={text}") == ("x", text)


def test_a_setting_needs_a_name_and_a_value():
    with pytest.raises(InputError, match="NAME=VALUE"):
        read_setting("cells")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_and_line_ends_give_the_same_workflow_and_the_same_places(read, errors, encoding, ending):
    assert read(CLEAN.replace("\n", ending).encode(encoding)) == read(CLEAN)
    faulty = CLEAN + "    sise: 2\n"
    assert errors(faulty.replace("\n", ending).encode(encoding)) == errors(faulty)


def test_words_and_variables_are_kept_as_typed(read):
    module = read("modules: {m: {command: [true, 1.10, 010, null, 1e3], env: {A: 007, B: no}}}").modules["m"]
    assert module.kind.words == ("true", "1.10", "010", "null", "1e3")
    assert module.env == (("A", "007"), ("B", "no"))


def test_a_quoted_count_is_still_a_count(read):
    assert read('modules: {m: {size: "4"}}').modules["m"].size == 4


def test_anchors_and_merges_share_keys(read):
    modules = read(
        """
        modules:
          a: &base {command: hostname, size: 2, copies: 3}
          b: {size: 4, <<: *base}
          "<<": *base
        """
    ).modules
    assert {name: (module.size, module.copies) for name, module in modules.items()} == {
        "a": (2, 3),
        "b": (4, 3),
        "<<": (2, 3),
    }


@pytest.mark.parametrize(
    ("text", "place", "remedy"),
    [
        ("", "1:1", "Add `modules:`"),
        ("- a\n", "1:1", "must be a mapping"),
        ("modules:\n\tm: {}\n", "2:1", "Indent with spaces"),
        ("modules:\n  m: {}\n  m: {}\n", "3:3", "first on line 2"),
        ("params: {x: 1}\nmodules:\n  m:\n    size: {{x}}\n", "4:11", 'Quote it: "{{x}}"'),
        ("modules:\n  m:\n    cwd: {{copy}}/out\n", "3:18", "Quote a value"),
        ("modules:\n  m:\n    command: [a, b{{copy}}]\n", "3:19", "Quote a value"),
        ("modules:\n  m: {command: [a}\n  n: {}\n", "2:18", "brackets"),
        ("modules:\n  m:\n    shell: 'echo\n", "3:12", "quotes"),
        ("modules:\n  m:\n    shell: echo a: b\n", "3:18", "colon"),
        ("modules:\n  m: {inputs: *txt}\n", "2:15", "Quote text"),
        ("modules:\n  m: {shell: !run a}\n", "2:14", "Remove it"),
        ("modules:\n  m: {shell: é\x07}\n", "2:15", "control character"),
        ("modules: {m: {}}\n---\nname: b\n", "3:1", "one workflow"),
        ("name: a\nmodules: {café: {}}\n".encode("latin-1"), "2:14", "Save the file as UTF-8"),
        ("params:\xa0\n  x: 1\n", "1:8", "plain space"),
        ("version: 2\nmodules: {m: {new: 1}}\n", "1:10", "Upgrade"),
    ],
)
def test_a_slip_in_the_yaml_has_a_place_and_a_remedy(errors, text, place, remedy):
    (line,) = errors(text)
    assert line.startswith(f"w.yaml:{place}: ") and remedy in line


def test_nesting_is_limited(errors):
    (line,) = errors("params: {x: " + "[" * 500 + "]" * 500 + "}" + MODULES)
    assert "nested more than 64 deep" in line


@pytest.mark.parametrize(("width", "levels"), [(10, 12), (1, 100)])
def test_aliases_are_limited_as_if_expanded(errors, width, levels):
    lines = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, levels)]
    (line,) = errors("\n".join(["params:", "  a0: &a0 [1]", *lines, MODULES]))
    assert "aliases expanded" in line and "Use fewer" in line


def test_size_is_limited(tmp_path):
    with (tmp_path / "w.yaml").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 64 MiB"):
        check(tmp_path / "w.yaml", {})


@pytest.mark.parametrize("path", ["absent.yaml", "."])
def test_a_path_that_is_no_file_is_bad_input(path):
    with pytest.raises(InputError, match="cannot be read"):
        check(Path(path), {})
