"""A pipeline of files beside Snakemake: two copying steps for each sample, from start to exit."""

import sysconfig
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.launching import IEL, execute, require
from benchmarks.overhead import WORKERS, rounded

SAMPLES = 500
WORKFLOW = """
modules:
  first:
    each: &samples {sample: {match: "raw/*.txt"}}
    shell: cp raw/{{sample}}.txt {{outputs.copy}}
    reads: ["raw/{{sample}}.txt"]
    outputs: {copy: "middle/{{sample}}.txt"}
  second:
    each: *samples
    shell: cp {{first.outputs.copy}} {{outputs.copy}}
    outputs: {copy: "final/{{sample}}.txt"}
"""
SNAKEFILE = """
SAMPLES, = glob_wildcards("raw/{sample}.txt")
rule all:
    input: expand("final/{sample}.txt", sample=SAMPLES)
rule first:
    input: "raw/{sample}.txt"
    output: "middle/{sample}.txt"
    shell: "cp {input} {output}"
rule second:
    input: "middle/{sample}.txt"
    output: "final/{sample}.txt"
    shell: "cp {input} {output}"
"""
SYSTEMS: dict[str, list[object]] = {
    "IEL": [IEL, "run", "-n", WORKERS + 1, "--run-dir", "run", "--resume", "--quiet"],
    "Snakemake": [Path(sysconfig.get_path("scripts"), "snakemake"), "--cores", WORKERS, "--quiet", "all"],
}


def measure(words: list[object]) -> list[float]:
    """The seconds of a first run, of one with nothing to do, and of one after a sample has changed."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "workflow.yaml").write_text(WORKFLOW)
        (folder / "Snakefile").write_text(SNAKEFILE)
        (folder / "raw").mkdir()
        for sample in range(SAMPLES):
            (folder / f"raw/s{sample}.txt").write_text(f"sample {sample}\n")
        seconds, times = [], {}
        for edit, made in ((None, SAMPLES), (None, 0), ("raw/s7.txt", 1)):
            if edit:
                (folder / edit).write_text("edited\n")
            began = perf_counter()
            execute(words, {"IEL_MODELS": str(folder / "models")}, cwd=folder)
            seconds.append(perf_counter() - began)
            before, times = times, {path: path.stat().st_mtime_ns for path in folder.glob("final/*")}
            require(len(times.items() - before.items()) == made, f"{words[0]} did not make {made} files.")
            is_right = (path.read_text() == (folder / "raw" / path.name).read_text() for path in times)
            require(all(is_right), f"{words[0]} made a wrong file.")
        return seconds


def main(repeats: int = 3) -> None:
    samples = [[measure(words) for words in SYSTEMS.values()] for _ in range(repeats)]
    print(f"{SAMPLES} samples, two steps, {WORKERS} workers, median of {repeats}.\n")
    print(f"| Run | {' | '.join(SYSTEMS)} | Ratio |\n|---|---:|---:|---:|")
    for row, title in enumerate(("The first", "With nothing to do", "After one sample has changed")):
        ours, theirs = (median(sample[system][row] for sample in samples) for system in range(2))
        print(f"| {title} | {rounded(ours)} s | {rounded(theirs)} s | {rounded(theirs / ours)} |")


if __name__ == "__main__":
    main()
