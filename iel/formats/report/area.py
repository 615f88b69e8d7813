"""Amounts over time, one on top of another: busy workers by module, or watts."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from iel.formats.report import svg
from iel.formats.report.markup import Markup, element
from iel.formats.report.timeline import RIGHT_MARGIN, TOP

BINS = 400

Load = tuple[str, float, float, float]  # Its kind, its start and end, and the amount in between.


def binned(loads: Iterable[Load], seconds: float) -> dict[str, list[float]]:
    """Each kind's mean amount in each of BINS equal parts of the time."""
    changes: dict[str, list[float]] = {}
    for kind, start, end, amount in loads:
        own = changes.get(kind) or changes.setdefault(kind, [0.0] * (BINS + 2))
        for time, change in ((start, amount), (end, -amount)):
            part, share = divmod(min(max(time / seconds, 0.0), 1.0) * BINS, 1)
            own[int(part)] += change * (1 - share)
            own[int(part) + 1] += change * share
    return {kind: list(accumulate(own))[:BINS] for kind, own in changes.items()}


def draw_area(
    loads: Iterable[Load],
    seconds: float,
    name: str,
    colours: Mapping[str, str],
    *,
    limit: float | None = None,
    left: float = 70,
    width: int = 1100,
    height: int = 170,
) -> Markup:
    """An SVG. A dashed line marks `limit`."""
    by_colour: dict[str, list[list[float]]] = {}
    amounts = binned(loads, seconds)
    for kind, own in amounts.items():
        by_colour.setdefault(colours[kind], []).append(own)
    layers, tops = {}, [0.0] * BINS
    for colour, kinds in by_colour.items():
        layers[colour] = (tops, tops := [sum(column) for column in zip(tops, *kinds, strict=True)])
    highest = max(*tops, limit or 0.0) or 1.0
    right, bottom = width - RIGHT_MARGIN, height - 26
    across, up = svg.Scale(0, BINS, left, right), svg.Scale(0, highest * 1.06, bottom, TOP)
    marks = svg.ticks(0, highest * 1.06, 4 if limit is None else max(min(4, int(highest)), 1))
    shown = {kind: colour for kind, colour in colours.items() if kind in amounts}
    key, key_height = svg.legend(shown, left, height, width)
    middle = (TOP + bottom) / 2
    return svg.drawing(
        name,
        width,
        height + key_height,
        svg.x_axis(svg.time_ticks(seconds, width // 120), svg.Scale(0, seconds, left, right), TOP, bottom),
        svg.y_axis(marks, up, left, right),
        svg.text(name, 10, middle, "middle", transform=f"rotate(-90 10 {middle})"),
        (_layer(lower, upper, colour, across, up) for colour, (lower, upper) in layers.items()),
        None if limit is None else svg.rule(left, up(limit), right, up(limit), 0.6, "5 4"),
        key,
    )


def _layer(lower: list[float], upper: list[float], colour: str, across: svg.Scale, up: svg.Scale) -> Markup:
    there = [(up(amount), across(part + 1)) for part, amount in enumerate(upper)]
    back = [(up(amount), across(part)) for part, amount in enumerate(lower)][::-1]
    steps = [(f"V{y:.1f}", f"H{x:.1f}") for y, x in there + back]
    following = [*steps[1:], ("", "")]
    # A level stretch needs only its last step.
    kept = (
        rise + run
        for number, ((rise, run), (next_rise, _)) in enumerate(zip(steps, following, strict=True))
        if rise != next_rise or number == BINS - 1
    )
    return element("path", d=f"M{across(0):.1f} {up(lower[0]):.1f}{''.join(kept)}z", fill=colour)
