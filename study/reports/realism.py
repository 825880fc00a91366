"""The page that sets simulators beside people. It is made from likeness.json alone."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from study.common.formatting import MISSING, interval, number
from study.reports.document import Block, Bullets, Cell, Paragraph, Picture, Report, Section, Table
from study.reports.drawing import BAND, INK, RULE, STYLES, drawing, svg
from study.reports.realism_summary import MEASURES, matches, notices, people_label

Json = dict[str, Any]

_GROWTHS = ("variance_growth", "peoples_variance_growth")
_METHOD = (
    "Each simulator plays one chat in place of each held-out one, with that person's scenario. "
    "Intervals are 95%, over chats, and say nothing of another fit.",
    "The prompted simulator is the base model, told the person's traits and asked at each turn "
    "whether it leaves. A label that describes a whole chat is drawn from those that were fitted.",
    "The recorded agent answers with what the real agent said to a similar message, at about "
    "the same point of another held-out chat. It has that agent's manner, and no memory.",
    "Sentiment is model-labelled, by VADER's English word list, from −1 to 1. Diversity is the "
    "share of distinct word pairs, in samples of one size.",
    "A simulator's outcome is the mean under its own probabilities, so it varies less than a "
    "person's.",
    "Variance growth is the factor by which the variance of the user's words so far grows with "
    "each turn, among chats that reach it.",
)


def report(found: Json) -> Report:
    rows, shown = _rows(found), [key for key in MEASURES if found["people"][key]]
    header = ["User", *(MEASURES[key] for key in shown)]
    beside: list[Block] = [Paragraph(text, "notice") for text in notices(found)]
    beside += [
        Picture(
            "means",
            _means_figure(rows, shown),
            f"Means with 95% intervals. The band is that of the {people_label(found)}.",
        ),
        Table(
            "Means, with 95% intervals",
            [*header, "Diversity", "Chats"],
            [
                [
                    label,
                    *(_estimate(row[key]) for key in shown),
                    number(row["diversity"]),
                    str(row["chats"]),
                ]
                for label, row in rows
            ],
            note=f"The outcome is the answer to: {found['outcome']}" if found["outcome"] else "",
        ),
        Table(
            f"Differences from the {people_label(found)}",
            header,
            [
                [label, *(_estimate(row["from_people"][key]) for key in shown)]
                for label, row in rows[1:]
            ],
        ),
    ]
    likelihood = Table(
        "Loss on the held-out turns, in nats a word. Lower is closer.",
        ["Simulator", "Loss", "From the prompted one"],
        [
            [one["name"], _estimate(one["nats_a_word"]), _estimate(one["nats_from_prompted"])]
            for one in found["simulators"]
        ],
        note="No simulator sees the rest of the chat. One that has a label or a state is charged "
        "for not knowing it, so its figure is an upper bound.",
    )
    return Report(
        title=f"Simulators beside {people_label(found)}",
        subtitle=f"{found['people']['chats']:,} held-out chats of {found['source']['name']}",
        banner="Simulated participants. None of this is evidence about people."
        * found["source"]["simulated"],
        sections=[
            Section("How they chat", beside),
            Section("Likelihood", [likelihood]),
            Section("Variance as a chat goes on", list(_variance(rows))),
            Section("Method", [Bullets([*_METHOD, *filter(None, [found["source"]["credit"]])])]),
        ],
    )


def _rows(found: Json) -> list[tuple[str, Json]]:
    return [(people_label(found).capitalize(), found["people"]), *matches(found)]


def _estimate(value: Json | None) -> Cell:
    if value is None:
        return Cell(MISSING)
    return Cell(number(value["estimate"]), interval(value["ci_low"], value["ci_high"]))


def _variance(rows: Sequence[tuple[str, Json]]) -> Iterator[Block]:
    if not any(row["variance_growth"] for _, row in rows):
        yield Paragraph("This needs ten chats with three turns or more, whose lengths vary.")
        return
    yield Picture("variance", _variance_figure(rows), "The variance of the user's words so far.")
    growth: list[list[Cell | str]] = [
        [label, str(row["growth_turns"]), *(_estimate(row[key]) for key in _GROWTHS)]
        for label, row in rows[1:]
    ]
    header = ["Simulator", "Over turns", "Its factor", f"{rows[0][0]}, over as many"]
    yield Table("Growth with each turn", header, growth)


def _styles() -> Iterator[tuple[str, str]]:
    yield INK, "o"
    yield from cycle(STYLES)


def _means_figure(rows: Sequence[tuple[str, Json]], keys: Sequence[str]) -> str:
    with drawing():
        height = len(keys) * (0.6 + 0.22 * len(rows))
        figure = Figure(figsize=(4.8, height), layout="constrained")
        for axes, key in zip(figure.subplots(len(keys), squeeze=False)[:, 0], keys, strict=True):
            for at, ((_, row), (colour, marker)) in enumerate(zip(rows, _styles(), strict=False)):
                if value := row[key]:
                    axes.plot(value["estimate"], at, marker=marker, color=colour, ms=5)
                if value and value["ci_low"] is not None:
                    axes.hlines(at, value["ci_low"], value["ci_high"], color=colour, lw=1.4)
                    if at == 0:
                        axes.axvspan(value["ci_low"], value["ci_high"], color=BAND, zorder=0)
            axes.set_yticks(range(len(rows)), [label[:40] for label, _ in rows])
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.set_title(MEASURES[key], loc="left", fontsize=9, fontweight="bold")
            axes.spines[["top", "right", "left"]].set_visible(False)
            axes.tick_params(left=False)
        return svg(figure)


def _variance_figure(rows: Sequence[tuple[str, Json]]) -> str:
    with drawing():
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
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=RULE, lw=0.6)
        labels = [label[:60] for label, _ in rows]
        figure.legend(handles, labels, loc="outside lower center", frameon=False)
        return svg(figure)
