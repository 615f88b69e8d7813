"""A script stops at every failure, and at nothing else. Bash runs each, without MPI."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from iel.runners.script import SUPERVISOR
from iel.workflow.shell import fill_shell

ENDLESS = f"{sys.executable} -S -c 'while True: print(1)'"
LATE_CRASH = f"{sys.executable} -S -c 'import time; print(1, flush=True); time.sleep(0.3); print(2); 1 / 0'"

# Each script, and what it prints.
SUCCEED = {
    "yes | head -1; echo ${PIPESTATUS[*]}": "y\n0 0\n",
    "set -euo pipefail; IFS=$'\\n\\t'; x=$(seq 99999 | sort -n | head -1); echo $x": "1\n",
    "seq 999999 | gzip -1 | zcat | head -1": "1\n",
    "if seq 999999 | grep -q 1; then echo a; fi; ! seq 999999 | grep -q 1 || echo b": "a\nb\n",
    "seq 999999 | while read -r n; do echo $n; done | head -1": "1\n",
    "seq 999999 | while read -r n; do echo $n; break; done": "1\n",
    f"{ENDLESS} 2>/dev/null | cut -c1 | head -1": "1\n",
    "trap 'echo trapped' ERR; f() { (yes | sed 1q); }; f; echo `yes | head -1`": "y\ny\n",
    "f() { yes | head -1 | cat; sleep 0 & wait; }; export -f f; bash -c f": "y\n",
    "cat <<E |\na\nE\n  cat; x=$(cat <<E | cat\nb\nE\n); echo $x": "a\nb\n",
    "case a in b|a) yes |& head -1;; esac; [[ a =~ (a|b) || x ]]; echo $((1 | 2)) >| f; cat f": "y\n3\n",
    "for n in 1 2; do echo $n; done | { read a; read b; echo $b; } | cat": "2\n",
    "set +e; false; false | true; echo $? ${PIPESTATUS[*]}": "1 1 0\n",
    '(exit 3) || echo $? | cat; (exit 4) || echo "$(echo $?)"': "3\n4\n",
    f"{ENDLESS} 2>/dev/null | {sys.executable} -S -c 'print(input())'": "1\n",
    "echo `echo \\`echo a\\``; yes | head -1; echo on": "a\ny\non\n",
    "x=$(sort <<E | head -1 | cat\nb\na\nE\n); echo $x": "a\n",
    "set +o pipefail; false | true; echo on": "on\n",
    "false || true; [ -e absent ] && echo no; false | true || echo on": "on\n",
    'echo "$(false; echo whole)"': "whole\n",
    "sleep 9 & sleep 9 & jobs -r | wc -l; kill $(jobs -p); wait; echo on": "2\non\n",
    "mkfifo up; (trap 'exit 1' TERM; : >up; while sleep 0.02; do :; done) & : <up; kill %1; wait": "",
    "sleep 99 >/dev/null & trap 'kill $!' EXIT; echo on": "on\n",
    "sleep 99 & echo $! | xargs kill; wait; echo on": "on\n",
    "false & wait $! || echo seen; wait": "seen\n",
    "for n in 1 2; do (sleep 0.1; echo a) & done; wait -n; wait; echo b": "a\na\nb\n",
    "(sleep 0.2; echo late) & true & wait $!": "late\n",
    "echo late > >(sleep 0.2; cat); exit": "late\n",
    "exec > >(sleep 0.1; cat); sleep 99 | cat & kill $!; echo late": "late\n",
    "head -1 <(yes); cat <(grep absent /dev/null); diff <(echo a) <(echo a)": "y\n",
    "echo 'g() { if yes | grep -q y; then echo a; fi; }; g' >f; . ./f; g; : b; echo $_": "a\na\nb\n",
    "echo a >f; echo $(<f); cat <(<f cat)": "a\na\n",
    "echo 'yes | head -1; g() { yes | head -1; }' >f; . ./f; g; x=$(g); eval 'yes | head -1'": "y\n" * 3,
    "seq 500000 >f; if perl -ne 'print $_' f | grep -q 7; then echo a; fi": "a\n",
    ': 999999; if seq "$_" | grep -q 7; then echo a; fi': "a\n",
    'echo `echo "\\$x"b`; if yes | grep -q y; then echo a; fi': "b\na\n",
    'if eval "yes | LC_ALL=C grep -E -q y"; then echo a; fi': "a\n",
    "echo 'V=$(yes | head -1)' >f; . ./f; echo $V": "y\n",
    "echo 'V=$(yes | head -1) || V=n; yes | head -1 | grep y && echo $V' >f; . ./f": "y\ny\n",
    "echo 'yes | head -1' >f; trap 'echo b' EXIT; . ./f; (. ./f); set +e; false; echo a": "y\ny\na\nb\n",
    "echo 'true | false & wait $! || echo a; sleep 9 & kill $!; cat <(false); wait' >f; . ./f": "a\n",
    "sleep 9 & a=$!; true & kill $a; wait $a $!; echo on": "on\n",
    "sleep 0 | sh -c 'sleep 0.6; echo late' & sleep 0.1; kill $!; sleep 0.7; wait": "",
    "set -u; eval :; IFS=_; exit 0": "",
    "true & wait; exec echo on": "on\n",
    "cat <(seq 2 | grep 3 | sort) <(yes | grep y | head -1)": "y\n",
    "eval :; seq 2 | while read -r n; do echo $n; done | A=1 cat": "1\n2\n",
}
# Each script, and its status. None gets as far as to print.
FAIL = {
    "(exit 3); echo on": 3,
    "(exit 3) | cat; echo on": 3,
    "(echo a; exit 3) | head -1 >/dev/null; echo on": 3,
    "(echo a; sleep 0.1; exit 1) | head -1 >/dev/null; echo on": 1,
    "false | head -1; echo on": 1,
    "yes | (head -1 >/dev/null; exit 4); echo on": 4,
    "sh -c 'kill -PIPE $$' | cat; echo on": 141,
    "{ false; echo on; } | cat": 1,
    "f() { false; echo on; }; trap : ERR; (f); echo on": 1,
    "x=$(false; echo a); echo on": 1,
    "x=$(false | cat); echo on": 1,
    "test -e absent && echo on": 1,
    "(exit 3) & true & sleep 0.1; /bin/true; wait; echo on": 3,
    "(false | cat & wait); echo on": 1,
    "(exit 3) & sleep 0.1 & wait $!": 3,
    "(sleep 0.1; exit 3) & true & wait $!; exit 0": 3,
    "cat <(exit 3)": 3,
    "echo 'yes | grep -q y; (exit 3) | cat' >f; . ./f; echo on": 3,
    "echo 'yes | grep -q y' >f; . ./f; (exit 3) | (cat); echo on": 3,
    "echo a > >(sleep 0.1; exit 3)": 3,
    "eval 'yes | head -1 >/dev/null'; (false; echo on); echo on": 1,
    "eval 'yes | head -1 >/dev/null'; false; echo on": 1,
    "eval 'x=$(yes | head -1)'; x=$(false); echo on": 1,
    "eval 'yes | head -1 >/dev/null'; false | cat; echo on": 1,
    f"{LATE_CRASH} | head -1 >/dev/null; echo on": 1,
    "eval :; (echo a; exit 3) | grep -q a; echo on": 3,
    "eval '(exit 3) | head -1'; echo on": 3,
    "echo 'V=$( (exit 3) | head -1)' >f; . ./f; echo on": 3,
    "eval 'yes | head -1 >/dev/null'; trap : ERR; false; echo on": 1,
    "eval 'yes | head -1 >/dev/null'; cat <(exit 3)": 3,
    'p=(); for n in 3 0; do (exit $n) & p+=($!); done; wait "${p[@]}"; echo on': 3,
    "(sleep 0.2; exit 3) | cat & sleep 0.2 & wait $(jobs -p); echo on": 3,
    "(exit 3) & sleep 0.2; kill -0 $$; exit 0": 3,
    "(exit 3) & sleep 0.2; kill -0 $$; exec true": 3,
    "true & wait; (exit 3) || exit": 3,
    "echo 'g() { false & true & sleep 0.1; wait; }' >f; . ./f; g; echo on": 1,
    'a=`echo "\\$x"`; (exit 3) & wait; echo on': 3,
    "(exit 3) | cat & sleep 0.1; /bin/true; wait; echo on": 3,
    "echo $((1 / 0))\necho on": 1,
    "cat <(cat absent | grep a)": 1,
}


def run(text, folder):
    script = fill_shell(text, {}, {})
    supervisor = [sys.executable, "-I", "-S", SUPERVISOR] if script.needs_supervisor else []
    words = [*supervisor, shutil.which("bash"), "-c", script.text, "bash"]
    with open(folder / "out", "ab") as out, open(folder / "err", "ab") as err:
        env = os.environ | script.variables
        child = subprocess.Popen(words, cwd=folder, env=env, stdout=out, stderr=err, start_new_session=True)
    try:
        status = child.wait(30)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    return status, (folder / "out").read_text(), (folder / "err").read_text()


@pytest.mark.parametrize("text", SUCCEED)
def test_what_has_not_failed_goes_on(tmp_path, text):
    status, out, err = run(text, tmp_path)
    assert (status, out) == (0, SUCCEED[text]), err


@pytest.mark.parametrize("text", FAIL)
def test_a_failure_stops_the_script(tmp_path, text):
    assert run(text, tmp_path)[:2] == (FAIL[text], "")


def test_line_numbers_are_the_users(tmp_path):
    text = "yes | head -1 &\nwait\ncat <<E | cat\n\nE\nno_such_program\necho on\n"
    assert run(text, tmp_path)[2].endswith("no_such_program: command not found\niel: stopped at line 6\n")
