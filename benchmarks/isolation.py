"""What `isolate` costs a call that imports scikit-learn, beside a fresh interpreter for each."""

import sys
from statistics import median
from time import perf_counter

from benchmarks.launching import execute, require
from benchmarks.overhead import WORKERS, WORKLOADS, period, rounded, run_modules

CALLED = WORKLOADS.with_name("isolated_tasks.py")
FORKED, FRESH = 1000, 12


def iel_rates() -> tuple[float, float]:
    """From the first call to the last, and from the start of `mpiexec` to its exit."""
    run = run_modules({"call": {"call": f"{CALLED}:stamp", "copies": FORKED, "isolate": True}}, FORKED)
    stamps, processes = zip(*(task["result"] for task in run.tasks), strict=True)
    require(len(set(processes)) == FORKED, "two calls had one process.")
    return 1 / period(list(stamps), FORKED), FORKED / run.seconds


def fresh_rate() -> float:
    words = ["xargs", "-n1", f"-P{WORKERS}", sys.executable, CALLED]
    began = perf_counter()
    done = execute(words, {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}, stdin="x\n" * FRESH)
    seconds = perf_counter() - began
    require(len(done.stdout.splitlines()) == FRESH, f"xargs did not run {FRESH} calls.")
    return FRESH / seconds


def main(repeats: int = 3) -> None:
    samples = [(*iel_rates(), fresh_rate()) for _ in range(repeats)]
    steady, whole, fresh = map(median, zip(*samples, strict=True))
    print(f"{WORKERS} workers, journal on, median of {repeats}.\n")
    print("| Calls that import scikit-learn | Per s | Ratio |\n|---|---:|---:|")
    for title, rate in (
        (f"IEL with `isolate`, {FORKED:,} calls, from the first to the last", steady),
        ("The same, with the job's start and exit", whole),
        (f"A fresh interpreter for each, by `xargs -P{WORKERS}`", fresh),
    ):
        print(f"| {title} | {rounded(rate)} | {rounded(rate / fresh)} |")


if __name__ == "__main__":
    main()
