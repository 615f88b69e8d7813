"""Makes a bash script stop at every failure, and at nothing else.

`set -e -o pipefail` does most of it. But it takes a program that `head` cut off for a failure, even in an
`if`, where no trap runs, and it misses those of jobs and of process substitutions. So these are marked in the
script's text. Nothing that is added holds a line break, and so bash's line numbers stay the user's.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from iel.workflow.shell_syntax import ASSIGNMENT, Span, Syntax, unquoted

NOTES = "IEL_NOTES"  # The descriptor on which a script tells runners/supervisor.py what it has started.
STOPPED = re.compile(r"iel: stopped at line (\d+)(?: of (.+))?$\n?", re.MULTILINE)
# What reads the shell's own state, which a further subshell or command would change.
OF_THE_SHELL = re.compile(r"^(jobs|trap|wait)\b|\$\{?(\?|_\b|PIPESTATUS)")
# These may stop reading early.
READS_A_PART = re.compile(
    r"\b(head\b|read\b|[ef]?grep\b.*\s-(\w*[qml]|-quiet|-max)|sed\b.*q\b|.?awk\b.*\bexit\b)"
)
ANSWERS_NO = re.compile(r"\b([efz]?grep|diff|cmp)\b")  # With status 1.

STRICT = "set -e -o pipefail;"
# Before bash 5.1, the lines of `-c` count from 0.
REPORT = """_iel_lifted=; _iel_offset=$((1 - LINENO)); set -E; trap '_iel_report "$LINENO"' ERR;
_iel_report() {
    [[ ($- == *e* || $_iel_lifted) && $BASH_SUBSHELL == 0 ]] || return 0;
    local file=${BASH_SOURCE[1]-}; [[ -f $file ]] || file=;
    echo "iel: stopped at line $((${#file} ? $1 : $1 + _iel_offset))${file:+ of $file}" >&2;
};"""
# The pipes of a file that the script reads in, or of `eval`, cannot be marked. Once one of those has been cut
# off, the trap does the work of -e in that shell. Its 141 also comes back from the `eval` or the function.
UNMARKED = """trap '_iel_lift "$?" "${PIPESTATUS[@]}" ||
    { _iel_report "$LINENO"; [[ ! $_iel_lifted ]] || exit "$_iel_status"; }' ERR;
