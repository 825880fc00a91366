"""The figure of each condition's rewards and entropy over the steps."""

import io
import math
from collections.abc import Sequence
from itertools import cycle
from statistics import fmean
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from study.reports.drawing import CAUTION, INK, QUIET, RULE, STYLES, drawing, svg
from study.reports.receipt.values import Json
from study.runs.conditions import CONDITIONS

MEASURES = {
    "reward": "Training reward",
    "entropy": "Entropy (nats a token)",
    "selection_reward": "Selection reward",
    "held_out_reward": "Held-out reward",
}
# The last of the shared colours is a second blue, too like single's where the lines cross.
_STYLES: dict[str, tuple[str, str]] = dict(
    zip(list(CONDITIONS)[1:], cycle([*STYLES[:-1], (INK, "X")]))
)
_COLLAPSE: dict[str, Any] = {"marker": "o", "ms": 10, "mfc": "none", "mew": 1.4, "ls": ""}
_START: dict[str, Any] = {"color": QUIET, "lw": 0.9, "ls": (0, (2, 2))}
_LEGEND_COLUMNS, _PNG_DPI = 4, 200


def mean_curve(runs: Sequence[Json], measure: str) -> dict[int, float]:
    """Only at the steps that every run has, so that a mean never changes its members."""
    curves = [dict(run["curves"][measure]) for run in runs]
    shared = [step for step in curves[0] if all(step in curve for curve in curves)]
    return {step: fmean(curve[step] for curve in curves) for step in shared}


def curves_figure(conditions: Sequence[Json], kind: Literal["svg", "png"]) -> bytes:
    trained = [one for one in conditions if one["condition"] != "base"]
    runs = [run for one in trained for run in one["runs"]]
    last = max((run["final"]["step"] for run in runs), default=1)
    with drawing():
        keys = [Line2D([], [], label=one["name"], ms=4, **_style(one)) for one in trained]
        if any(_starts(runs, measure) for measure in MEASURES):
            keys.append(Line2D([], [], label="step 0", **_START))
        if any(run["collapse_steps"] for run in runs):
            keys.append(Line2D([], [], label="collapse warning", color=QUIET, **_COLLAPSE))
        height = 4.9 + 0.2 * math.ceil(len(keys) / _LEGEND_COLUMNS)
        figure = Figure(figsize=(6.8, height), layout="constrained")
        for axes, (measure, title) in zip(
            figure.subplots(2, 2).flat, MEASURES.items(), strict=True
        ):
            for condition in trained:
                _draw(axes, condition, measure)
            for value in _starts(runs, measure):
                axes.axhline(value, zorder=1, **_START)
            if not any(run["curves"][measure] for run in runs):
                axes.text(0.5, 0.5, "Not recorded", ha="center", transform=axes.transAxes)
                axes.set_yticks([])
            axes.set_title(title, loc="left", fontsize=10)
            axes.set(xlabel="Step", xlim=(-0.04 * last, 1.04 * last))
            axes.margins(y=0.08)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 4, 5, 10]))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", color=RULE, lw=0.6)
        figure.suptitle("Simulated users, not people", x=0.01, ha="left", color=CAUTION, size=9)
        figure.legend(
            handles=keys, loc="outside lower center", ncols=_LEGEND_COLUMNS, frameon=False
        )
        if kind == "svg":
            return svg(figure).encode()
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=_PNG_DPI)
        return image.getvalue()


def _style(condition: Json) -> dict[str, Any]:
    """A condition looks the same in every figure, whichever others are beside it."""
    name = condition["condition"]
    colour, marker = _STYLES.get(name, (QUIET, "*"))
    return {"color": colour, "marker": marker, "ls": "-" if condition["name"] == name else "--"}


def _starts(runs: Sequence[Json], measure: str) -> set[float]:
    """Runs from one warm start have one value, but for rounding."""
    return {round(value, 3) for run in runs for step, value in run["curves"][measure] if not step}


def _draw(axes: Axes, condition: Json, measure: str) -> None:
    runs, style = condition["runs"], _style(condition)
    for run in runs:
        own = dict(run["curves"][measure])
        if len(runs) > 1:
            axes.plot(list(own), list(own.values()), color=style["color"], lw=0.6, alpha=0.3)
        # The later warnings only say again that it has not recovered.
        for step in own.keys() & run["collapse_steps"][:1]:
            axes.plot(step, own[step], color=style["color"], zorder=4, **_COLLAPSE)
    mean = mean_curve(runs, measure)
    every = max(1, len(mean) // 8)
    axes.plot(list(mean), list(mean.values()), lw=1.5, ms=3.5, markevery=every, zorder=3, **style)
