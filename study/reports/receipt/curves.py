import math
from itertools import product

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from study.reports.drawing import STYLES, drawing, svg
from study.reports.receipt.values import Json

_AXES = {"reward": "Training reward", "entropy": "Entropy (nats a token)"}
_LINES = list(product(("-", "--", ":", "-."), STYLES))
_LEGEND_COLUMNS, _LONGEST_NAME = 3, 32


def curves(runs: list[Json]) -> str:
    with drawing():
        height = 2.4 + 0.22 * math.ceil(len(runs) / _LEGEND_COLUMNS)
        figure = Figure(figsize=(7.2, height), layout="constrained")
        for axes, (measure, label) in zip(figure.subplots(1, 2), _AXES.items(), strict=True):
            for index, run in enumerate(runs):
                line, (colour, marker) = _LINES[index % len(_LINES)]
                steps = run["steps"]
                axes.plot(
                    [one["step"] for one in steps],
                    [math.nan if one.get(measure) is None else one[measure] for one in steps],
                    color=colour,
                    linestyle=line,
                    linewidth=1.2,
                    marker=marker,
                    markersize=3.5,
                    markevery=max(1, len(steps) // 8),
                )
            axes.set(xlabel="Step", ylabel=label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(
            axes.lines,
            [_label(run["run"]) for run in runs],
            loc="outside lower center",
            ncols=_LEGEND_COLUMNS,
            frameon=False,
        )
        return svg(figure)


def _label(name: str) -> str:
    # The end of a name holds its seed or its number.
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
