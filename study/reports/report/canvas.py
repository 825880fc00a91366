"""A figure laid out in inches from its top left, which is quick and holds for any font."""

from textwrap import wrap
from typing import Any
from unicodedata import east_asian_width

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.reports.drawing import CAUTION, INK, QUIET, svg

WIDTH = 6.8
# The height of a line of text, and the width of a character on the generous side.
LINE, CHARACTER = 0.155, 0.068


class Canvas:
    def __init__(self, height: float, mark: str) -> None:
        self._top = 1.6 * LINE if mark else 0
        self._height = height + self._top
        self.figure = Figure(figsize=(WIDTH, self._height))
        if mark:
            self.text(0, -1.4 * LINE, mark, va="top", color=CAUTION)

    def place(self, x: float, y: float) -> tuple[float, float]:
        return x / WIDTH, 1 - (y + self._top) / self._height

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        style = {"color": INK, "va": "center", **style}
        self.figure.text(*self.place(x, y), text, **style)

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        """Return axes with only a bottom edge."""
        axes = self.figure.add_axes(
            (*self.place(x, y + height), width / WIDTH, height / self._height)
        )
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(QUIET)
        axes.tick_params(labelsize=8, color=QUIET, length=3)
        axes.yaxis.set_visible(False)
        return axes

    def svg(self) -> str:
        return svg(self.figure)


def wrapped(text: str, inches: float) -> list[str]:
    return wrap(text, max(int(inches * len(text) / (width_of(text) or 1)), 1) + 1) or [""]


def width_of(text: str) -> float:
    def share(character: str) -> float:
        return 1.9 if east_asian_width(character) in "WF" else 1.3 if character.isupper() else 1

    return CHARACTER * sum(map(share, text))
