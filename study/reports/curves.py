"""Figures of rewards and entropy over the steps of training, for a receipt or a comparison."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from study.reports.drawing import CAUTION, INK, QUIET, RULE, STYLES, drawing, svg
from study.runs.conditions import CONDITIONS

MEASURES = {
    "reward": "Training reward",
    "entropy": "Entropy (nats a token)",
    "selection_reward": "Selection reward",
    "held_out_reward": "Held-out reward",
    "looping": "Chats with a loop",
    "repeating": "Chats with a repeat",
}
# The last of the shared colours is a second blue, too like single's where the lines cross.
_CONDITION_STYLES = dict(
    zip(
        (name for name, one in CONDITIONS.items() if one.trains_policy),
        cycle([*STYLES[:-1], (INK, "X")]),
    )
)
_RUN_STYLES = [
    {"color": colour, "marker": marker, "ls": dashes}
    for dashes, (colour, marker) in product(("-", "--", ":", "-."), STYLES)
]
_COLLAPSE: dict[str, Any] = {"marker": "o", "ms": 10, "mfc": "none", "mew": 1.4, "ls": ""}
_START: dict[str, Any] = {"color": QUIET, "lw": 0.9, "ls": (0, (2, 2))}
_LONGEST_NAME = 32

Json = Mapping[str, Any]


def mean_curve(runs: Sequence[Json], measure: str) -> dict[int, float]:
    """Only at the steps that every run has, so that a mean never changes its members."""
    curves = [dict(run["curves"][measure]) for run in runs]
    shared = [step for step in curves[0] if all(step in curve for curve in curves)]
    return {step: fmean(curve[step] for curve in curves) for step in shared}


@drawing()
def of_runs(steps_by_run: Mapping[str, Sequence[Json]]) -> str:
    """Draw each run's reward and entropy, from its lines of `metrics.jsonl`."""
    columns = 3
    height = 2.4 + 0.22 * math.ceil(len(steps_by_run) / columns)
    figure = Figure(figsize=(7.2, height), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), ("reward", "entropy"), strict=True):
        for steps, style in zip(steps_by_run.values(), cycle(_RUN_STYLES)):
            curve = {one["step"]: one.get(measure) for one in steps}
            _plot(axes, curve, lw=1.2, **style)
        _label_steps(axes, MaxNLocator(integer=True))
        axes.set_ylabel(MEASURES[measure])
    return _with_legend(figure, axes.lines, [*map(_shortened, steps_by_run)], columns)


@drawing()
def of_conditions(conditions: Sequence[Json]) -> str:
    """Draw each trained condition's seeds and their mean, from its entry in `comparison.json`."""
    runs, columns = [run for one in conditions for run in one["runs"]], 4
    last = max(run["final"]["step"] for run in runs)
    keys = {one["name"]: Line2D([], [], ms=4, **_style(one)) for one in conditions}
    if any(_starts(runs, measure) for measure in MEASURES):
        keys["step 0"] = Line2D([], [], **_START)
    if any(run["collapse_steps"] for run in runs):
        keys["collapse warning"] = Line2D([], [], color=QUIET, **_COLLAPSE)
    figure = Figure(figsize=(6.8, 6.9 + 0.2 * math.ceil(len(keys) / columns)), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(3, 2).flat, MEASURES.items(), strict=True):
        for condition in conditions:
            _plot_condition(axes, condition, measure)
        for value in _starts(runs, measure):
            axes.axhline(value, zorder=1, **_START)
        if not any(run["curves"][measure] for run in runs):
            axes.text(0.5, 0.5, "Not recorded", ha="center", transform=axes.transAxes)
            axes.set_yticks([])
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_xlim(-0.04 * last, 1.04 * last)
        axes.margins(y=0.08)
        if measure in ("looping", "repeating"):
            axes.set_ylim(-0.08, 1.08)
        _label_steps(axes, MaxNLocator(6, integer=True, steps=[1, 2, 4, 5, 10]))
        axes.grid(axis="y", color=RULE, lw=0.6)
    figure.suptitle("Simulated users, not people", x=0.01, ha="left", color=CAUTION, size=9)
    return _with_legend(figure, [*keys.values()], [*keys], columns)


def _plot(axes: Axes, curve: Mapping[int, float | None], **style: Any) -> None:
    """A step without a value leaves a gap."""
    values = [math.nan if value is None else value for value in curve.values()]
    axes.plot(list(curve), values, ms=3.5, markevery=max(1, len(curve) // 8), **style)


def _label_steps(axes: Axes, locator: MaxNLocator) -> None:
    axes.set_xlabel("Step")
    axes.xaxis.set_major_locator(locator)
    axes.spines[["top", "right"]].set_visible(False)


def _with_legend(figure: Figure, lines: Sequence[Line2D], names: list[str], columns: int) -> str:
    figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False)
    return svg(figure)


def _shortened(name: str) -> str:
    # The end of a name holds its seed or its number.
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"


def _style(condition: Json) -> dict[str, Any]:
    """A condition looks the same in every figure, whichever others are beside it."""
    name = condition["condition"]
    colour, marker = _CONDITION_STYLES.get(name, (QUIET, "*"))
    return {"color": colour, "marker": marker, "ls": "-" if condition["name"] == name else "--"}


def _starts(runs: Sequence[Json], measure: str) -> set[float]:
    """Runs from one warm start have one value, but for rounding."""
    return {round(value, 3) for run in runs for step, value in run["curves"][measure] if not step}


def _plot_condition(axes: Axes, condition: Json, measure: str) -> None:
    runs, style = condition["runs"], _style(condition)
    for run in runs:
        own = dict(run["curves"][measure])
        if len(runs) > 1:
            axes.plot(list(own), list(own.values()), color=style["color"], lw=0.6, alpha=0.3)
        # The later warnings only say again that it has not recovered.
        for step in own.keys() & run["collapse_steps"][:1]:
            axes.plot(step, own[step], color=style["color"], zorder=4, **_COLLAPSE)
    _plot(axes, mean_curve(runs, measure), lw=1.5, zorder=3, **style)
