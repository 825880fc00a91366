"""The page that sets simulators beside people. It is made from likeness.json alone."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from study.reports.document import Report
from study.reports.drawing import BAND, INK, STYLES, add_grid, drawing, svg
from study.reports.templating import render_report

Json = dict[str, Any]

_MEASURES = {
    "turns": "Turns",
    "words_a_turn": "Words a turn",
    "sentiment": "Sentiment",
    "outcome": "Outcome",
}


def people_label(found: Json) -> str:
    return "simulated participants" if found["source"]["simulated"] else "people"


def matches(found: Json) -> list[tuple[str, Json]]:
    """Return each simulator's figures against each agent, under a label."""
    return [
        (one["name"] + (f", with {row['agent']}" if len(one["against"]) > 1 else ""), row)
        for one in found["simulators"]
        for row in one["against"]
    ]


def measures(found: Json) -> dict[str, str]:
    """Return the key and the label of each measure that people have."""
    return {key: label for key, label in _MEASURES.items() if found["people"][key]}


def report(found: Json) -> Report:
    who = people_label(found)
    return render_report(
        "realism.html",
        found=found,
        who=who,
        rows=[(who.capitalize(), found["people"]), *matches(found)],
        measures=measures(found),
        means_figure=_means_figure,
        variance_figure=_variance_figure,
    )


def _styles() -> Iterator[tuple[str, str]]:
    yield INK, "o"
    yield from cycle(STYLES)


@drawing()
def _means_figure(rows: Sequence[tuple[str, Json]], titles: Mapping[str, str]) -> str:
    height = len(titles) * (0.6 + 0.22 * len(rows))
    figure = Figure(figsize=(4.8, height), layout="constrained")
    for axes, key in zip(figure.subplots(len(titles), squeeze=False)[:, 0], titles, strict=True):
        for at, ((_, row), (colour, marker)) in enumerate(zip(rows, _styles(), strict=False)):
            if value := row[key]:
                axes.plot(value["estimate"], at, marker=marker, color=colour, ms=5)
            if value and value["ci_low"] is not None:
                axes.hlines(at, value["ci_low"], value["ci_high"], color=colour, lw=1.4)
                if at == 0:
                    axes.axvspan(value["ci_low"], value["ci_high"], color=BAND, zorder=0)
        axes.set_yticks(range(len(rows)), [label[:40] for label, _ in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_title(titles[key], loc="left", fontsize=9, fontweight="bold")
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    return svg(figure)


@drawing()
def _variance_figure(rows: Sequence[tuple[str, Json]]) -> str:
    figure = Figure(figsize=(4.8, 3 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    handles = []
    for (_, row), (colour, marker) in zip(rows, _styles(), strict=False):
        values = [value or float("nan") for value in row["variance_by_turn"]]
        turns = range(1, len(values) + 1)
        handles += axes.plot(turns, values, color=colour, marker=marker, ms=4, lw=1.2)
    axes.set(xlabel="Turn", ylabel="Variance", yscale="log")
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_formatter("")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_grid(axes)
    labels = [label[:60] for label, _ in rows]
    figure.legend(handles, labels, loc="outside lower center", frameon=False)
    return svg(figure)
