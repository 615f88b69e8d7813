"""Filled lines, run by real shells. On many clusters /bin/sh is bash."""

import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from iel.workflow.shell import fill_shell
from iel.workflow.template import parse

SHELLS = ["/bin/sh", *filter(None, [shutil.which("bash")])]
PIECES = [*"'\"\\`$*?;&|<>(){}#~ \t\né-", "$(touch x)", "`touch x`", "; touch x", "{{v}}", "$HOME", "  "]
VALUES = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)

# Each line, and what it prints, with V for the value.
LINES = {
    "printf '[%s]' {{v}}": "[V]",
    'printf "[%s]" "a {{v}} b"': "[a V b]",
    "printf '[%s]' 'a {{v}} b'": "[a V b]",
    "printf '[%s]' x{{v}}{{v}}": "[xVV]",
    "printf '[%s]' \"it's {{v}}\" 'a \"{{v}}\"' \\'{{v}}": "[it's V][a \"V\"]['V]",
    "printf '[%s]' ${{v}} \"${{v}}\" \\{{v}}": "[$V][$V][\\V]",
    "printf %s \"$(printf '[%s]' {{v}} \"{{v}}\" '{{v}}')\"": "[V][V][V]",
    "printf %s \"`printf '[%s]' {{v}}`\"": "[V]",
    "(printf '[%s]' {{v}}) | cat": "[V]",
    'a={{v}}; printf \'[%s]\' "$a" "${unset:-{{v}}}"': "[V][V]",
    "# it's {{v}}\nprintf '[%s]' {{v}} # \"{{v}}": "[V]",
    "case a in a) printf '[%s]' {{v}};; esac": "[V]",
    "printf %s \"$(case a in b) ;; a) printf '[%s]' {{v}};; esac) {{v}}\"": "[V] V",
    "printf '[%s]' $((1 << 2)) {{v}}": "[4][V]",
    "echo $(( $(printf '[%s]' {{v}} | wc -c) > 1 ))": "1\n",
    "cat <<END\nit's \"{{v}}\" ${{v}} \\{{v}}.\nEND\nprintf '[%s]' {{v}}": 'it\'s "V" $V \\V.\n[V]',
    "cat <<END\n$(printf '[%s]' {{v}} '{{v}}')\nEND": "[V][V]\n",
    "cat <<END\n\tEND\n'{{v}}'\nEND": "\tEND\n'V'\n",
    "cat <<'END'\n$HOME {{v}}.\nEND\nprintf '[%s]' {{v}}": "$HOME V.\n[V]",
    "cat <<'THE END'\n[{{v}}]\nTHE END\nprintf '[%s]' {{v}}": "[V]\n[V]",
    "cat <<-END; cat <<\\TWO\n\t[{{v}}]\n\tEND\n[{{v}}]\nTWO": "[V]\n[V]\n",
}


def run(shell, line, value, folder):
    script, variables = fill_shell(parse(line), {"v": value})
    done = subprocess.run(
        [shell, "-c", script], env=os.environ | variables, cwd=folder, capture_output=True, timeout=30
    )
    return done.stdout.decode() + done.stderr.decode()


@pytest.mark.parametrize("line", LINES)
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(value=VALUES)
@example(value="a  * '\"; $(touch x) `touch x` \\\n é")
def test_a_value_stays_one_piece_of_text(tmp_path, line, value):
    (tmp_path / "for a star to match").touch()
    for shell in SHELLS:
        assert run(shell, line, value, tmp_path) == LINES[line].replace("V", value)
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("line", ["echo $(( ({{v}} + 1) * 2 ))", "cat <<END\n$((2 * {{v}} + 2))\nEND"])
def test_integers_work_in_arithmetic(tmp_path, line):
    assert [run(shell, line, -4, tmp_path) for shell in SHELLS] == ["-6\n"] * len(SHELLS)


@pytest.mark.parametrize(
    "line",
    [
        "echo $(({{v}}))",
        'echo "$(( ("{{v}}") ))"',
        "cat <<END\n$(({{v}}))\nEND",
        "(( {{v}} > 1 ))",
        "echo $[{{v}}]",
    ],
)
def test_text_is_refused_in_arithmetic_where_bash_would_run_it(line):
    with pytest.raises(ValueError, match="not an integer"):
        fill_shell(parse(line), {"v": "a[$(touch x)]"})


def test_a_value_cannot_end_a_quoted_here_document():
    with pytest.raises(ValueError, match="would end the here-document"):
        fill_shell(parse("cat <<'END'\n{{v}}\nEND"), {"v": "a\nEND\ntouch x"})
