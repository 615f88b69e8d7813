"""Draws a Pareto front, and the chosen plan's timeline, as an image."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from iel.plan.graph import Front, Plan
from iel.workflow.errors import InputError, Problem
from iel.workflow.policy import Policy
from iel.workflow.writing import check_target, write_target

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".png", ".svg", ".pdf")


def check_plot_path(path: Path) -> None:
    """For callers to refuse a bad name before they plan."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(Problem(f"cannot be drawn. End its name in {', '.join(SUFFIXES)}.", str(path)))
    if not path.parent.is_dir():
        raise InputError(Problem("is in a folder that does not exist. Make the folder first.", str(path)))
    check_target(path, "--plot")


def write_plot(front: Front, policy: Policy, path: Path, sources: Iterable[Path] = ()) -> None:
    # A bare Figure, since pyplot would look for a display.
    from matplotlib.figure import Figure

    check_plot_path(path)
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    _draw_front(figure.add_subplot(1, 2, 1), front, policy)
    _draw_plan(figure.add_subplot(1, 2, 2), front.front[front.chosen])
    figure.savefig(image := BytesIO(), format=path.suffix[1:].lower(), dpi=130)
    write_target(path, image.getvalue(), "--plot", sources)


def _draw_front(axes: "Axes", front: Front, policy: Policy) -> None:
    seconds, joules = [plan.seconds for plan in front.front], [plan.joules for plan in front.front]
    axes.plot(seconds, joules, "o-", drawstyle="steps-post", markersize=4, linewidth=1, label="plans")
    label = "nearest" if front.unmet else "chosen"
    axes.plot(seconds[front.chosen], joules[front.chosen], "*", markersize=15, label=label)
    if policy.deadline is not None:
        axes.axvline(policy.deadline, color="tab:red", linestyle="--", label="deadline")
    if policy.max_energy is not None:
        axes.axhline(policy.max_energy, color="tab:red", linestyle=":", label="max_energy")
    axes.set(title="Pareto front", xlabel="seconds", ylabel="joules")
    axes.legend()


def _draw_plan(axes: "Axes", plan: Plan) -> None:
    spans: dict[str, list[tuple[float, float]]] = {}
    for slot in plan.tasks:
        spans.setdefault(slot.device, []).append((slot.start, slot.end - slot.start))
    names = sorted(spans)
    # Translucent, so that tasks which share a device's cores show darker. Thin bars need no outline.
    outline = 0.6 if len(plan.tasks) <= 200 else 0
    for row, name in enumerate(names):
        axes.broken_barh(spans[name], (row - 0.4, 0.8), alpha=0.6, edgecolor="white", linewidth=outline)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(title="The marked plan", xlabel="seconds")
    axes.invert_yaxis()
