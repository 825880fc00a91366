"""Lays out one measure's curves. A template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from app.runs.measures import Measure
from app.runs.summaries import Summary
from study.common.formatting import number

# The plot's edges in a 320 by 190 picture, which a phone shows at about its own size.
LEFT, RIGHT, TOP, BOTTOM = 44, 306, 12, 156
# More would be noise at this size, and would hide a line's dashes.
MAX_POINTS = 64
MAX_MARKERS = 9

Point = tuple[float, float]


@dataclass(frozen=True)
class LineStyle:
    """A line is told from the others by its dashes and its marker, as well as its colour."""

    colour: str
    dashes: str
    marker: str


STYLES = (
    LineStyle("#0072b2", "none", "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0"),
    LineStyle("#d55e00", "7 3", "m-3-3h6v6h-6z"),
    LineStyle("#000000", "2 3", "m0-4l4 7h-8z"),
    LineStyle("#009e73", "9 3 2 3", "m0-4l4 4l-4 4l-4-4z"),
    LineStyle("#aa4499", "4 3", "m0 4l4-7h-8z"),
    LineStyle("#997700", "13 3", "m-1-4h2v3h3v2h-3v3h-2v-3h-3v-2h3z"),
    LineStyle("#332288", "7 2 2 2 2 2", "m-4-3l8 6v-6l-8 6z"),
    LineStyle("#707070", "2 6", "m-1.5-4.5h3v9h-3z"),
)


@dataclass(frozen=True)
class Line:
    run: str
    style: LineStyle
    points: list[Point]
    markers: list[Point]
    warnings: list[Point]
    # For those who can't see it.
    description: str


@dataclass(frozen=True)
class Chart:
    measure: Measure
    lines: list[Line]
    # Each is a position and its label.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    # How many steps are averaged in a point, at most.
    pooled: int


def chart(measure: Measure, runs: Mapping[str, Summary]) -> Chart:
    """A run has the same style, and the steps the same scale, in every chart."""
    curves = {name: list(run.curves[measure.key].items()) for name, run in runs.items()}
    drawn = {name: _pooled(curve) for name, curve in curves.items() if curve}
    if not drawn:
        return Chart(measure, [], [], [], 1)
    values = [value for points in drawn.values() for _, value in points]
    last = max(1, *(run.steps for run in runs.values()), *(one[-1][0] for one in drawn.values()))
    # From zero, so that noise doesn't fill the picture and pass for a trend.
    low, high = min(0, *values), max(0, *values)
    high = high if high - low > 1e-9 else 1
    gap = _round_gap(high - low)
    levels = [gap * n for n in range(math.floor(low / gap), math.ceil(high / gap - 1e-9) + 1)]

    def place(step: float, value: float) -> Point:
        height = (value - levels[0]) / (levels[-1] - levels[0])
        x, y = LEFT + (RIGHT - LEFT) * step / last, BOTTOM - (BOTTOM - TOP) * height
        return round(x, 1), round(y, 1)

    lines = []
    for (name, run), style in zip(runs.items(), STYLES, strict=False):
        if name in drawn:
            points = [place(*point) for point in drawn[name]]
            ends = (curves[name][0], curves[name][-1])
            # A ring at every warning would hide the line.
            ringed = sorted({one.step for one in run.collapses[:1] + run.collapses[-1:]})
            warned = [place(step, _height(drawn[name], step)) for step in ringed]
            said = " to ".join(f"{number(value, 3)} at step {step}" for step, value in ends)
            markers = points[:: -math.ceil(len(points) / MAX_MARKERS)]
            lines.append(Line(name, style, points, markers, warned, f"{name}: {said}."))
    steps = range(0, int(last) + 1, max(1, int(_round_gap(last))))
    return Chart(
        measure,
        lines,
        x_ticks=[(place(step, 0)[0], f"{step:,}") for step in steps],
        y_ticks=[(place(0, level)[1], f"{level:.3g}".replace("-", "−")) for level in levels],
        pooled=max(math.ceil(len(curve) / MAX_POINTS) for curve in curves.values()),
    )


def _pooled(curve: Sequence[Point]) -> list[Point]:
    size = math.ceil(len(curve) / MAX_POINTS)
    groups = (curve[start : start + size] for start in range(0, len(curve), size))
    return [(fmean(x for x, _ in group), fmean(y for _, y in group)) for group in groups]


def _height(points: Sequence[Point], step: int) -> float:
    return min(points, key=lambda point: abs(point[0] - step))[1]


def _round_gap(span: float) -> float:
    """Return 1, 2 or 5 times a power of ten, which cuts the span into at most five."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(gap for size in (1, 2, 5, 10) if (gap := size * power) * 5 >= span * (1 - 1e-9))
