"""A small histogram for each arm and outcome."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from study.analysis.sample import OutcomeData
from study.reports.drawing import INK, QUIET, RULE, STYLES, drawing
from study.reports.report.canvas import LINE, WIDTH, Canvas, width_of, wrapped
from study.stats.arrays import Floats

_COLUMNS, _MOST_BARS, _WIDEST_LABEL, _COUNTS = 3, 11, 1.3, 0.5


def histogram_figure(outcomes: Sequence[OutcomeData], mark: str) -> str:
    arms = outcomes[0].design.arms
    labels = [wrapped(arm, _WIDEST_LABEL) for arm in arms]
    left = min(max(map(width_of, arms)), _WIDEST_LABEL) + 0.2
    width = (WIDTH - left) / min(len(outcomes), _COLUMNS)
    titles = [wrapped(one.outcome.label, width - 0.25) for one in outcomes]
    row, heading = max(0.36, LINE * max(map(len, labels))), LINE * (max(map(len, titles)) + 0.3)
    band = heading + row * len(arms) + 0.38
    with drawing():
        canvas = Canvas(band * -(-len(outcomes) // _COLUMNS), mark)
        for index, (data, title) in enumerate(zip(outcomes, titles, strict=True)):
            x, y = left + width * (index % _COLUMNS), band * (index // _COLUMNS) + heading
            canvas.text(x, y - 0.04, "\n".join(title), va="bottom", weight="bold", size=8.5)
            _draw(canvas.axes(x, y, width - _COUNTS - 0.08, row * len(arms)), data)
            for place, (arm, label) in enumerate(zip(arms, labels, strict=True)):
                middle, n = y + row * (place + 0.55), len(data.cell(arm))
                canvas.text(x + width - _COUNTS - 0.05, middle, f"n = {n}", size=7, color=QUIET)
                if index % _COLUMNS == 0:
                    canvas.text(0, middle, "\n".join(label))
        return canvas.svg()


def _draw(axes: Axes, data: OutcomeData) -> None:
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
