"""The CONSORT diagram of what became of the participants."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from study.analysis.sample import ArmFlow, flow
from study.reports.drawing import LINE, QUIET, WIDTH, Canvas, drawing, svg, wrapped
from study.reports.report.analysed_study import AnalysedStudy

_MOST_COLUMNS, _GAP, _PADDING, _TRUNK, _MARGIN = 4, 0.26, 0.07, 1.9, 0.1
# Small type takes less room than `wrapped` allows for.
_SMALL = 8 / 9
_STATUSES = {
    "completed": "Completed",
    "stopped_early": "Stopped the chat early",
    "policy_failure": "The agent failed",
    "technical_failure": "Technical failure",
    "dropout": "Dropped out",
    "withdrawn": "Withdrew",
    "in_progress": "Still in progress",
    "no_consent": "Did not consent",
    "failed_comprehension": "Failed comprehension",
    "full": "The study was full",
    "kept_waiting": "Kept waiting too long",
}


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


def status_label(status: str) -> str:
    return _STATUSES.get(status, status)


def flow_diagram(study: AnalysedStudy) -> str:
    conduct, participants = study.snapshot.conduct, study.snapshot.participants
    trunk, aside = [Box("In the table", len(participants))], None
    if conduct:
        unassigned = Counter(conduct.unassigned)
        opened = len(participants) + unassigned.total()
        trunk = [Box("Opened the study", opened), Box("Randomised", len(participants))]
        aside = Box("Not randomised", unassigned.total(), _by_status(unassigned))
    flows = flow(study.design.arms, participants)
    branches = [_branch(study, arm, one) for arm, one in flows.items()]
    return _draw(trunk, aside, branches, study.banner)


def _branch(study: AnalysedStudy, arm: str, counts: ArmFlow) -> list[Box]:
    observed = [
        (f"Has {outcome.label}", study.results.arms[outcome.name][arm].n)
        for outcome in study.design.outcomes
        if outcome.primary
    ]
    boxes = [
        Box(arm, counts.assigned, _by_status(counts.statuses)),
        Box("Analysed", counts.included, observed + _left_out(counts.left_out)),
    ]
    if study.design.exclusions:
        boxes.append(Box("Per protocol", counts.per_protocol, _left_out(counts.broken_rules)))
    return boxes


def _by_status(statuses: Counter[str]) -> list[tuple[str, int]]:
    return [(status_label(status), count) for status, count in statuses.most_common()]


def _left_out(reasons: Counter[str]) -> list[tuple[str, int]]:
    return [(f"Left out: {reason}", count) for reason, count in reasons.most_common()]


@drawing()
def _draw(
    trunk: Sequence[Box], aside: Box | None, branches: Sequence[Sequence[Box]], banner: str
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
    canvas = Canvas(start + sum(sum(own) + _GAP * (len(own) + 0.5) for own in heights), banner)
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
    return svg(canvas.figure)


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
