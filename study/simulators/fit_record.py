"""What a simulator that was fitted to transcripts says of itself. It travels with its weights."""

import json
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from study.common.documents import Document
from study.common.errors import UserError, suggest
from study.dialogue.task import Decision

FIT_FILE = "simulator.json"
DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
HELD_OUT = 0.2
# The keys of a state, besides a person's own traits.
MOOD, EFFORT, OUTCOME, AGENT_KEY = "mood", "effort", "outcome", "agent"
MOODS, EFFORTS = ("negative", "neutral", "positive"), ("low", "medium", "high")

Control = Literal["trajectory", "a-priori", "dynamic", "policy"]
State = dict[str, str]


class Share(Document):
    state: State
    dialogues: int = Field(ge=1)


class SourceStudy(Document):
    name: str
    # No other study has it, whatever its name.
    seed_sha256: str


class Source(Document):
    """The transcripts, without any of their words."""

    name: str
    sha256: str
    credit: str | None = None
    studies: tuple[SourceStudy, ...] = ()
    # Whether any of them is not a person's.
    simulated: bool = False

    def overlaps(self, other: "Source") -> bool:
        return self.sha256 == other.sha256 or not set(self.studies).isdisjoint(other.studies)


class Fit(Document):
    format: Literal[1] = 1
    software: str
    base: str
    revision: str | None
    task: str
    # Set if its people came as themselves. It then keeps this prompt, and takes no persona.
    prompt: str | None = None
    control: Control
    # Who labelled the moods. No person did.
    annotator: str | None
    source: Source
    dialogues: int
    held_out: int
    held_out_agent: str | None = None
    # Those of which only the turns that fit the model's context were learnt.
    cut: int = 0
    outcome: Decision | None = None
    settings: dict[str, float]
    # An episode draws one state from each, by its share of the dialogues.
    draws: tuple[tuple[Share, ...], ...] = ()
    steer: State = Field(default_factory=dict, exclude_if=lambda steer: not steer)

    def steered(self, steer: Mapping[str, str]) -> Self:
        return self.model_copy(update={"steer": dict(steer)})

    def check_steer(self, steer: Mapping[str, str]) -> None:
        drawn = [key for shares in self.draws for share in shares for key in share.state]
        keys = [MOOD, EFFORT] if self.control == "dynamic" else list(dict.fromkeys(drawn))
        # Traits and agents are described freely, and may be new.
        closed = {
            MOOD: MOODS,
            EFFORT: EFFORTS,
            OUTCOME: self.outcome.options if self.outcome else (),
        }
        for key, value in steer.items():
            if key not in keys:
                raise UserError(
                    f"A simulator with the control {self.control} can't be steered by {key!r}. "
                    f"{suggest(key, keys)}"
                )
            if self.control != "a-priori" and (known := closed.get(key)) and value not in known:
                raise UserError(f"There is no {key} {value!r}. Use one of: {', '.join(known)}.")

    def check_task(self, task: str) -> None:
        if task != self.task:
            raise UserError(
                f"A simulator that was fitted for the task {self.task} can't play {task}, whose "
                f"prompts it has never seen. If its transcripts are of that task, fit it again "
                f"with --task {task}."
            )

    def draw(self, seed: int) -> State:
        """Return what the simulator is given for a whole episode."""
        rng, state = random.Random(seed), State()
        for shares in self.draws:
            for key, value in self.steer.items():
                shares = tuple(one for one in shares if one.state.get(key) == value) or shares
            state |= rng.choices(shares, [one.dialogues for one in shares])[0].state
        return state if self.control == "dynamic" else state | self.steer

    def is_of(self, seed_sha256: str) -> bool:
        return any(study.seed_sha256 == seed_sha256 for study in self.source.studies)


def written(state: Mapping[str, str]) -> str:
    return "; ".join(f"{key}: {value}" for key, value in sorted(state.items()))


def weights_line(fit: Fit, folder: Path) -> str:
    """Return the line of TOML that names a fitted simulator."""
    base, adapter = (
        json.dumps(one, ensure_ascii=False) for one in (fit.base, str(folder.resolve()))
    )
    return f"weights = {{ base = {base}, adapter = {adapter} }}"
