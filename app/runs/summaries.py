"""What the pages need of a run's files, read again only when they change."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from app.runs.measures import MEASURES
from study.common.errors import UserError
from study.dialogue.model import storable
from study.runs.conditions import condition_of
from study.runs.diagnostics import Collapse
from study.runs.manifest import METRICS_FILE, PANEL_FOLDER, Manifest, open_run
from study.runs.record import RunRecord
from study.simulators.scores import SCORES_FILE, PanelScores

# Enough to take in a few evaluations, which make their steps slower.
PACE_STEPS = 48
# Beyond this, a number would overflow on its way to a chart.
LARGEST = 1e100
_FILES = ("manifest.json", METRICS_FILE, f"{PANEL_FOLDER}/{SCORES_FILE}")


@dataclass(frozen=True)
class Summary:
    manifest: Manifest
    scores: PanelScores | None
    collapses: list[Collapse]
    # Each measure's values, by step.
    curves: dict[str, dict[int, float]]
    steps_done: int
    steps: int
    seconds_a_step: float | None

    @property
    def model(self) -> str:
        return self.manifest.checkpoints[0].weights.base

    @property
    def is_self_trained(self) -> bool:
        return condition_of(self.manifest).user == "policy"


_known: dict[Path, tuple[object, Summary | str]] = {}


def summarise(folder: Path) -> Summary | str:
    """Return what is wrong, for a run that can't be read."""
    stamp = [_version(folder / name) for name in _FILES]
    if (known := _known.get(folder)) is None or known[0] != stamp:
        found: Summary | str
        try:
            found = _summary(RunRecord.of(open_run(folder)))
        except UserError as error:
            found = storable(str(error))
        except (ArithmeticError, OSError, RecursionError, ValueError) as error:
            found = storable(f"{folder} is damaged ({error}). Restore it from the original.")
        known = _known[folder] = stamp, found
    return known[1]


def _version(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


def _summary(record: RunRecord) -> Summary:
    manifest = record.manifest
    evaluations = [
        one.model_dump(exclude={"simulator"}) | dict(one.diagnostics or ())
        for one in manifest.checkpoints
    ]
    lines = sorted([*record.metrics, *evaluations], key=lambda line: line["step"])
    done = record.metrics[-1]["step"] if record.metrics else 0
    update = manifest.recipe.get("update")
    planned = update.get("steps") if isinstance(update, dict) else None
    if manifest.selected_step is not None or not (isinstance(planned, int) and planned < LARGEST):
        planned = done
    seconds = _curve(list(record.metrics[-PACE_STEPS:]), "seconds").values()
    return Summary(
        manifest=manifest,
        scores=record.scores,
        collapses=record.collapses,
        curves={one.key: _curve(lines, one.key) for one in MEASURES},
        steps_done=done,
        steps=max(done, planned),
        seconds_a_step=fmean(seconds) if seconds else None,
    )


def _curve(lines: list[dict[str, Any]], key: str) -> dict[int, float]:
    curve = {one["step"]: float(one[key]) for one in lines if type(one.get(key)) in (int, float)}
    if any(max(step, abs(value)) > LARGEST for step, value in curve.items()):
        raise ValueError(f"{key} is too large to be a measurement")
    return curve
