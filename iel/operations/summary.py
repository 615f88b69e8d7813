"""How a run stands: what ran, what failed and why, and how busy the workers were."""

import shlex
import sys
from pathlib import Path
from time import time
from typing import Literal

import msgspec
from msgspec import Struct

from iel.journal.records import NO_RESULT, Planned
from iel.journal.tally import DeviceTotals, ModuleTotals, Tally
from iel.workflow.durations import show_seconds
from iel.workflow.errors import count
from iel.workflow.tasks import instance_label, task_id

MODULES_SHOWN = 20
FAILURES_SHOWN = 3
ERROR_LINES_SHOWN = 14
RESULT_WIDTH = 90

State = Literal["running", "done", "failed", "interrupted"]


class Summary(Struct):
    state: State
    name: str
    run_dir: str
    start: float
    seconds: float
    ranks: int
    workers: int
    busy: float  # The share of the workers' time that went to tasks.
    counts: dict[str, int]
    modules: dict[str, ModuleTotals]
    failures: dict[str, str]  # The first few, as are the skips.
    skips: dict[str, str]
    notes: list[str]
    devices: dict[str, DeviceTotals]
    plans: list[Planned]
    reused: int
    retries: int
    resume: str | None  # The command that goes on with a run that has work left.


def summarise(run_dir: Path, tally: Tally, alive: bool) -> Summary:
    launched, groups = tally.launched, tally.launched.groups
    state: State = tally.finished.state if tally.finished else "running" if alive else "interrupted"
    end = time() if state == "running" else tally.last_time
    running = tally.running.values() if state == "running" else ()
    counts = {
        key: sum(getattr(totals, key) for totals in tally.modules.values())
        for key in ("done", "failed", "skipped")
    }
    total = sum(totals.total for totals in tally.modules.values())
    counts |= {"running": len(running), "pending": total - sum(counts.values()) - len(running)}
    busy = tally.busy_seconds + sum((end - started.time) * len(started.ranks) for started in running)
    seconds = max(end - launched.time, 1e-9)
    return Summary(
        state,
        launched.name,
        str(run_dir),
        launched.time,
        seconds,
        len(launched.hosts),
        len(launched.workers),
        min(busy / seconds / len(launched.workers), 1.0),
        counts,
        tally.modules,
        {task_id(groups, failure.task): failure.error or "" for failure in tally.failures},
        {
            instance_label(groups[skip.first.group], skip.first.instance): skip.reason
            for skip in tally.skip_reasons
        },
        tally.notes,
        tally.by_device,
        tally.plans,
        launched.reused,
        tally.retries,
        _resume_command(run_dir, tally) if state in ("failed", "interrupted") else None,
    )


def _resume_command(run_dir: Path, tally: Tally) -> str | None:
    if tally.launched.file is None:
        return None
    return shlex.join(
        ["iel", "run", _shortest(tally.launched.file), "--run-dir", _shortest(str(run_dir)), "--resume"]
    )


def print_summary(summary: Summary, as_json: bool) -> None:
    text = msgspec.json.encode(summary).decode() if as_json else "\n".join(describe(summary))
    sys.stdout.write(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding) + "\n")
    sys.stdout.flush()


def headline(summary: Summary) -> str:
    states = ", ".join(f"{number:,} {state}" for state, number in summary.counts.items() if number)
    extras = [
        f"{number:,} {what}"
        for number, what in ((summary.reused, "reused"), (summary.retries, "retried"))
        if number
    ]
    return f"{states} ({', '.join(extras)})" if extras else states


def describe(summary: Summary) -> list[str]:
    when = "for" if summary.state == "running" else "in" if summary.state == "done" else "after"
    lines = [
        f"{summary.name}: {summary.state} {when} {show_seconds(summary.seconds)}. Tasks: "
        f"{headline(summary)}. "
        f"{count(summary.workers, 'worker')}, {summary.busy:.0%} busy.",
        *_module_lines(summary),
        *_plan_lines(summary),
    ]
    for note in summary.notes:
        lines += ["", note]
    for name, error in list(summary.failures.items())[:FAILURES_SHOWN]:
        first, *rest = error.splitlines() or [""]
        if len(rest) > ERROR_LINES_SHOWN:
            rest[1:-ERROR_LINES_SHOWN] = ["..."]
        lines += ["", f"{name} failed: {first}", *(f"  {line}" for line in rest)]
    if summary.counts["failed"] > FAILURES_SHOWN:
        lines += ["", f"... and {summary.counts['failed'] - FAILURES_SHOWN:,} more failed."]
    if summary.skips:
        lines.append("")
        lines += [
            f"Skipped in {name}: {reason}." for name, reason in list(summary.skips.items())[:FAILURES_SHOWN]
        ]
    if summary.resume:
        lines += ["", f"To go on from here: {summary.resume}"]
    folder = shlex.quote(_shortest(summary.run_dir))
    return [*lines, "", f"See more with `iel status {folder}` and `iel logs {folder}`."]


def _shortest(path: str) -> str:
    try:
        return str(Path(path).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return path


def _module_lines(summary: Summary) -> list[str]:
    modules = list(summary.modules.items())
    if len(modules) > MODULES_SHOWN:
        modules.sort(key=lambda item: (-item[1].failed, -item[1].seconds))
    rows = []
    for name, totals in modules[:MODULES_SHOWN]:
        states = [f"{totals.done:,}/{totals.total:,} done"]
        states += [
            f"{n:,} {state}" for n, state in ((totals.failed, "failed"), (totals.skipped, "skipped")) if n
        ]
        result = ""
        if totals.total == 1 and totals.result != NO_RESULT:
            result = msgspec.json.format(totals.result, indent=0).decode()
            result = "-> " + (result if len(result) <= RESULT_WIDTH else result[:RESULT_WIDTH] + "...")
        rows.append((name, ", ".join(states), show_seconds(totals.seconds) if totals.seconds else "", result))
    lines = _columns(rows)
    return lines + [f"  ... and {len(modules) - MODULES_SHOWN:,} more modules."] * (
        len(modules) > MODULES_SHOWN
    )


def _plan_lines(summary: Summary) -> list[str]:
    if not summary.plans:
        return []
    plan = summary.plans[-1]
    seconds, joules = plan.front[plan.chosen]
    lines = [
        "",
        f"{count(len(summary.plans), 'plan')} made. The last, by {plan.algorithm}, "
        f"for {count(plan.tasks, 'task')}: "
        f"{show_seconds(seconds)} and {joules:.3g} J ({plan.energy}), from a front of {len(plan.front)}.",
    ]
    lines += list({plan.unmet: None for plan in summary.plans if plan.unmet})[:1]
    rows = []
    for device, totals in summary.devices.items():
        compared = f"({show_seconds(totals.compared)} where {show_seconds(totals.predicted)} was predicted)"
        rows.append(
            (
                device,
                count(totals.tasks, "kernel"),
                show_seconds(totals.seconds),
                compared * bool(totals.predicted),
            )
        )
    return lines + _columns(rows)


def _columns(rows: list[tuple[str, str, str, str]]) -> list[str]:
    widths = [max((len(row[column]) for row in rows), default=0) for column in range(3)]
    return [f"  {a:{widths[0]}}  {b:{widths[1]}}  {c:>{widths[2]}}  {d}".rstrip() for a, b, c, d in rows]
