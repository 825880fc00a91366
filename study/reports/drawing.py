"""What all figures share: colours, settings, and a canvas that is measured in inches."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import wrap
from typing import Any
from unicodedata import east_asian_width

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, QUIET, RULE, BAND, CAUTION = "#1b2430", "#55606c", "#dfe2de", "#f3f4f2", "#7a4a00"
# Okabe and Ito's colours, each with its own shape, so that neither is needed alone.
STYLES = [
    ("#0072B2", "s"),
    ("#D55E00", "^"),
    ("#009E73", "D"),
    ("#CC79A7", "v"),
    ("#E69F00", "P"),
    ("#56B4E9", "X"),
]
# In inches: a canvas's width, a line's height, and a character's width on the generous side.
WIDTH, LINE, _CHARACTER = 6.8, 0.155, 0.068
_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    # Text stays text, so that it can be edited, and the viewer's fonts can draw any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "sim2human",
}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@contextmanager
def drawing() -> Iterator[None]:
    """Make and save a figure inside this. Matplotlib's warnings of missing glyphs don't apply."""
    with rc_context(_SETTINGS), warnings.catch_warnings(action="ignore"):
        yield


def svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return _NOT_IN_XML.sub(" ", text.getvalue())


def add_grid(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=RULE, lw=0.6)


class Canvas:
    """A figure laid out in inches from its top left, which is quick and holds for any font."""

    def __init__(self, height: float, banner: str) -> None:
        self._top = 1.6 * LINE if banner else 0
        self._height = height + self._top
        self.figure = Figure(figsize=(WIDTH, self._height))
        if banner:
            self.text(0, -1.4 * LINE, banner, va="top", color=CAUTION)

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


def wrapped(text: str, inches: float) -> list[str]:
    return wrap(text, max(int(inches * len(text) / (width_of(text) or 1)), 1) + 1) or [""]


def width_of(text: str) -> float:
    def share(character: str) -> float:
        return 1.9 if east_asian_width(character) in "WF" else 1.3 if character.isupper() else 1

    return _CHARACTER * sum(map(share, text))
