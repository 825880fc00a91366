"""What all figures share."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context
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
