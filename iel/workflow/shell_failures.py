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
LITERAL = re.compile(r"""\\.|'[^']*'|("(?:\\.|[^"\\])*")""", re.DOTALL)
# These may stop reading early.
READS_A_PART = re.compile(
    r"\b(head\b|read\b|[ef]?grep\b.*\s-(\w*[qml]|-quiet|-max)|sed\b.*q\b|.?awk\b.*\bexit\b)"
)
ANSWERS_NO = re.compile(r"([\w=.-]+ +){0,2}(\S*/)?([efz]?grep|diff|cmp)\s")  # With status 1.

STRICT = "set -e -o pipefail;"
# Before bash 5.1, the lines of `-c` count from 0.
REPORT = """_iel_offset=$((1 - LINENO)); set -E; trap '_iel_report "$LINENO"' ERR;
_iel_report() {
    [[ $- == *e* && $BASH_SUBSHELL == 0 ]] || return 0;
    local file=${BASH_SOURCE[${2-1}]-}; [[ -f $file ]] || file=;
    echo "iel: stopped at line $((${#file} ? $1 : $1 + _iel_offset))${file:+ of $file}" >&2;
};"""
# The code of a file that the script reads in, or of `eval`, cannot be marked, so traps watch it. After a
# pipe that was cut off, -e is lifted until the next command. The 141 also comes back from a function.
UNMARKED = """_iel_lifted= _iel_cut= _iel_relaxed=;
_iel_error() {
    local IFS=, cut='^141(,0|,141)*,0$';
    if [[ "${*:2}" =~ $cut || ($_iel_cut && $2 == 141) ]]; then
        _iel_cut=1; trap - RTMAX;
        [[ $(trap -p EXIT) ]] || trap '(($? != 141)) || exit 0' EXIT;
        [[ $- != *e* || $(trap -p DEBUG) != *_iel_* ]] || { _iel_lifted=1; set +e; };
    else
        _iel_restore; _iel_report "$1" 2;
    fi;
};
_iel_restore() {
    [[ ! $_iel_lifted ]] || set -e; [[ ! $_iel_relaxed ]] || set -o pipefail; _iel_lifted= _iel_relaxed=;
};"""
# No ERR trap runs in an `if`. So where such a pipe is a question, it gives only its last program's answer.
# Each trap ends with `$_`, which it would otherwise change.
QUESTIONS = """_iel_step() {
    [[ ${FUNCNAME[1]-} != _iel_* ]] || return 0;
    (($1 == 141)) || _iel_cut=;
    [[ ! $_iel_lifted$_iel_relaxed ]] || _iel_restore;
    [[ $2 == *_iel_job* ]] || _iel_find_jobs;
    [[ -o pipefail && $2 != *_iel_* ]] || return 0;
    local line=;
    case " $2" in
        *grep*" -"[qlm]*|*grep*" -"[a-zA-Z][qlm]*|*grep*" -"[a-zA-Z][a-zA-Z]q*) ;;
        *grep*--quiet*|*grep*--silent*|*grep*--max-count*) ;;
        *grep\\ *|*[\\ /]head|*[\\ /]head\\ *|*sed\\ *q*|*awk\\ *exit*)
            [[ ! -f ${BASH_SOURCE[1]-} ]] || mapfile -s "$(($3 - 1))" -n 1 line <"${BASH_SOURCE[1]}";
            [[ " ${line-}" == *[[:space:]]if\\ * || ${line-} == *elif\\ * ||
                ${line-} == *'&&'* || ${line-} == *'||'* ]] || return 0;
            [[ $2 != *grep\\ * || $line == *head* ]] || return 0;;
        *) return 0;;
    esac;
    set +o pipefail; _iel_relaxed=1;
};
set -T; trap '_iel_error "$LINENO" "$?" "${PIPESTATUS[@]}"' ERR;
trap ': "$_"' RETURN;
trap '_iel_step "$?" "$BASH_COMMAND" "$LINENO" "$_"' DEBUG;"""
INHERIT = "shopt -s inherit_errexit 2>/dev/null || :;"
# A function that is exported is lost on its way through dash.
MODULES = """declare -F module >/dev/null || [[ ! -r ${MODULESHOME-}/init/bash ]] ||
    . "$MODULESHOME/init/bash";"""
