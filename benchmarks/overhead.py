"""What IEL adds to a task or a tuple, beside what a peer adds, on two workers.

Both sides run the same functions, which return the time. So a span runs from the first task to the last
by the tasks' own clocks, and leaves out the start-up of either side. Start-up has a row of its own.
"""

import argparse
import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

from benchmarks.launching import Run, execute, require, run_workflow
from iel.transport.launchers import mpiexec_words

WORKERS = 2
WORKLOADS = Path(__file__).resolve().with_name("workloads.py")
STAMP = f"{WORKLOADS}:stamp"
UNITS = {"ms": 1e3, "µs": 1e6, "s": 1}

Measure = Callable[[], float]  # The seconds that one task or one trip takes.


class Row(NamedTuple):
    title: str
    unit: str  # One of UNITS, or "per s".
    iel: Measure
    peer: Measure
    peer_name: str


def run_modules(modules: dict[str, Any], tasks: int) -> Run:
    with TemporaryDirectory() as scratch:
        file = Path(scratch) / "workflow.yaml"
        file.write_text(json.dumps({"modules": modules}, ensure_ascii=False), encoding="utf-8")
        return run_workflow(file, WORKERS, tasks)


def run_peer(*arguments: object, futures: bool = False, env: Mapping[str, str] | None = None) -> Any:
    """mpi4py.futures gets a rank for its master on top of the workers, as IEL does for its executive."""
    python = [sys.executable, "-m", "mpi4py.futures"] if futures else [sys.executable]
    words = [*mpiexec_words(WORKERS + futures), *python, "-m", "benchmarks.peers", *arguments]
    return json.loads(execute(words, env).stdout)


def period(stamps: list[float], tasks: int) -> float:
    require(len(stamps) == tasks and all(stamps), f"not all of {tasks} tasks gave a result.")
    return (max(stamps) - min(stamps)) / (tasks - 1)


def iel_stamps(modules: dict[str, Any], tasks: int) -> list[float]:
    return [task["result"] for task in run_modules(modules, tasks).tasks]


def iel_copies(tasks: int) -> float:
    return period(iel_stamps({"noop": {"call": STAMP, "copies": tasks}}, tasks), tasks)


def iel_instances(tasks: int) -> float:
    module = {"call": STAMP, "args": {"number": "{{n}}"}, "each": {"n": {"from": 1, "to": tasks}}}
    return period(iel_stamps({"noop": module}, tasks), tasks)


def peer_map(tasks: int, chunksize: int) -> float:
    return period(run_peer("mapped", tasks, chunksize, futures=True), tasks)


def iel_hop(tasks: int) -> float:
    """A chain of groups, so that every hop goes through the executive's dependencies."""
    chain = {f"hop{n}": {"call": STAMP, "depends": [f"hop{n - 1}"] if n else []} for n in range(tasks)}
    stamps = iel_stamps(chain, tasks)
    require(stamps == sorted(stamps), "a task of the chain ran before the one that it depends on.")
    return period(stamps, tasks)


def peer_hop(tasks: int) -> float:
    return period(run_peer("chained", tasks, futures=True, env={"MPI4PY_FUTURES_BACKOFF": "0"}), tasks)


def iel_two_ranks(tasks: int) -> float:
    module = {"call": f"{WORKLOADS}:allreduce", "size": 2, "copies": tasks}
    return period(iel_stamps({"pair": module}, tasks), tasks)


def peer_two_ranks(tasks: int) -> float:
    return period([run_peer("allreduce") for _ in range(tasks)], tasks)


def iel_programs(tasks: int) -> float:
    """A program returns no time, so here the span is the journal's."""
    found = run_modules({"program": {"command": ["/bin/true"], "copies": tasks}}, tasks).tasks
    return (max(task["end"] for task in found) - min(task["start"] for task in found)) / tasks


def peer_programs(tasks: int) -> float:
    """The span includes the start of xargs itself, which costs about as much as one more program."""
    began = perf_counter()
    done = execute(["xargs", "-t", "-n1", f"-P{WORKERS}", "/bin/true"], stdin="x\n" * tasks)
    seconds = perf_counter() - began
    require(done.stderr.count("/bin/true") == tasks, f"xargs did not start {tasks} programs.")
    return seconds / tasks


