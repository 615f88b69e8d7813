"""Keeps the ranks of a task, which all run its script, from writing over one another's output."""

import re
from collections.abc import Iterable, Iterator

from iel.workflow.shell_syntax import Span, Syntax

TEE = """sh -c 'tee "$@" </dev/null && exec tee -a "$@"' tee"""
OF_THE_RANK = re.compile(r"^hostname\b|\$(\{?(IEL_SEAT|HOSTNAME|SLURM_PROCID|\w+_RANK(ID)?)|\(hostname)\b")
ONE_RANK = (
    "this would run on one rank, since a script that has a launcher is run once. "
    "Start it by mpiexec here too, or leave out every launcher, and IEL starts the ranks."
)
# It is followed by the command's words, which show only now whether they hold a launcher.
NEEDS_LAUNCHER = (
    "_iel_launch=_iel_launch; _iel_launch() { [[ $* =~ mpiexec|mpirun|srun|aprun|jsrun|ibrun ]] || "
    f'{{ echo "$1: {ONE_RANK}" >&2; exit 1; }}; "$@"; }};'
)
CHOOSES = re.compile(r"\b(if|case|test)\s|\[\s|\(\(")


def sharing_outputs(syntax: Syntax, mpi_programs: Iterable[Span]) -> Iterator[tuple[Span, str]]:
    """The edits that make those programs, and the pipes after them, empty a file and then add to it.

    Every rank has emptied it by the end of MPI_Init. Other commands write the same bytes on every rank.
    """
    spans = set(mpi_programs) if syntax.is_understood else set()
    for name, body in syntax.functions:
        if any(body.start <= span.start < body.end for span in spans):
            spans |= {words[0] for words in syntax.commands if words and syntax.text(words[0]) == name}
    spans |= {
        Span(span.start, stages[-1].end)
        for span in spans
        for stages in syntax.pipes
        if stages[0].start <= span.start < stages[-1].end
    }

    def is_shared(words: list[Span]) -> bool:
        return any(span.start <= word.start < span.end for word in words[:1] for span in spans)

    for start, words, descriptor, target in syntax.outputs:
        end = len(syntax.source) if list(map(syntax.text, words)) == ["exec"] else target.start
        if is_shared(words) or any(start <= span.start < end for span in spans):
            if syntax.text(target).startswith(">("):
                spans.add(target)
            elif not syntax.text(target).startswith("/dev/"):
                yield Span(target.end, target.end), f" {descriptor}>>/dev/fd/{descriptor.replace('&', '1')}"
    for words in filter(is_shared, syntax.commands):
        if syntax.text(words[0]) == "tee" and ">(" not in syntax.source[words[0].end : words[-1].end]:
            yield words[0], TEE


def overwritten_file(syntax: Syntax) -> Span | None:
    """A file to which every rank would write something of its own, with nothing to put them in order."""
    for _, words, _, target in syntax.outputs:
        if (
            any(OF_THE_RANK.search(syntax.text(word)) for word in words)
            and re.match(r"echo|printf|hostname", syntax.text(words[0]))
            and not re.search(r"[$`]|^/dev/", syntax.text(target))
            and not CHOOSES.search(syntax.source, 0, target.start)
            and not any(syntax.text(earlier[0]) in ("cd", "pushd") for earlier in syntax.commands)
        ):
            return target
    return None