# It runs as a program's subshell ends. A pipe's writing end is readable only if its reader has gone.
# Python, Rust and xargs do not die of SIGPIPE, so a `cat` after them does, and shows that they were cut off.
STAGE = """_iel_stage='_iel_stage "$?" "${PIPESTATUS[@]}"';
_iel_stage() {
    case $2,${3-} in 141,*|0,141|1,141|101,141|120,141|125,141) ! read -t 0 -u 1 || exit 0;; esac;
    exit $(($2 ? $2 : $1));
};"""
# It reads on for a moment. A program that ends meanwhile was not cut off, and its status is its own.
WITNESS = """_iel_witness=_iel_witness;
_iel_witness() {
    PATH=/bin:$PATH cat && return || (($? == 141)) || return;
    LC_ALL=C read -r -t 2 -N 262144 || (($? > 1)) || return 0;
    return 141;
};"""
# The functions below are called by way of variables, as is the trap above. In another shell, to which the
# script has exported a function of its own, these are not set and nothing is called.
NOTE = f"""_iel_notes=${NOTES}; unset {NOTES}; _iel_note=_iel_note;
_iel_note() {{ echo "$1 $2 $3" >&"$_iel_notes"; }};"""
SUBSTITUTION = """_iel_substitution=_iel_substitution;
_iel_substitution() {
    _iel_note "$1" "$BASHPID" "$2";
    [[ $- != *e* ]] || trap "_iel_substituted \\$? $2" EXIT;
};
_iel_substituted() {
    (($1 == 0)) || { (($1 == 141)) && read -t 0 -u 1; } || _iel_note failed "$1" "$2";
};"""
# `wait` gives the status of any of its jobs that failed. One that the script has waited for by name, or
# killed, is the script's own concern. After `wait -n`, bash may no longer know the job that it returned.
# An unmarked job is found by `$!`, which `disown` tells from a process substitution. If it has
# ended already, only the file's text can. `jobs` writes to a here-string, as a subshell would miss some.
JOBS = """_iel_jobs=() _iel_seen=() _iel_ended=() _iel_lost= _iel_newest=;
_iel_job=_iel_job _iel_leave=_iel_leave;
_iel_job() { _iel_newest=$! _iel_jobs[$!]=$BASHPID _iel_seen[$!]=$2; "${_iel_note-:}" job "$!" "$1"; };
_iel_find_jobs() {
    local pid pids=(0);
    if [[ $- == *u* ]]; then set +u; pid=$!; set -u; else pid=$!; fi;
    [[ $pid != "$_iel_newest" ]] || return 0;
    _iel_newest=$!;
    if ! disown -h "$!" 2>/dev/null; then
        [[ -f ${BASH_SOURCE[2]-} && $BASH_SUBSHELL == 0 ]] || return 0;
        IFS= read -r -d '' pid <"${BASH_SOURCE[2]}" || :;
        [[ $pid == *[\\<\\>]\\(* ]] || _iel_jobs[$!]=$BASHPID _iel_seen[$!]=found _iel_lost=127;
        return 0;
    fi;
    { jobs -p >>/dev/fd/0 && mapfile -t pids || :; } <<<0 2>/dev/null;
    _iel_jobs[$!]=$BASHPID _iel_seen[$!]=found _iel_seen[${pids[-1]}]=found _iel_lost=127;
    for pid in "${pids[@]:1}"; do
        [[ ${_iel_seen[pid]-} ]] || _iel_jobs[pid]=$BASHPID _iel_seen[pid]=found;
    done;
};
_iel_forget() {
    local word;
    for word; do
        [[ $word != %* ]] || word=$(jobs -p "$word" 2>/dev/null) || :;
        [[ $word && $word != *[!0-9]* ]] || continue;
        unset "_iel_jobs[$word]"; "${_iel_note-:}" known "$word" 0;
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
_iel_return() { return "$1"; };
_iel_leave() {
    local status=$?;
    [[ $- != *e* || ($1 == exit && ${2-$status} != 0) ]] || _iel_collect ended || exit;
    _iel_return "$status" && :; "$@";
};
wait() {
    (($#)) || { _iel_collect all && return || return; };
    [[ $* != *[-%]* ]] || _iel_lost=127;
    _iel_forget "$@";
    local _iel_status _iel_failed=0;
    while [[ $# -gt 1 && $1 != -* ]]; do
        builtin wait "$1" && _iel_status=0 || _iel_status=$?;
        ((_iel_status <= 128)) || ! builtin kill -0 "$1" 2>/dev/null || return "$_iel_status";
        [[ " 0 $_iel_killed " == *" $_iel_status "* || " ${_iel_ended[*]-} " == *" $1 "* ]] ||
            _iel_failed=$_iel_status;
        shift;
    done;
    builtin wait "$@" || return;
    return "$_iel_failed";
};
kill() {
    [[ ${1-} == -0 || ${2-} == 0 ]] || { _iel_forget "$@"; _iel_ended+=("$@"); };
    local IFS=' ' word stages=;
    for word; do
        [[ $word != %* ]] || word=$(jobs -p "$word" 2>/dev/null) || :;
        [[ -z $word || $word == *[!0-9]* || ${_iel_seen[10#$word]-} != pipe ]] ||
            stages+=" $(cat "/proc/$word/task/$word/children" 2>/dev/null || :)";
    done;
    builtin kill "$@" || return;
    [[ ${1-} == -[sn] ]] && set -- "$1" "$2" || { [[ ${1-} == -* ]] && set -- "$1" || set --; };
    builtin kill "$@" $stages 2>/dev/null || :;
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
        jobs or any(opener in ("<(", ">(") for opener, *_ in syntax.substitutions)
    )
    programs = {texts[0] for texts in _commands(syntax)}
    if programs & {"module", "ml"}:
        before.insert(0, MODULES)
    pipes = [stages for stages in syntax.pipes if syntax.is_understood]
    marked = [stages for stages in pipes if not any(_reads_state(syntax, stage) for stage in stages[:-1])]
    has_unmarked = bool(
        programs & {"source", ".", "eval"} or syntax.has_hidden_code or not syntax.is_understood
    ) or len(marked) < len(pipes)
    if has_unmarked or "\n" in syntax.source.strip():
        before.append(REPORT)
    if has_unmarked or syntax.substitutions:
        before.append(INHERIT)
    if has_unmarked or jobs:
        before += [f"_iel_killed='{KILLED if _kills_by_other_means(syntax) else ''}';", JOBS]
    if is_supervised:
        before += [NOTE, SUBSTITUTION]
    if pipes:
        before += [STAGE, WITNESS]
    if has_unmarked:
        before += [UNMARKED, QUESTIONS]
    if syntax.is_understood:
        # Bash forgets all but the last status of a pipe that ended as a job, so a subshell holds it.
        ends = {job.start: job.end for job in jobs if not _kills_by_other_means(syntax)}
        piped = [Span(stages[0].start, stages[-1].end) for stages in pipes]
        piped = [span for span in piped if syntax.source[span.end : ends.get(span.start, 0)].strip() == "&"]
        # Of two that begin together, the outer opens first. Of two that end together, it closes last.
        wraps = sorted(
            [*((span, " ( ", " ) ") for span in piped), *_stages(syntax), *_substitutions(syntax)],
            key=lambda wrap: (wrap[0].start, -wrap[0].end, "_iel_substitution" not in wrap[1]),
        )
        for job in jobs:
            kind = "pipe" if any(span.start == job.start for span in piped) else "plain"
            insertions.append((job.end, f' "${{_iel_job-:}}" {syntax.line(job.start)} {kind};'))
        insertions += [(span.end, closer) for span, _, closer in reversed(wraps)]
        insertions += [(span.start, opener) for span, opener, _ in wraps]
        if has_unmarked or jobs:
            after = f"\n\n{AFTER_JOBS}"
            insertions += [(word.start, '${_iel_leave+"$_iel_leave"} ') for word in _exits(syntax)]
        if has_unmarked:  # The traps leave alone a command that has one of IEL's names.
            lasts = {stages[-1].start for stages in marked}
            insertions += [(word.end, " ${_iel_marked-}") for word in _programs(syntax, lasts)]
        # An error in arithmetic ends only the outermost command. Braces would put off what `shopt` changes.
        is_closed = all(body.end < len(syntax.source) for _, body in syntax.documents)
        if syntax.arithmetic and is_closed and not re.search(r"\bshopt\b|\bset \+\w*e", syntax.source):
            before, after = [*before, "{"], "\n\n}" + after
    return Checks(re.sub(r"\n *", " ", " ".join(before)), insertions, after, is_supervised)


def _programs(syntax: Syntax, starts: set[int]) -> Iterator[Span]:
    """The program of each simple command that starts at one of those."""
    for words in syntax.commands:
        if words and words[0].start in starts and syntax.text(words[0]) not in ("for", "select", "[["):
            yield from [word for word in words if not ASSIGNMENT.match(syntax.source, *word)][:1]


def _exits(syntax: Syntax) -> Iterator[Span]:
    for words in filter(None, syntax.commands):
        if syntax.text(words[0]) == "exit" or (syntax.text(words[0]) == "exec" and words[1:]):
            yield words[0]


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
    text = LITERAL.sub(lambda found: re.sub(r"\\.", "", found[1] or ""), syntax.text(span).strip())
    return bool(OF_THE_SHELL.search(re.split(r"[;\n]|&&|\|\|", text, maxsplit=1)[0]))


def _stages(syntax: Syntax) -> Iterator[tuple[Span, str, str]]:
    for stages in syntax.pipes:
        texts = [syntax.text(stage) for stage in stages]
        for index, stage in enumerate(stages[:-1]):
            if stage.end > stage.start and not _reads_state(syntax, stage):
                # `tail -f` ends when it sees that its reader has gone, which a `cat` would hide.
                may_be_cut = "python" in texts[index] or any(map(READS_A_PART.search, texts[index + 1 :]))
                is_watched = may_be_cut and not texts[index].startswith("tail")
                witness = ' | "${_iel_witness-cat}"' if is_watched else ""
                # After a here-document, bash 5.2 would drop a `;`, and miscount lines without the braces.
                yield stage, ' { ( trap "${_iel_stage-}" EXIT && ( ', f" ){witness} ); }}"


def _substitutions(syntax: Syntax) -> Iterator[tuple[Span, str, str]]:
    assignments = [
        Span(words[0].start, words[-1].end)
        for words in syntax.commands
        if words and all(ASSIGNMENT.match(syntax.source, *word) for word in words)
    ]
    for opener, body, last_pipe in syntax.substitutions:
        text = syntax.text(body).strip()
        if not text or re.fullmatch(r"<[^<|;&]*|#.*", text) or _reads_state(syntax, body):
            continue
        if opener in ("<(", ">("):
            kind = "reader" if opener == ">(" else "writer"
            yield body, f' "${{_iel_substitution-:}}" {kind} {syntax.line(body.start)}; ( ', " )"
            for stage in last_pipe:
                if ANSWERS_NO.match(syntax.text(stage)):
                    yield stage, " ( ", " || exit $(($? == 1 ? 0 : $?)) )"
            if opener == ">(":  # The script may end before this has said that it is there.
                yield Span(body.start - 2, body.end + 1), '$("${_iel_note-:}" expected 0 0)', ""
        elif not any(span.start < body.start < span.end for span in assignments):
            # Bash drops its status, so stopping it half way would only lose the rest of its text.
            yield body, " set +e; ", ""