def iel_whole_job() -> float:
    return run_modules({"noop": {"call": STAMP}}, 1).seconds


def peer_whole_job() -> float:
    began = perf_counter()
    require(run_peer("single", futures=True) > 0, "the peer's task gave no result.")
    return perf_counter() - began


def iel_round_trip(size: int, trips: int) -> float:
    modules = {
        "serve": {"call": f"{WORKLOADS}:serve", "args": {"size": size, "trips": trips}, "with": ["echo"]},
        "echo": {"call": f"{WORKLOADS}:echo", "args": {"trips": trips}},
    }
    return run_modules(modules, 2).tasks[0]["result"]


def rows(scale: float) -> list[Row]:
    def sized(measure: Callable[..., float], *arguments: object, **counts: int) -> Measure:
        return partial(measure, *arguments, **{key: max(2, round(n * scale)) for key, n in counts.items()})

    def peer_round_trip(size: int, trips: int) -> float:
        return run_peer("round_trip", size, trips)

    noops = {"copies": sized(iel_copies, tasks=20_000), "each": sized(iel_instances, tasks=20_000)}
    maps = {
        "mpi4py.futures `map`": sized(partial(peer_map, chunksize=1), tasks=20_000),
        "mpi4py.futures `map`, `chunksize=32`": sized(partial(peer_map, chunksize=32), tasks=20_000),
    }
    table = [
        Row(f"No-op tasks, as `{key}`", "per s", ours, theirs, peer_name)
        for key, ours in noops.items()
        for peer_name, theirs in maps.items()
    ]
    table += [
        Row(
            "A dependent hop",
            "µs",
            sized(iel_hop, tasks=2000),
            sized(peer_hop, tasks=2000),
            "mpi4py.futures `submit`, then `result`, with no back-off",
        ),
        Row(
            "A two-rank task with an allreduce",
            "ms",
            sized(iel_two_ranks, tasks=2000),
            sized(peer_two_ranks, tasks=12),
            "A fresh `mpiexec -n 2`",
        ),
        Row(
            "`/bin/true`",
            "per s",
            sized(iel_programs, tasks=2000),
            sized(peer_programs, tasks=2000),
            "`xargs -P2`",
        ),
        Row("One task, from start to exit", "s", iel_whole_job, peer_whole_job, "mpi4py.futures"),
    ]
    for name, unit, size, trips in (("8 bytes", "µs", 8, 5000), ("64 MiB", "ms", 64 * 2**20, 6)):
        ours, theirs = sized(iel_round_trip, size, trips=trips), sized(peer_round_trip, size, trips=trips)
        table.append(Row(f"A tuple's round trip, {name}", unit, ours, theirs, "Raw `Send` and `Recv`"))
    return table


def rounded(value: float) -> str:
    """Three digits, which is more than two runs agree on."""
    return f"{float(f'{value:.3g}'):,.10g}"


def shown(seconds: float, unit: str) -> str:
    return f"{rounded(1 / seconds if unit == 'per s' else seconds * UNITS[unit])} {unit}"


def main(repeats: int = 3, scale: float = 1.0) -> None:
    table = rows(scale)
    samples: dict[Measure, list[float]] = {measure: [] for row in table for measure in (row.iel, row.peer)}
    # The sides take turns, so that a change in the machine's load reaches both.
    for _ in range(repeats):
        for measure, taken in samples.items():
            taken.append(measure())
    print(
        f"{WORKERS} workers, journal on, median of {repeats}. Over 1, the ratio means that IEL is faster.\n"
    )
    print("| Measure | IEL | Peer | Ratio | The peer |\n|---|---:|---:|---:|---|")
    for row in table:
        ours, theirs = median(samples[row.iel]), median(samples[row.peer])
        cells = (
            row.title,
            shown(ours, row.unit),
            shown(theirs, row.unit),
            rounded(theirs / ours),
            row.peer_name,
        )
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side (3)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of tasks (1)")
    main(**vars(parser.parse_args()))
