"""Estimates with their intervals, a row for each contrast or arm."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from study.reports.drawing import BAND, INK, QUIET, RULE, STYLES, drawing
from study.reports.report.canvas import LINE, WIDTH, Canvas, width_of, wrapped
from study.reports.report.evidence import Found, centre

_WIDEST_LABEL, _AXIS = 2.0, 0.55


@dataclass(frozen=True)
class Series:
    label: str
    # One for each row.
    found: Sequence[Found | None]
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


def interval_figure(plots: Sequence[Plot], mark: str) -> str:
    labels = [text for plot in plots for row in plot.rows for text in row]
    left = min(max(map(width_of, labels)), _WIDEST_LABEL) + 0.25
    remarks = [line for plot in plots for one in plot.remarks for line in one.split("\n")]
    right = WIDTH - 0.25 - min(0.85 * max(map(width_of, remarks), default=0), WIDTH / 2.5)
    with drawing():
        canvas, top = Canvas(sum(plot.height for plot in plots), mark), 0.0
        for plot in plots:
            _draw(canvas, plot, left, right, top)
            top += plot.height
        return canvas.svg()


def _draw(canvas: Canvas, plot: Plot, left: float, right: float, top: float) -> None:
    canvas.text(0, top + 0.03, "\n".join(plot.title_lines), va="top", weight="bold")
    top += (len(plot.title_lines) + 0.6) * LINE
    height = len(plot.rows) * plot.row_height
    axes = canvas.axes(left, top, right - left, height)
    styles = _styles(plot.series)
    for index, (series, style) in enumerate(zip(plot.series, styles, strict=True)):
        offset = (index - (len(plot.series) - 1) / 2) * 0.115 / plot.row_height
        for row, found in enumerate(series.found):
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
