"""The report's plots: estimates with their intervals, and histograms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from study.analysis.planned import ContrastResult
from study.analysis.sample import OutcomeData
from study.analysis.transfer import Transfer
from study.protocol.analysis_spec import Variable
from study.reports.drawing import (
    BAND,
    INK,
    LINE,
    QUIET,
    RULE,
    STYLES,
    WIDTH,
    Canvas,
    drawing,
    svg,
    width_of,
    wrapped,
)
from study.reports.report.analysed_study import AnalysedStudy, Estimate, centre
from study.stats.arrays import Floats

# More than this would be too many to tell apart.
_MOST_SIMULATORS = 6
_HISTOGRAMS_A_ROW, _MOST_BARS = 3, 11
# In inches.
_WIDEST_LABEL, _WIDEST_ARM, _AXIS, _COUNTS = 2.0, 1.3, 0.55, 0.5


@dataclass(frozen=True)
class Series:
    label: str
    # One for each row.
    estimates: Sequence[Estimate | None]
    simulator: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    axis: str
    # Each row's name, and a quieter line beneath it.
    rows: Sequence[tuple[str, str]]
    series: Sequence[Series]
    # Written to the right of the rows.
    remarks: Sequence[str] = ()
    zero: bool = False
    smallest_effect: float | None = None

    @property
    def title_lines(self) -> list[str]:
        return wrapped(self.title, WIDTH - 0.5)

    @property
    def row_height(self) -> float:
        lines = max(len(wrapped(name, _WIDEST_LABEL)) for name, _ in self.rows) + 1
        lines = max([lines, *(one.count("\n") + 1 for one in self.remarks)])
        return max(lines * LINE, 0.115 * len(self.series)) + 0.12

    @property
    def legend(self) -> list[list[str]]:
        return [wrapped(one.label, WIDTH - 2.8) for one in self.series if len(self.series) > 1]

    @property
    def height(self) -> float:
        lines = len(self.title_lines) + 0.6 + 1.15 * sum(map(len, self.legend))
        return lines * LINE + len(self.rows) * self.row_height + _AXIS


def contrasts(study: AnalysedStudy, outcomes: Sequence[Variable]) -> str:
    """Return a forest plot of each outcome's contrasts."""
    plots = []
    for outcome in outcomes:
        tests = study.results.tests_of(outcome.name)
        rows = [
            (study.pair(one.comparison), f"n = {one.contrast.n} and {one.contrast.n_control}")
            for one in tests
        ]
        plot = Plot(
            title=outcome.label,
            axis="Arm minus control, with 95% interval",
            rows=rows,
            series=[Series(study.who, [one.contrast for one in tests])],
            remarks=[_remark(study, one) for one in tests],
            zero=True,
            smallest_effect=outcome.smallest_effect,
        )
        plots.append(plot)
    return _interval_figure(plots, study.banner)


def _remark(study: AnalysedStudy, test: ContrastResult) -> str:
    found, fmt = test.contrast, study.number_format(test.comparison.outcome)
    if found.note:
        return "not estimable"
    estimate = "ranks only" if found.estimate is None else fmt.with_interval(found)
    return "\n".join([f"{estimate} *" if found.significant else estimate, *study.p_values(found)])


def people_and_panel(study: AnalysedStudy, transfer: Transfer) -> str:
    """Return a plot of each arm's mean with people, and with each simulator."""
    arms, simulators, post_hoc = transfer.arms, study.design.simulators, study.panel_suffix
    too_many = len(simulators) > _MOST_SIMULATORS
    series = [Series(study.who.capitalize(), [one.people for one in arms])]
    if too_many or len(study.held_out) > 1:
        series.append(Series(f"Mean of the held-out panel{post_hoc}", [one.panel for one in arms]))
    for simulator in () if too_many else simulators:
        counts = sorted({one.episodes[simulator.name] for one in arms})
        n = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        label = f"{simulator.name} ({simulator.use}{post_hoc}; n = {n} an arm)"
        means = [one.simulators.get(simulator.name) for one in arms]
        series.append(Series(label, means, simulator=True))
    rows = [(one.arm, f"n = {one.n}") for one in arms]
    plot = Plot(transfer.outcome.label, "Mean, with 95% interval", rows, series)
    return _interval_figure([plot], study.banner)


@drawing()
def _interval_figure(plots: Sequence[Plot], banner: str) -> str:
    labels = [text for plot in plots for row in plot.rows for text in row]
    left = min(max(map(width_of, labels)), _WIDEST_LABEL) + 0.25
    remarks = [line for plot in plots for one in plot.remarks for line in one.split("\n")]
    right = WIDTH - 0.25 - min(0.85 * max(map(width_of, remarks), default=0), WIDTH / 2.5)
    canvas, top = Canvas(sum(plot.height for plot in plots), banner), 0.0
    for plot in plots:
        _draw_intervals(canvas, plot, left, right, top)
        top += plot.height
    return svg(canvas.figure)


