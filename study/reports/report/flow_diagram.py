"""The CONSORT diagram."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from study.reports.drawing import QUIET, drawing
from study.reports.report.canvas import LINE, WIDTH, Canvas, wrapped

_MOST_COLUMNS, _GAP, _PADDING, _TRUNK, _MARGIN = 4, 0.26, 0.07, 1.9, 0.1
# Small type takes less room than `wrapped` allows for.
_SMALL = 8 / 9


@dataclass(frozen=True)
class Box:
    title: str
    count: int
    details: Sequence[tuple[str, int]] = ()

    def lines(self, width: float) -> list[tuple[str, int | None, bool]]:
        """Return each line, the count at its right, and whether it is of the title."""
        room = (width - 2 * _PADDING - 0.3) / _SMALL
        return [
            (line, None if place else count, not index)
            for index, (text, count) in enumerate([(self.title, self.count), *self.details])
            for place, line in enumerate(wrapped(text, room))
        ]

    def height(self, width: float) -> float:
        return len(self.lines(width)) * LINE + 2 * _PADDING


def flow_figure(
    trunk: Sequence[Box], aside: Box | None, branches: Sequence[Sequence[Box]], mark: str
) -> str:
    """`aside` leaves the trunk after its first box. Each branch is an arm's column of boxes."""
    columns = min(len(branches), _MOST_COLUMNS)
    pitch = (WIDTH - 2 * _MARGIN) / columns
    width, middle = min(pitch - 0.1, 2.4), WIDTH / 2
    bands = [branches[start : start + columns] for start in range(0, len(branches), columns)]
    heights = [
        [max(box.height(width) for box in level) for level in zip(*band, strict=True)]
        for band in bands
    ]
    step, branch_off = trunk[0].height(_TRUNK), aside.height(_TRUNK) + _GAP if aside else 0
    start = len(trunk) * step + branch_off + _GAP / 2 + 0.02
    with drawing():
        canvas = Canvas(start + sum(sum(own) + _GAP * (len(own) + 0.5) for own in heights), mark)
        for index, box in enumerate(trunk):
            _box(canvas, box, middle, 0.02 + index * (step + branch_off), _TRUNK, step)
        if aside:
            x, y = middle + 0.5, step + branch_off / 2
            _arrow(canvas, middle, step + 0.02, step + branch_off + 0.02)
            _line(canvas, (middle, y), (x, y))
            _box(canvas, aside, x + _TRUNK / 2, step + _GAP / 2, _TRUNK, aside.height(_TRUNK))
        _line(canvas, (middle, start - _GAP / 2), (middle, start))
        y = start
        for band, levels in zip(bands, heights, strict=True):
            centres = [_MARGIN + pitch * (place + 0.5) for place in range(len(band))]
            _line(canvas, (centres[0], y), (centres[-1], y))
            if y > start:
                _line(canvas, (centres[0], start), (0.03, start), (0.03, y), (centres[0], y))
            for level, height in zip(zip(*band, strict=True), levels, strict=True):
                for x, box in zip(centres, level, strict=True):
                    _arrow(canvas, x, y, y + _GAP)
                    _box(canvas, box, x, y + _GAP, width, height)
                y += _GAP + height
            y += _GAP / 2
        return canvas.svg()


def _box(canvas: Canvas, box: Box, middle: float, top: float, width: float, height: float) -> None:
    left, right, bottom = middle - width / 2, middle + width / 2, top + height
    _line(canvas, (left, top), (right, top), (right, bottom), (left, bottom), (left, top))
    for index, (line, count, bold) in enumerate(box.lines(width)):
        y, weight = top + _PADDING + LINE * (index + 0.78), "bold" if bold else "normal"
        canvas.text(left + _PADDING, y, line, size=8, weight=weight, va="baseline")
        if count is not None:
            written = f"{count:,}"
            canvas.text(
                right - _PADDING, y, written, size=8, weight=weight, va="baseline", ha="right"
            )


def _arrow(canvas: Canvas, x: float, start: float, end: float) -> None:
    _line(canvas, (x, start), (x, end - 0.05))
    head = [
        canvas.place(*point) for point in ((x - 0.03, end - 0.07), (x + 0.03, end - 0.07), (x, end))
    ]
    canvas.figure.add_artist(Polygon(head, color=QUIET, lw=0))


def _line(canvas: Canvas, *points: tuple[float, float]) -> None:
    xs, ys = zip(*(canvas.place(*point) for point in points), strict=True)
    canvas.figure.add_artist(Line2D(xs, ys, color=QUIET, lw=0.8))
