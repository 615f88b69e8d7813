"""Filled lines, run by bash."""

import os
import subprocess
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from iel.workflow.shell import fill_shell
from iel.workflow.template import parse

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
    "printf '[%s]' $'a\\t\\'{{v}}\\'' {{v}}": "[a\t'V'][V]",
    'a=(x {{v}}); [[ {{v}} == "${a[1]}" ]] && printf \'[%s]\' "${a[@]}"': "[x][V]",
    "declare -A a; a[k{{v}}]=1; printf '[%s]' \"${!a[@]}\"": "[kV]",
    "cat <<< {{v}} | cat": "V\n",
    "cat <<-END; cat <<\\TWO\n\t[{{v}}]\n\tEND\n[{{v}}]\nTWO": "[V]\n[V]\n",
}


def run(line, value, folder, env=None):
    script = fill_shell(parse(line), {"v": value}, env or {})
    env = os.environ | script.variables | (env or {})
    done = subprocess.run(["bash", "-c", script.text], env=env, cwd=folder, capture_output=True, timeout=30)
    return done.stdout.decode() + done.stderr.decode()


@pytest.mark.parametrize("line", LINES)
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(value=VALUES)
@example(value="a  * '\"; $(touch x) `touch x` \\\n é")
def test_a_value_stays_one_piece_of_text(tmp_path, line, value):
    (tmp_path / "for a star to match").touch()
    assert run(line, value, tmp_path) == LINES[line].replace("V", value)
    assert not (tmp_path / "x").exists()


# Each prints its value's number.
NUMBERS = [
    "echo $(( ({{v}} + 1) * 2 / 2 - 1 ))",
    "cat <<END\n$(({{v}}))\nEND",
    'echo "$(( ("{{v}}") ))" ',
    "(( n = {{v}} )); echo $n",
    "echo $[{{v}}]",
    "for n in $(seq -20 40); do if [[ $n -eq {{v}} ]]; then echo $n; fi; done",
    "for n in $(seq -20 40); do if [[ '{{v}}' -eq n ]]; then echo $n; fi; done",
    "let n={{v}}; echo $n",
    "declare -i n={{v}}; echo $n",
    "declare -i n; n={{v}}; echo $n",
    "a=($(seq 0 40) -4 -3 -2 -1); echo ${a[{{v}}]}",
    "a=(0 0 0 0); a[{{v}}]=x; for n in ${!a[@]}; do if [ ${a[n]} = x ]; then echo $((n ? n : -4)); fi; done",
    "a=$(printf %040d 0); b=${a:{{v}}}; echo $((${#b} == 4 ? -4 : 40 - ${#b}))",
    "n={{v}}; echo $((n))",
    'n="{{v}}"; echo $(( $n * ${n} / n ))',
    "for n in {{v}}; do echo $((n)); done",
]


@pytest.mark.parametrize("line", NUMBERS)
def test_an_integer_is_decimal_wherever_bash_reads_a_number_and_text_is_refused(tmp_path, line):
    found = [run(line, value, tmp_path) for value in (-4, "010", "08", "+5", "0x1f")]
    assert found == ["-4\n", "10\n", "8\n", "5\n", "31\n"]
    for value in ("a[$(touch x)]", "HOME", "1+1", "1.5"):
        with pytest.raises(ValueError, match="not an integer"):
            fill_shell(parse(line), {"v": value}, {})


def test_a_number_keeps_its_spelling_as_text(tmp_path):
    line = (
        "n={{v}}; echo $n $((n + 1)) $((10#$n)) $((16#{{v}})) $((N)) {8..{{v}}}; printf '%s %03d' {{v}} {{v}}"
    )
    assert run(line, "010", tmp_path, {"N": "010"}) == "010 11 10 16 10 008 009 010\n010 010"
    assert run('n={{v}}; if [ "$n" = auto ]; then n=4; fi; echo $((n))', "auto", tmp_path) == "4\n"


@pytest.mark.parametrize(
    "line",
    [
        "f() { local n=$1; echo $(( ($1 + n) / 2 + 1 )); }; f {{v}}",
        "f() { echo $(($1 + 1)); }; export -f f; bash -c 'f $0' {{v}}",
        "set -u; i=${UNSET:-{{v}}}; j=$i; echo $((j + 1))",
        "a=({{v}} x); k=0; echo $(( (a[k] + ${a[$k]}) / 2 + 1 ))",
        "n={{v}}; ((n++)); echo $n",
        "n={{v}}; m=$n; let 'n += 1' 'k=m-9'; echo $((n * k))",
        "n={{v}}; for ((k = n; k < 11; ++k)); do :; done; echo $k",
        "echo {{v}} >f; echo $(( $(cat f) + 1 )) | cat",
        "m=011; n={{v}}; declare -A c; ((++c[$n])); echo $((m + 1 + ${c[010]}))",
        "n=$N; [[ $n -eq 10 ]] && printf -v s '%%%s %ld' $n $n && [[ $s == '%010 10' ]] && echo 11",
        'f=%02d; set -- {{v}} $N; [[ $(printf $f "$@") == 1010 ]] && echo 11',
    ],
)
def test_a_value_is_decimal_by_whatever_way_it_reaches_a_number(tmp_path, line):
    assert run(line, "010", tmp_path, {"N": "010"}) == "11\n"


@pytest.mark.parametrize(
    ("line", "value", "printed"),
    [
        ("printf '[%s]' {{v}}", ["a b", "*", "", "it's\n$(x)", 1, [2]], "[a b][*][][it's\n$(x)][1][[2]]"),
        ("set -u; set -- {{v}}; echo $#", [], "0\n"),
        ("a=({{v}} c); for x in {{v}}; do echo $x ${#a[@]}; done", ["a", "b"], "a 3\nb 3\n"),
        ("printf '%s ' \"{{v}}\" '{{v}}' --in={{v}}", [1, 2], "[1, 2] [1, 2] --in=[1, 2] "),
        ('x={{v}}; echo "$x"; cat <<< {{v}}', ["a"], '["a"]\n["a"]\n'),
    ],
)
def test_a_list_that_is_a_word_by_itself_gives_a_word_for_each_item(tmp_path, line, value, printed):
    assert run(line, value, tmp_path) == printed


def test_a_value_cannot_end_a_quoted_here_document():
    with pytest.raises(ValueError, match="would end the here-document"):
        fill_shell(parse("cat <<'END'\n{{v}}\nEND"), {"v": "a\nEND\ntouch x"}, {})


@given(st.lists(st.sampled_from([*PIECES, "<<", "E", "((", "[[", "]]", "case", "in", "for", "if", "${"])))
def test_any_text_can_be_read(pieces):
    with suppress(ValueError):
        fill_shell(parse("".join(pieces)), {"v": 1}, {})
