"""The page that shows how agents answered alone. It is made from calibration.json."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure

from study.common.formatting import number
from study.reports.document import Report
from study.reports.drawing import STYLES, add_grid, drawing, svg
from study.reports.templating import render_report

Json = dict[str, Any]

CURVES = {
    "searching": ("Probability of searching", "Accuracy from memory"),
    "hedging": ("Probability of hedging", "Accuracy"),
}


def report(runs: Mapping[str, Json]) -> Report:
    parts, sources = _by_run(runs, "parts"), _by_run(runs, "sources")
    return render_report("calibration.html", parts=parts, sources=sources, figure=_figure)


def _by_run(runs: Mapping[str, Json], key: str) -> dict[str, Json]:
    """Gather each part or source's rows from all the runs that have it."""
    rows: dict[str, Json] = {}
    for run, found in runs.items():
        for name, row in found[key].items():
            rows.setdefault(name, {})[run] = row
    return rows


@drawing()
def _figure(runs: Mapping[str, Json]) -> str:
    figure = Figure(figsize=(4.8, 5 + 0.4 * len(runs)), layout="constrained")
    for axes, (key, labels) in zip(figure.subplots(2), CURVES.items(), strict=True):
        handles, names = [], []
        for (run, found), (colour, marker) in zip(runs.items(), cycle(STYLES), strict=False):
            chances, accuracies = ([one[at] for one in found[key]["bins"]] for at in (0, 1))
            handles += axes.plot(chances, accuracies, color=colour, marker=marker, ms=4)
            right, wrong, auroc = (found[key][one] for one in ("right", "wrong", "auroc"))
            names.append(f"{run[:30]}: {right} of {right + wrong} right, AUROC {number(auroc)}")
        axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(-0.02, 1.02), ylim=(-0.03, 1.03))
        add_grid(axes)
        axes.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return svg(figure)
