"""The page that shows how agents answered alone. It is made from calibration.json."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure

from study.common.formatting import interval, number
from study.reports.document import Cell, Picture, Report, Section, Table
from study.reports.drawing import RULE, STYLES, drawing, svg

Json = dict[str, Any]

COLUMNS = {
    "f1": "F1",
    "searches": "Searches",
    "hedged": "Hedge rate",
    "memory_f1": "F1 from memory",
    "malformed": "Malformed",
}
CURVES = {
    "searching": ("Probability of searching", "Accuracy from memory"),
    "hedging": ("Probability of hedging", "Accuracy"),
}


def report(runs: Mapping[str, Json]) -> Report:
    def table(caption: str, key: str, name: str) -> Table:
        rows: list[list[Cell | str]] = [
            [run, str(row["questions"]), *(_estimate(row[column]) for column in COLUMNS)]
            for run, found in runs.items()
            if (row := found[key].get(name))
        ]
        return Table(caption, ["Run", "Questions", *COLUMNS.values()], rows)

    def names(key: str) -> list[str]:
        return list(dict.fromkeys(name for found in runs.values() for name in found[key]))

    sections = [
        Section(
            f"Corpora that were {part}",
            [
                table("Means over test questions, with 95% intervals", "parts", part),
                Picture(
                    part.replace(" ", "-"),
                    _figure(
                        {
                            run: one["parts"][part]
                            for run, one in runs.items()
                            if part in one["parts"]
                        }
                    ),
                    "Each point is a quarter of the trials, in order of probability. A line that "
                    "falls is an agent that knows what it knows. AUROC is the chance that a wrong "
                    "answer has the higher probability, so 0.5 is no skill.",
                ),
            ],
        )
        for part in names("parts")
    ]
    sources = Section(
        "By corpus and library", [table(one, "sources", one) for one in names("sources")]
    )
    return Report("Answering alone", "One agent with one library", "", [*sections, sources])


def _estimate(value: Json) -> Cell:
    return Cell(number(value["mean"]), interval(value["ci_low"], value["ci_high"]))


def _figure(runs: Mapping[str, Json]) -> str:
    with drawing():
        figure = Figure(figsize=(4.8, 5 + 0.4 * len(runs)), layout="constrained")
        for axes, (key, labels) in zip(figure.subplots(2), CURVES.items(), strict=True):
            handles, names = [], []
            for (run, found), (colour, marker) in zip(runs.items(), cycle(STYLES), strict=False):
                chances, accuracies = ([one[at] for one in found[key]["bins"]] for at in (0, 1))
                handles += axes.plot(chances, accuracies, color=colour, marker=marker, ms=4)
                right, wrong, auroc = (found[key][one] for one in ("right", "wrong", "auroc"))
                names.append(f"{run[:30]}: {right} of {right + wrong} right, AUROC {number(auroc)}")
            axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(-0.02, 1.02), ylim=(-0.03, 1.03))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(color=RULE, lw=0.6)
            axes.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
        return svg(figure)
