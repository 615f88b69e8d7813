"""Replays public workflow traces, and compares each makespan with a bound that no schedule can beat.

The traces are read here a second time, without IEL's reader, so that an edge it lost would show.
"""

import argparse
import json
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from xml.etree import ElementTree

from benchmarks.launching import IEL, ROOT, execute, require, run_workflow

DATA = ROOT.parent / "shared" / "data"
WORKERS = 8
CREDIT = (
    "The WfFormat traces are real runs, collected by the WfCommons project. The DAX files come from the\n"
    "Pegasus workflow generator of USC/ISI, by way of WorkflowSim."
)


class Trace(NamedTuple):
    seconds: dict[str, float]
    edges: set[tuple[str, str]]  # Parent, then child.


def read_wfformat(path: Path) -> Trace:
    workflow = json.loads(path.read_bytes())["workflow"]
    tasks = workflow["specification"]["tasks"]
    measured = {task["id"]: task["runtimeInSeconds"] for task in workflow["execution"]["tasks"]}
    edges = {(parent, task["id"]) for task in tasks for parent in task["parents"]}
    edges |= {(task["id"], child) for task in tasks for child in task["children"]}
    return Trace({task["id"]: measured.get(task["id"], 0) for task in tasks}, edges)


def read_dax(path: Path) -> Trace:
    root = ElementTree.parse(path).getroot()
    # Some generated run times are negative.
    seconds = {job.attrib["id"]: max(0, float(job.attrib["runtime"])) for job in root.findall("{*}job")}
    edges = {
        (parent.attrib["ref"], child.attrib["ref"]) for child in root.findall("{*}child") for parent in child
    }
    return Trace(seconds, edges)


def bound(trace: Trace) -> float:
    """The longer of the critical path and the work per worker."""
    parents: dict[str, list[str]] = {task: [] for task in trace.seconds}
    for parent, child in trace.edges:
        parents[child].append(parent)
    ends: dict[str, float] = {}
    for task in TopologicalSorter(parents).static_order():
        ends[task] = trace.seconds[task] + max((ends[parent] for parent in parents[task]), default=0)
    return max(*ends.values(), sum(trace.seconds.values()) / WORKERS)


def replay(path: Path, time_scale: float, tasks: int) -> dict[str, dict[str, Any]]:
    with TemporaryDirectory() as scratch:
        file = Path(scratch) / "workflow.yaml"
        execute([IEL, "import", path, "-o", file, "--time-scale", time_scale])
        return {task["group"]: task for task in run_workflow(file, WORKERS, tasks).tasks}


def check(trace: Trace, time_scale: float, ran: dict[str, dict[str, Any]]) -> None:
    require(ran.keys() == trace.seconds.keys(), "the tasks that ran are not those of the trace.")
    for parent, child in trace.edges:
        require(ran[child]["start"] >= ran[parent]["end"], f"{child} started before {parent} had ended.")
    for name, task in ran.items():
        # The slack is for the rounding of Unix times, and for a clock that is being slewed.
        least = trace.seconds[name] * time_scale * 0.999 - 1e-5
        require(task["end"] - task["start"] >= least, f"{name} was shorter than the trace says.")


def main(seconds: float = 4.0) -> None:
    """Each trace is scaled so that its bound is `seconds`."""
    paths = [*sorted(DATA.glob("wfformat/*.json")), *sorted(DATA.glob("dax/*.xml"))]
    if not paths:
        print(f"Skipped the traces: there are none in {DATA / 'wfformat'} or {DATA / 'dax'}.")
        return
    print(f"{WORKERS} workers; each task sleeps.")
    print(f"Each trace is scaled so that its bound, max(critical path, work / {WORKERS}), is {seconds:g} s.")
    print(f"{CREDIT}\n")
    print("| Trace | Tasks | Edges, all kept | Makespan, s | Over the bound |\n|---|---:|---:|---:|---:|")
    for path in paths:
        trace = read_dax(path) if path.suffix == ".xml" else read_wfformat(path)
        time_scale = seconds / bound(trace)
        ran = replay(path, time_scale, len(trace.seconds))
        check(trace, time_scale, ran)
        makespan = max(task["end"] for task in ran.values()) - min(task["start"] for task in ran.values())
        sizes = f"{len(trace.seconds):,} | {len(trace.edges):,}"
        print(f"| {path.stem} | {sizes} | {makespan:.2f} | {makespan / seconds:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4.0, help="the bound that traces are scaled to (4)")
    main(parser.parse_args().seconds)
