"""A line that would not do what it says is refused, and its valid neighbours are not."""

import json
from pathlib import Path

import pytest

SEARCH = {"search": "m", "space": {"x": [1, 2]}, "minimize": "loss"}


def workflow(module, **others):
    return json.dumps({"params": {"p": "$HOME"}, "modules": {"m": module, **others}})


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ("rm -f a && wc b", "&&"),
        ("solve >out", ">"),
        ("solve 2>&1", "2>&1"),
        ("solve|tee", "|"),
        ("mesh; solve", ";"),
        ("solve&", "&"),
        ("rm -f *.tmp", "*.tmp"),
        ("rm -f a.{o,d}", "a.{o,d}"),
        ("mkdir $SCRATCH/a", "$SCRATCH"),
        ("mkdir ~/a", "~"),
        ("echo `date`", "`"),
        ("N=1 solve", "setting N"),
        ("rm -f a\nwc b\n", "a second line that runs wc"),
    ],
)
def test_a_command_in_one_string_is_refused_where_it_needs_a_shell(errors, line, part):
    (error,) = errors(workflow({"command": line}))
    assert f"uses no shell, so {part}" in error and "Use `shell`" in error


@pytest.mark.parametrize(
    "module",
    [
        {"command": "grep -e 'a|b' -e \"$x > *\" \\; a~ b$"},
        {"command": "find . -name *.tmp --include=*.c -exec rm {} +"},
        {"command": "curl http://localhost/a?b=1&c=2 n=1 x[0]"},
        {"command": "solve \\\n  --fast\n--twice {{p}}"},
        {"command": ["expr", "2", "*", "3", ">", "$x"]},
        {"shell": "a && b &>log; c 2>&1 |& d; echo 'a &' $((1 & 2)) # &"},
        {"shell": "a & b; wait"},
        {"shell": "(cd there; exec setsid server) &"},
        {"command": ["sh", "-c", "a & b; wait"]},
        {"shell": "echo $PMI_RANK >out"},
        {"shell": "echo $PMI_RANK >out$PMI_RANK; hostname >>hosts; echo a >in", "size": 2},
        {"shell": "if [ $IEL_SEAT = 0 ]; then hostname >first; fi", "size": 2},
        {"shell": "a & trap 'kill $!' EXIT; b"},
        {"shell": "#!/usr/bin/python3\nprint(1 & 2, f'{{braces}}')"},
        {"shell": "a", "env": {"MAKEFLAGS": "$(FLAGS) $$(pwd) {{p}}"}},
    ],
)
def test_what_does_as_it_says_is_read(read, module):
    read(workflow(module))


@pytest.mark.parametrize(
    ("module", "remedy"),
    [
        ({"shell": "for n in 1 2; do a & done"}, "Add `wait`"),
        ({"shell": "a", "restart": "# wait\na --wait &\necho wait"}, "line 2 of `restart`"),
        ({"command": ["bash", "-c", "a {{p}} &"]}, "Add `wait`"),
        ({"command": "./jobs.sh"}, "line 2 of ./jobs.sh"),
        ({"command": "sh jobs.sh"}, "line 2 of jobs.sh"),
        ({"shell": "echo rank $PMI_RANK >out", "size": 2}, "Put $IEL_SEAT in the file's name"),
        ({"shell": "#!/usr/bin/env python\nprint({{p}})"}, 'env: {VALUE: "{{p}}"}'),
        ({"shell": "#!/usr/bin/perl\nprint {{n}}", "each": {"n": [1]}}, "gets no placeholders"),
        ({"shell": "a", "env": {"N": "$(nproc)"}}, "Export this variable"),
        ({"shell": "a", "env": {"N": "${HOME%/*}"}}, "Export this variable"),
    ],
)
def test_a_script_or_variable_that_misleads_is_refused(errors, module, remedy):
    Path("jobs.sh").write_text("#!/bin/sh\na &\n")
    (error,) = errors(workflow(module))
    assert remedy in error


def test_a_program_must_name_each_key_of_its_space(read, errors):
    Path("deck").write_text("x = {{x}}")
    for more in (
        {"env": {"X": "{{x}}"}},
        {"env": {"N": "{{trial}}"}},
        {"size": "{{x}}"},
        {"stdin": "{{x}}.in"},
        {"templates": {"in": "deck"}, "cwd": "{{task_dir}}"},
    ):
        read(workflow({"command": "fit"} | more, s=SEARCH))
    read(workflow({"variants": ["a", "b"]}, a={"command": "fit"}, b={"command": "fit {{x}}"}, s=SEARCH))
    space = {"x": [1, 2], "y": {"values": [1, 2], "when": {"x": 1}}}
    read(workflow({"command": "fit {{y}}"}, s=SEARCH | {"space": space}))
    for module in ({"command": "fit {{p}}"}, {"variants": ["a"]}, {"shell": "fit {{p}} # {{x}}"}):
        (error,) = errors(workflow(module, a={"shell": "fit"}, s=SEARCH))
        assert '"m" never names {{x}}' in error
