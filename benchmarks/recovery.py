"""How long a resume takes to pass over finished work."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.launching import IEL, execute, require
from iel.transport.launchers import mpiexec_words

TASKS = 100_000
RANKS = 3


def main() -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "idle.py").write_text("def nothing():\n    pass\n")
        print(f"From the start of `mpiexec -n {RANKS}` to its exit, with {TASKS:,} no-op tasks.\n")
        print("| Tasks are | First run (s) | Resume, all reused (s) |\n|---|---|---|")
        for name, keys in [
            ("copies", {"copies": TASKS}),
            ("instances", {"each": {"n": {"from": 1, "to": TASKS}}}),
        ]:
            file = folder / f"{name}.yaml"
            file.write_text(json.dumps({"modules": {"idle": {"call": "idle.py:nothing", **keys}}}))
            words = [*mpiexec_words(RANKS), IEL, "run", file, "--run-dir", folder / name, "--json"]
            seconds = []
            for extra, reused in [([], 0), (["--resume"], TASKS)]:
                began = perf_counter()
                summary = json.loads(execute([*words, *extra]).stdout)
                seconds.append(perf_counter() - began)
                require(summary["counts"]["done"] == TASKS, "tasks were left undone.")
                require(summary["reused"] == reused, f"{summary['reused']} tasks were reused.")
            print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
