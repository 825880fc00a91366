"""A panel's results, as stored in `panel.json`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from study.common.documents import Document, read_json, validate
from study.dialogue.model import Decoding
from study.simulators.members import Use
from study.tasks import TASKS

SCORES_FILE = "panel.json"


class Estimate(Document):
    n: int
    mean: float | None
    sd: float | None
    ci_low: float | None
    ci_high: float | None
    note: str | None


class PanelScore(Document):
    """One policy's checkpoint against one simulator."""

    policy: str
    step: int
    selected: bool
    weights: str
    decoding: Decoding
    simulator: str
    family: str
    use: Use
    outcomes: dict[str, Estimate]
    # The scenarios that it was played on, for a task that has data.
    pool_sha256: str | None = None
    stop_reasons: dict[str, int]
    tokens: int


class PanelScores(Document):
    format: Literal[1] = 1
    simulated: Literal[True] = True
    task: str
    scores: tuple[PanelScore, ...]
    # On the same scenarios.
    do_nothing: dict[str, float] = Field(default_factory=dict)

    @property
    def floor(self) -> dict[str, float]:
        """Where the user decides an amount, a check measures it. 0.1.0 stored $0 by rule."""
        is_decided = self.task in TASKS and TASKS[self.task].amount
        return {name: one for name, one in self.do_nothing.items() if one or not is_decided}

    @property
    def has_every_simulator(self) -> bool:
        return all(any(one.n for one in score.outcomes.values()) for score in self.scores)


def read_scores(folder: Path) -> PanelScores:
    path = folder / SCORES_FILE
    return validate(PanelScores, read_json(path), source=str(path))
