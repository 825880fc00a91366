"""Which simulators trained, chose and tested each policy, and where those sets meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from study.reports.receipt.simulators import (
    PANEL,
    SELECTION,
    STUDY_PANEL,
    TRAINING,
    WATCHED,
    Casting,
)
from study.reports.receipt.subjects import UNFINISHED, Subject
from study.reports.receipt.values import NOT_RECORDED, Json, is_unknown


@dataclass(frozen=True)
class Overlap:
    """Two simulators of one family, which one run met in different uses."""

    run: str
    earlier: Casting
    later: Casting

    @property
    def is_tested(self) -> bool:
        return self.later.use == "held-out"

    @property
    def is_same_model(self) -> bool:
        return self.earlier.is_same_model(self.later)


def held_out(castings: Sequence[Casting], run: str | None) -> list[Casting]:
    reported = (one for one in castings if one.run == run and one.stage != WATCHED)
    return [one for one in reported if one.use == "held-out"]


def overlaps(subjects: Sequence[Subject], castings: Sequence[Casting]) -> list[Overlap]:
    found = []
    for subject in subjects:
        met = [one for stage in (TRAINING, SELECTION) for one in _at(castings, subject, stage)]
        met += held_out(castings, subject.name)
        met += held_out(castings, None) if subject.arms else []
        found += [
            Overlap(subject.name, earlier, later)
            for earlier, later in combinations(met, 2)
            if earlier.use != later.use and earlier.is_same_family(later)
        ]
    return found


def uses(subjects: Sequence[Subject], castings: Sequence[Casting]) -> Json:
    on_study = [one for one in castings if one.stage == STUDY_PANEL]
    return {
        "runs": [
            {
                "run": subject.name,
                "training": _labels(_at(castings, subject, TRAINING)),
                "selection": _labels(_at(castings, subject, SELECTION)),
                "held_out": _labels(held_out(castings, subject.name)),
                "watched": subject.watched_held_out
                if is_unknown(subject.watched_held_out)
                else _labels(_at(castings, subject, WATCHED)),
                "panel": _labels(_at(castings, subject, PANEL)),
                "choice": _choice(subject),
            }
            for subject in subjects
        ],
        "study_panel": [{"simulator": one.label, "use": one.use} for one in on_study] or None,
        "family_overlaps": [
            {
                "run": one.run,
                "family": one.earlier.family,
                "uses": [one.earlier.use, one.later.use],
                "simulators": [one.earlier.label, one.later.label],
                "same_model": one.is_same_model,
                "on_study_panel": one.later.stage == STUDY_PANEL,
            }
            for one in overlaps(subjects, castings)
        ],
    }


def _choice(subject: Subject) -> Json | None:
    if not subject.is_trained:
        return None
    return {
        "rule": "the best mean reward from the selection simulators, and the later one of a tie",
        "candidates": [
            {
                "step": one.step,
                "selection_reward": NOT_RECORDED
                if one.selection_reward is None
                else one.selection_reward,
            }
            for one in subject.manifest.checkpoints
            if one.step > 0
        ],
        "selected_step": subject.manifest.selected_step if subject.is_finished else UNFINISHED,
    }


def _at(castings: Sequence[Casting], subject: Subject, stage: str) -> list[Casting]:
    return [one for one in castings if (one.run, one.stage) == (subject.name, stage)]


def _labels(castings: Sequence[Casting]) -> list[str]:
    return [one.label for one in castings]