def _draw_intervals(canvas: Canvas, plot: Plot, left: float, right: float, top: float) -> None:
    canvas.text(0, top + 0.03, "\n".join(plot.title_lines), va="top", weight="bold")
    top += (len(plot.title_lines) + 0.6) * LINE
    height = len(plot.rows) * plot.row_height
    axes = canvas.axes(left, top, right - left, height)
    styles = _styles(plot.series)
    for index, (series, style) in enumerate(zip(plot.series, styles, strict=True)):
        offset = (index - (len(plot.series) - 1) / 2) * 0.115 / plot.row_height
        for row, found in enumerate(series.estimates):
            if found is None or (value := centre(found)) is None:
                continue
            if found.ci_low is not None and found.ci_high is not None:
                ends = [found.ci_low, found.ci_high]
                axes.plot(ends, [row + offset] * 2, color=style["color"], lw=1.3)
            axes.plot(value, row + offset, **style)
    if plot.smallest_effect:
        axes.axvspan(-plot.smallest_effect, plot.smallest_effect, color="#e8eae6", lw=0, zorder=0)
    if plot.zero:
        axes.axvline(0, color=QUIET, lw=0.8, zorder=1)
    else:
        axes.grid(axis="x", color=RULE, lw=0.6)
        for row in range(0, len(plot.rows), 2):
            axes.axhspan(row - 0.5, row + 0.5, color=BAND, lw=0, zorder=0)
    axes.set_ylim(len(plot.rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(max(int((right - left) / 0.75), 2)))
    canvas.text(
        (left + right) / 2, top + height + 0.33, plot.axis, ha="center", size=8, color=QUIET
    )

    for row, (name, detail) in enumerate(plot.rows):
        lines, middle = wrapped(name, _WIDEST_LABEL), top + (row + 0.5) * plot.row_height
        canvas.text(0, middle - LINE / 2, "\n".join(lines))
        canvas.text(0, middle + len(lines) * LINE / 2, detail, size=8, color=QUIET)
        if plot.remarks:
            canvas.text(WIDTH - 0.02, middle, plot.remarks[row], ha="right", size=8)
    y = top + height + _AXIS
    for lines, style in zip(plot.legend, styles, strict=False):
        x, up = canvas.place(left + 0.05, y + LINE / 2.6)
        canvas.figure.add_artist(Line2D([x], [up], **style))
        canvas.text(left + 0.2, y, "\n".join(lines), va="top", size=8)
        y += 1.15 * LINE * len(lines)


def _styles(series: Sequence[Series]) -> list[dict[str, Any]]:
    """Participants are a filled circle and the panel's mean a filled diamond. Others are open."""
    colours, solid = cycle(STYLES), iter([(INK, "o"), (QUIET, "d")])
    styles = []
    for one in series:
        colour, marker = next(colours if one.simulator else solid)
        face = "white" if one.simulator else colour
        styles.append({"color": colour, "marker": marker, "markerfacecolor": face, "ms": 5})
    return styles


@drawing()
def histograms(outcomes: Sequence[OutcomeData], banner: str) -> str:
    """Return a small histogram for each arm and outcome."""
    arms = outcomes[0].design.arms
    labels = [wrapped(arm, _WIDEST_ARM) for arm in arms]
    left = min(max(map(width_of, arms)), _WIDEST_ARM) + 0.2
    width = (WIDTH - left) / min(len(outcomes), _HISTOGRAMS_A_ROW)
    titles = [wrapped(one.outcome.label, width - 0.25) for one in outcomes]
    row, heading = max(0.36, LINE * max(map(len, labels))), LINE * (max(map(len, titles)) + 0.3)
    band = heading + row * len(arms) + 0.38
    canvas = Canvas(band * math.ceil(len(outcomes) / _HISTOGRAMS_A_ROW), banner)
    for index, (data, title) in enumerate(zip(outcomes, titles, strict=True)):
        down, across = divmod(index, _HISTOGRAMS_A_ROW)
        x, y = left + width * across, band * down + heading
        canvas.text(x, y - 0.04, "\n".join(title), va="bottom", weight="bold", size=8.5)
        _draw_bars(canvas.axes(x, y, width - _COUNTS - 0.08, row * len(arms)), data)
        for place, (arm, label) in enumerate(zip(arms, labels, strict=True)):
            middle, n = y + row * (place + 0.55), len(data.cell(arm))
            canvas.text(x + width - _COUNTS - 0.05, middle, f"n = {n}", size=7, color=QUIET)
            if across == 0:
                canvas.text(0, middle, "\n".join(label))
    return svg(canvas.figure)


def _draw_bars(axes: Axes, data: OutcomeData) -> None:
    edges, whole = _edges(data)
    cells = [data.cell(arm) for arm in data.design.arms]
    shares = np.array([np.histogram(cell, edges)[0] / (len(cell) or 1) for cell in cells])
    gap, floors = 0.06 * (edges[1] - edges[0]), np.arange(len(cells)) + 0.82
    bars = [
        [(start + gap, floor), (start + gap, top), (end - gap, top), (end - gap, floor)]
        for floor, own in zip(floors, 0.72 * shares / shares.max(), strict=True)
        for start, end, top in zip(edges, edges[1:], floor - own, strict=False)
        if top < floor
    ]
    axes.add_collection(PolyCollection(bars, facecolors=STYLES[0][0], linewidths=0))
    axes.hlines(floors, edges[0], edges[-1], color=RULE, lw=0.6, zorder=0)
    means = np.array([np.mean(cell) if cell else np.nan for cell in cells])
    axes.plot(means, floors + 0.09, ls="", marker="^", ms=3.5, color=INK, mew=0)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(len(cells) + 0.05, 0))
    axes.xaxis.set_major_locator(
        MaxNLocator(8 if whole else 5, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1)
    )


def _edges(data: OutcomeData) -> tuple[Floats, bool]:
    """Return the bars' edges, and whether each bar is one whole number."""
    values, outcome = data.values[data.observed], data.outcome
    seen = [one for one in (outcome.minimum, outcome.maximum) if one is not None]
    low, high = min([values.min(), *seen]), max([values.max(), *seen])
    if high - low < _MOST_BARS and not np.any(np.append(values, [low, high]) % 1):
        return np.arange(low - 0.5, high + 1, dtype=float), True
    # The end bars are centred on the scale's ends, where values often pile up.
    step = (high - low) / 8 or max(abs(low), 1)
    return low + step * (np.arange(10.0) - 0.5), False
