"""The episodes that a run kept of each step."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from study.common.errors import UserError
from study.dialogue.episode import Event, StopReason
from study.runs.manifest import SAMPLES_FILE


class _Line(BaseModel):
    step: int


class Sample(_Line):
    scenario: str
    events: tuple[Event, ...]
    stop_reason: StopReason
    simulator: str | None = None
    reward: float | None = None


@dataclass
class Samples:
    steps: list[int] = field(default_factory=list)
    # The step that is shown, and its episodes.
    step: int | None = None
    episodes: list[Sample] = field(default_factory=list)
    unreadable: int = 0


def read_samples(folder: Path, wanted: int | None) -> Samples:
    """Return those of the step nearest to the wanted one, or of the last."""
    found, by_step = Samples(), dict[int, list[bytes]]()
    try:
        lines = (folder / SAMPLES_FILE).read_bytes().splitlines()
    except FileNotFoundError:
        return found
    except OSError as error:
        raise UserError(f"Can't read {SAMPLES_FILE}: {error.strerror}. Check the run.") from None
    for line in filter(bytes.strip, lines):
        try:
            by_step.setdefault(_Line.model_validate_json(line).step, []).append(line)
        except ValidationError:
            found.unreadable += 1
    if steps := sorted(by_step):
        found.steps = steps
        found.step = steps[-1] if wanted is None else min(steps, key=lambda one: abs(one - wanted))
        for line in by_step[found.step]:
            try:
                found.episodes.append(Sample.model_validate_json(line))
            except ValidationError:
                found.unreadable += 1
    return found
