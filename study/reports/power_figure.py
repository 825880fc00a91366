"""The planning tab's figure, apart from `planning.py` because Matplotlib is slow to import."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from textwrap import fill

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from study.reports.drawing import QUIET, STYLES, add_grid, drawing, svg


@drawing()
def power_figure(
    curves: Sequence[tuple[str, Mapping[int, float]]], *, target: int, wanted: float, widest: float
) -> str:
    """Return an SVG of each labelled curve of power by target, with a point at `target`."""
    labels = [fill(label, 55) for label, _ in curves]
    styles = zip(cycle(STYLES), cycle(["-", "--", "-.", ":"]))
    legend_lines = sum(1 + label.count("\n") for label in labels)
    figure = Figure(figsize=(4.8, 3.2 + 0.2 * legend_lines), layout="constrained")
    axes = figure.subplots()
    handles = []
    for (_, powers), ((colour, marker), dashes) in zip(curves, styles, strict=False):
        handles.append(Line2D([], [], color=colour, marker=marker, ls=dashes))
        axes.plot(list(powers), list(powers.values()), color=colour, ls=dashes, lw=1.6)
        if target in powers:
            axes.plot(target, powers[target], marker=marker, color=colour, ms=6, zorder=3)
    axes.axvline(target, color=QUIET, lw=0.9)
    axes.axhline(wanted, color=QUIET, lw=0.9, ls=(0, (2, 2)))
    above = axes.get_xaxis_transform()
    axes.text(target, 1.02, f"Target: {target:,}", transform=above, ha="center", fontsize=9)
    beside = axes.get_yaxis_transform()
    note = f"{100 * wanted:g}%\nwanted"
    axes.text(1.02, wanted, note, transform=beside, va="center", fontsize=9)
    axes.set(xlim=(0, widest), ylim=(0, 1.03), xlabel="Target, over all arms", ylabel="Power")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_grid(axes)
    figure.legend(
        handles, labels, loc="outside lower center", frameon=False, fontsize=9, handlelength=3
    )
    return svg(figure)
