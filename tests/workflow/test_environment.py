"""`$NAME` in `env`."""

import pytest

from iel.workflow.environment import fill_environment, misleading_part
from iel.workflow.template import parse

JOB = {"HOME": "/home/a", "EMPTY": "", "ODD": "$HOME"}


def filled(**env):
    return fill_environment(
        [(name, parse(text)) for name, text in env.items()], {"v": "$HOME", "w": "HOME"}, JOB
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$HOME/bin:${HOME}x", "/home/a/bin:/home/ax"),
        ("$$HOME $$$HOME 5$ $1 $(CC) $ODD", "$HOME $/home/a 5$ $1 $(CC) $HOME"),
        ("{{v}} ${{w}} $HOME{{w}}", "$HOME $HOME /home/aHOME"),
        (
            "${ABSENT:-{{v}}} ${EMPTY:-${HOME}} [${EMPTY-a}] ${HOME:-{{v}}} {{w}}",
            "$HOME /home/a [] /home/a HOME",
        ),
        ("/x:$OWN", "/x:"),
        ("/x${OWN:+:$OWN}${HOME:+:$HOME}", "/x:/home/a"),
    ],
)
def test_a_name_is_the_jobs_variable_and_a_value_is_never_expanded(text, value):
    assert filled(OWN=text) == {"OWN": value}


def test_a_name_that_the_job_lacks_is_an_earlier_entry_or_an_error():
    assert filled(ROOT="/opt", HOME="/new", BIN="$ROOT/bin:$HOME")["BIN"] == "/opt/bin:/home/a"
    with pytest.raises(ValueError, match=r"\$\{SCRATCH:-text\}"):
        filled(TMPDIR="$SCRATCH/tmp")


def test_a_command_is_told_from_what_make_would_expand():
    commands = ["$(git rev-parse HEAD)", "$(absent --version)", "$(pwd)", "`uname -m`", "$(./v)", "$((1))"]
    texts = ["$(CC) $(prefix)/bin $(shell pwd) $(SRC:.c=.o)", "$$(pwd)", "the `tolerance` key"]
    assert [text for text in commands + texts if misleading_part(text)] == commands
