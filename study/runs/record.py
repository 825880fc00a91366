"""What a run says of itself, without its weights. A study keeps a copy for its receipt."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from study.common.documents import Document
from study.common.errors import UserError
from study.common.text import decode
from study.dialogue.model import Decoding
from study.dialogue.repetition import repetition, replies_of
from study.runs.diagnostics import Collapse, collapses
from study.runs.manifest import METRICS_FILE, PANEL_FOLDER, Manifest, Run
from study.simulators.episodes import read_logs
from study.simulators.scores import SCORES_FILE, PanelScores, read_scores
from study.tasks import TASKS

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Unknown:
    """Stands in for a value that the records don't give. None means that it does not apply."""

    # Why it is not known. The field's name is the key that a receipt stores.
    unknown: str

    def __str__(self) -> str:
        return "not known"

    def __format__(self, specification: str) -> str:
        """Read the same in the place of any number or text, however that is formatted."""
        return str(self)


class _Part(BaseModel):
    """The keys that we interpret. Others pass through, since later versions will add some."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Metrics(_Part):
    step: NonNegativeInt
    reward: float | None = None
    entropy: float | None = None
    kl: float | None = None
    zero_variance_share: Share | None = None
    all_fail_share: Share | None = None
    stop_reasons: dict[str, NonNegativeInt] | None = None


class _Rollouts(_Part):
    exchanges: int | None = None
    simulator_decoding: Decoding | None = None


class _Recipe(_Part):
    seed: int | None = None
    rollouts: _Rollouts | None = None


class RunRecord(Document):
    format: Literal[1] = 1
    name: str
    manifest: Manifest
    metrics: tuple[dict[str, Any], ...]
    scores: PanelScores | None
    # Read from the run's episodes, and no part of the text that a study hashes.
    repetitive_on_panel: dict[int, float] = Field(default_factory=dict, exclude=True)

    @classmethod
    def of(cls, run: Run) -> Self:
        _check_manifest(run.manifest, run.folder / "manifest.json")
        panel = run.folder / PANEL_FOLDER
        return cls(
            name=run.name,
            manifest=run.manifest,
            metrics=read_metrics(run.folder / METRICS_FILE),
            scores=read_scores(panel) if (panel / SCORES_FILE).exists() else None,
            repetitive_on_panel=_repetitive_on_panel(run),
        )

    @property
    def collapses(self) -> list[Collapse]:
        return collapses(self.manifest.checkpoints, self.metrics, self.repetitive_on_panel)


def _repetitive_on_panel(run: Run) -> dict[int, float]:
    """The evaluations of 0.1.0 did not look for loops, but its panel's chats show them."""
    unmeasured = [one for one in run.manifest.checkpoints[1:] if one.repetitive is None]
    if not unmeasured or TASKS[run.manifest.task].move_keywords:
        return {}
    chats = defaultdict(list)
    # Nothing else in a record needs the episodes, so it opens without them.
    with suppress(UserError, OSError):
        for one in read_logs([run.folder / PANEL_FOLDER]).values():
            chats[one.policy].append(replies_of(one.episode.events))
    shares = {one.step: repetition(chats[one.weights.name]).share for one in unmeasured}
    return {step: share for step, share in shares.items() if share is not None}


def _check_manifest(manifest: Manifest, path: Path) -> None:
    steps = [checkpoint.step for checkpoint in manifest.checkpoints]
    if not steps or steps != sorted(set(steps)):
        raise _damaged(path, "it must list its checkpoints, once each and in order of step")
    if manifest.selected_step not in (None, *steps):
        raise _damaged(path, f"the selected step, {manifest.selected_step}, has no checkpoint")
    for name, spent in manifest.compute:
        if isinstance(spent, int | float) and spent < 0:
            raise _damaged(path, f"compute.{name} is negative")
    try:
        _Recipe.model_validate(manifest.recipe)
        json.dumps(manifest.model_dump(), allow_nan=False, ensure_ascii=False).encode()
    except ValidationError as error:
        raise _damaged(path, f"recipe.{_first_fault(error)}") from None
    except ValueError:
        raise _damaged(path, "it holds NaN, infinity or half a character") from None


def read_metrics(path: Path) -> tuple[dict[str, Any], ...]:
    try:
        text = decode(path.read_bytes()).text
    except FileNotFoundError:
        return ()
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}. Check the run's folder.") from None
    except UnicodeDecodeError:
        raise _damaged(path, "it is not UTF-8 text") from None
    lines: list[dict[str, Any]] = []
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        try:
            values = json.loads(line, parse_float=_finite, parse_constant=_finite)
            json.dumps(values, ensure_ascii=False).encode()
            step = _Metrics.model_validate(values).step
        except ValidationError as error:
            raise _damaged(path, f"line {number}: {_first_fault(error)}") from None
        except (ValueError, RecursionError):
            raise _damaged(path, f"line {number} is not a whole JSON object") from None
        if lines and step <= lines[-1]["step"]:
            raise _damaged(path, f"line {number} has step {step}, after step {lines[-1]['step']}")
        lines.append(values)
    return tuple(lines)


def _finite(text: str) -> float | None:
    # A run that diverged writes NaN, which is no JSON and no measurement.
    return value if math.isfinite(value := float(text)) else None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    if not fault["loc"]:
        return "it is not a JSON object"
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{place} is missing"
    return f"{place} can't be {fault['input']!r:.40}"


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}). Restore it from the original.")