_iel_lift() {
    local IFS=, cut='^141(,0|,141)*,0$'; _iel_status=$1;
    [[ $- == *e* || $_iel_lifted ]] || return 0;
    [[ $* =~ $cut || ($_iel_lifted && $* == 141,141) ]] || return 1;
    [[ $(trap -p EXIT) ]] || trap '(($? != 141)) || exit 0' EXIT;
    set +e; _iel_lifted=1;
};"""
# No ERR trap runs in an `if`. So in a file that the script reads in, `| grep -q` gives only grep's answer.
ANSWERS = """_iel_answer() {
    [[ ! $_iel_relaxed ]] || { set -o pipefail; _iel_relaxed=; };
    case ${1#[ef]} in "grep -q"*|"grep -"[a-zA-Z]q*|"grep --quiet"*)
        [[ ! -o pipefail || ! -f ${BASH_SOURCE[1]-} ]] || { set +o pipefail; _iel_relaxed=1; };;
    esac;
};
_iel_relaxed=; set -T; trap '[[ ${FUNCNAME-} == _iel_* ]] || _iel_answer "" "$_"' RETURN;
trap '_iel_answer "$BASH_COMMAND" "$_"' DEBUG;"""
INHERIT = "shopt -s inherit_errexit 2>/dev/null || :;"
# A function that is exported is lost on its way through dash.
MODULES = """declare -F module >/dev/null || [[ ! -r ${MODULESHOME-}/init/bash ]] ||
    . "$MODULESHOME/init/bash";"""
# It runs as a program's subshell ends. A pipe's writing end is readable only if its reader has gone.
# Python, Rust and xargs do not die of SIGPIPE, so a `cat` after them does, and shows that they were cut off.
STAGE = """_iel_stage='_iel_stage "$?" "${PIPESTATUS[@]}"';
_iel_stage() {
    case $2,${3-} in 141,|0,141|1,141|101,141|120,141|125,141|141,141) ! read -t 0 -u 1 || exit 0;; esac;
    exit $(($2 ? $2 : $1));
};"""
WITNESS = " | PATH=/bin:$PATH exec cat"  # Before bash 5.1, `command cat` would give 1 for SIGPIPE.
# The functions below are called by way of variables, as is the trap above. In another shell, to which the
# script has exported a function of its own, these are not set and nothing is called.
NOTE = f"""_iel_notes=${NOTES}; unset {NOTES}; _iel_note=_iel_note;
_iel_note() {{ echo "$1 $2 $3" >&"$_iel_notes"; }};"""
SUBSTITUTION = """_iel_substitution=_iel_substitution;
_iel_substitution() {
    _iel_note "$1" "$BASHPID" "$2";
    [[ $- != *e* ]] || trap "_iel_substituted \\$? $2 $3" EXIT;
};
_iel_substituted() {
    (($1 == 0 || $1 == $3)) || { (($1 == 141)) && read -t 0 -u 1; } || _iel_note failed "$1" "$2";
};"""
# A bare `wait` gives the status of a job that failed. A job that the script has waited for by name, or has
# killed, is the script's own concern. After `wait -n`, bash may no longer know the job that it returned.
JOBS = """_iel_jobs=(); _iel_lost=; _iel_job=_iel_job;
_iel_job() { _iel_jobs[$!]=$BASHPID; _iel_note job "$!" "$1"; };
_iel_forget() {
    local word;
    for word; do
        [[ $word != %* ]] || word=$(jobs -p "$word" 2>/dev/null) || :;
        [[ -z $word || $word == *[!0-9]* ]] || { unset "_iel_jobs[$word]"; _iel_note known "$word" 0; };
    done;
};
_iel_collect() {
    local _iel_pid _iel_status _iel_failed=0;
    for _iel_pid in "${!_iel_jobs[@]}"; do
        [[ ${_iel_jobs[_iel_pid]-} == "$BASHPID" ]] || continue;
        [[ $1 == all ]] || ! builtin kill -0 "$_iel_pid" 2>/dev/null || continue;
        builtin wait "$_iel_pid" 2>/dev/null && _iel_status=0 || _iel_status=$?;
        ((_iel_status <= 128)) || ! builtin kill -0 "$_iel_pid" 2>/dev/null || return "$_iel_status";
        [[ " 0 $_iel_lost $_iel_killed " == *" $_iel_status "* || -z ${_iel_jobs[_iel_pid]-} ]] ||
            _iel_failed=$_iel_status;
        unset "_iel_jobs[_iel_pid]";
    done;
    [[ $1 != all ]] || builtin wait || return;
    return "$_iel_failed";
};
wait() {
    (($#)) || { _iel_collect all && return || return; };
    [[ $* != *[-%]* ]] || _iel_lost=127;
    _iel_forget "$@";
    builtin wait "$@" || return;
};
kill() {
    [[ ${1-} == -0 || ${2-} == 0 ]] || _iel_forget "$@";
    builtin kill "$@" || return;
};"""
AFTER_JOBS = """_iel_status=$?; [[ $_iel_status != 0 || $- != *e* ]] || _iel_collect ended || exit
exit "$_iel_status\""""
KILLS = re.compile(r"(?<![\w.-])(p?kill|killall)(?![\w.-])")
KILLED = "129 130 137 143"


class Checks(NamedTuple):
    """What is added to a script."""

    before: str
    insertions: list[tuple[int, str]]
    after: str
    needs_supervisor: bool


@lru_cache(maxsize=256)
def checks_for(syntax: Syntax) -> Checks:
    before, after = [STRICT], ""
    insertions: list[tuple[int, str]] = []
    jobs = own_jobs(syntax)
    is_supervised = syntax.is_understood and bool(
        jobs or any(opener in ("<(", ">(") for opener, _ in syntax.substitutions)
    )
    programs = {texts[0] for texts in _commands(syntax)}
    if programs & {"module", "ml"}:
        before.insert(0, MODULES)
    if programs & {"source", ".", "eval"} or not syntax.is_understood:
        before += [REPORT, UNMARKED]
    elif "\n" in syntax.source.strip():
        before.append(REPORT)
    if programs & {"source", "."}:
        before.append(ANSWERS)
    if syntax.is_understood:
        if syntax.substitutions:
            before.append(INHERIT)
        if is_supervised:
            before += [NOTE, SUBSTITUTION]
        if syntax.pipes:
            before.append(STAGE)
        if jobs:
            before += [f"_iel_killed='{KILLED if _kills_by_other_means(syntax) else ''}';", JOBS]
            after = f"\n\n{AFTER_JOBS}"
        # Of two that begin together, the outer opens first. Of two that end together, it closes last.
        wraps = sorted(
            [*_substitutions(syntax), *_stages(syntax)], key=lambda wrap: (wrap[0].start, -wrap[0].end)
        )
        insertions += [(job.end, f' "${{_iel_job-:}}" {syntax.line(job.start)};') for job in jobs]
        insertions += [(span.end, closer) for span, _, closer in reversed(wraps)]
        insertions += [(span.start, opener) for span, opener, _ in wraps]
    return Checks(re.sub(r"\n *", " ", " ".join(before)), insertions, after, is_supervised)


def own_jobs(syntax: Syntax) -> list[Span]:
    """The jobs that end with the task. One that `setsid` starts has been sent away on purpose."""
    return [job for job in syntax.jobs if not re.search(r"\bsetsid\s", syntax.text(job))]


def abandoned_job(syntax: Syntax) -> int | None:
    """The line of a job, if the script has neither `wait` nor `kill`. A file that it reads in may have."""
    if not (syntax.is_understood and (jobs := own_jobs(syntax))):
        return None
    for texts in _commands(syntax):
        if texts[0] in ("source", "."):
            return None
        if texts[0] not in ("echo", "printf") and re.search(
            rf"{KILLS.pattern}|(?<![\w./-])wait(?![\w.-])", " ".join(texts)
        ):
            return None
    return syntax.line(jobs[0].start)


def _commands(syntax: Syntax) -> Iterator[list[str]]:
    return ([unquoted(syntax.text(word)) for word in words] for words in syntax.commands if words)


def _kills_by_other_means(syntax: Syntax) -> bool:
    """Whether a job may be killed without the function `kill` seeing it."""
    return any(
        texts[0] != "kill" and any(KILLS.fullmatch(os.path.basename(text)) for text in texts)
        for texts in _commands(syntax)
    )


def _reads_state(syntax: Syntax, span: Span) -> bool:
    """Whether the span's first command does."""
    return bool(OF_THE_SHELL.search(re.split(r"[;\n]|&&|\|\|", syntax.text(span).strip(), maxsplit=1)[0]))


def _stages(syntax: Syntax) -> Iterator[tuple[Span, str, str]]:
    for stages in syntax.pipes:
        texts = [syntax.text(stage) for stage in stages]
        for index, stage in enumerate(stages[:-1]):
            if stage.end > stage.start and not _reads_state(syntax, stage):
                # `tail -f` ends when it sees that its reader has gone, which a `cat` would hide.
                may_be_cut = "python" in texts[index] or any(map(READS_A_PART.search, texts[index + 1 :]))
                witness = WITNESS if may_be_cut and not texts[index].startswith("tail") else ""
                # After a here-document, bash 5.2 would drop a `;`, and miscount lines without the braces.
                yield stage, ' { ( trap "${_iel_stage-}" EXIT && ( ', f" ){witness} ); }}"


def _substitutions(syntax: Syntax) -> Iterator[tuple[Span, str, str]]:
    assignments = [
        Span(words[0].start, words[-1].end)
        for words in syntax.commands
        if words and all(ASSIGNMENT.match(syntax.source, *word) for word in words)
    ]
    for opener, body in syntax.substitutions:
        text = syntax.text(body).strip()
        if not text or re.fullmatch(r"<[^<|;&]*|#.*", text) or _reads_state(syntax, body):
            continue
        if opener in ("<(", ">("):
            kind = "reader" if opener == ">(" else "writer"
            words = f"{kind} {syntax.line(body.start)} {int(bool(ANSWERS_NO.search(text)))}"
            yield body, f' "${{_iel_substitution-:}}" {words}; ( ', " )"
            if opener == ">(":  # The script may end before this has said that it is there.
                yield Span(body.start - 2, body.end + 1), '$("${_iel_note-:}" expected 0 0)', ""
        elif not any(span.start < body.start < span.end for span in assignments):
            # Bash drops its status, so stopping it half way would only lose the rest of its text.
            yield body, " set +e; ", ""
