"""The lists of a protocol that the editor adds to, and the boxes of their items."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from app.settings import Settings
from app.studies.editing.fields import Field, Options
from study.protocol.schema import TEST_NAMES
from study.runs.manifest import runs_in


@dataclass(frozen=True)
class Items:
    """A list that the researcher adds to, such as the arms."""

    key: str
    noun: str
    fields: tuple[Field, ...]
    blank: Mapping[str, Any] = field(default_factory=dict)
    # The boxes that stand for an item while it is folded away.
    headline: tuple[str, ...] = ("name",)
    at_least: int = 0

    @property
    def identity(self) -> str:
        """The box that tells one item from another."""
        return self.headline[0]

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.key.split("."))


def as_options(names: Iterable[str]) -> Options:
    return {name: name for name in names}


_COLUMN = "Its column in the data: lower-case letters, digits and underscores."
_KINDS = {"likert": "Likert scale", "choice": "Choice", "number": "Number", "text": "Free text"}
_LIKERT, _NUMBER = ("likert",), ("number",)
_RUN, _SERVED = ("run", "served-run"), ("endpoint", "served-run")


def _questions(key: str, kinds: tuple[str, ...], answer: Field | None, at_least: int = 0) -> Items:
    fields = (
        Field("prompt", "Question", "area", wide=True),
        Field("name", "Name", hint=_COLUMN),
        Field("kind", "Kind of answer", "select", options={kind: _KINDS[kind] for kind in kinds}),
        Field("points", "Points on the scale", "integer", only_for=_LIKERT),
        Field("low", "Label for the lowest", only_for=_LIKERT),
        Field("high", "Label for the highest", only_for=_LIKERT),
        Field(
            "options",
            "Options",
            "lines",
            "One on each line.",
            only_for=("choice",),
            rows=4,
            wide=True,
        ),
        Field("minimum", "Minimum", "number", only_for=_NUMBER),
        Field("maximum", "Maximum", "number", only_for=_NUMBER),
        Field("unit", "Unit", required=False, only_for=_NUMBER),
        *([answer] if answer else []),
        Field("reversed", "Reverse the scale in the analysis", "tick", only_for=_LIKERT, wide=True),
        Field("required", "An answer is required", "tick", wide=True),
    )
    blank = {"kind": kinds[0], "points": 7, "required": True}
    return Items(key, "question", fields, blank, ("name", "prompt"), at_least)


_RIGHT_ANSWER = Field(
    "answer", "Right answer", hint="One of the options, or a point of the scale.", wide=True
)
_ATTENTION = Field(
    "answer",
    "Instructed answer",
    hint="Makes this an attention check. Give one of the options, or a point of the scale.",
    required=False,
    only_for=("likert", "choice"),
    wide=True,
)

# What the boxes of an endpoint hold before one is given.
UNSERVED = {"endpoint": {"dialect": "vllm"}}

ENDPOINT = (
    Field(
        "endpoint.url", "Address", hint="Such as https://models.example.org/v1", only_for=_SERVED
    ),
    Field("endpoint.model", "Model's name", hint="As that server knows it.", only_for=_SERVED),
    Field(
        "endpoint.api_key_env",
        "Key's environment variable",
        hint="Its name on this server, never the key. An owner binds it to this host under Keys.",
        required=False,
        only_for=_SERVED,
    ),
    Field(
        "endpoint.dialect",
        "Kind of server",
        "select",
        options={"vllm": "vLLM, or like it", "openai": "A hosted API"},
        only_for=_SERVED,
    ),
    Field(
        "endpoint.timeout_seconds",
        "Seconds of silence before a retry",
        "number",
        required=False,
        only_for=_SERVED,
    ),
)

_ARM = (
    Field("name", "Name", hint="Participants never see it."),
    Field(
        "kind",
        "Model",
        "select",
        options={
            "run": "A trained run, on this machine",
            "endpoint": "An OpenAI-compatible endpoint",
            "served-run": "A trained run, behind an endpoint",
        },
    ),
    Field(
        "run",
        "Run",
        hint="A folder in this server's runs folder, or a full path.",
        options=lambda _: as_options(runs_in(Settings().runs)),
        only_for=_RUN,
    ),
    Field(
        "other_runs",
        "Runs with other seeds",
        "lines",
        "One on each line. Each participant meets one of the arm's runs.",
        False,
        only_for=_RUN,
    ),
    Field(
        "step", "Checkpoint's step", "integer", "Empty for the selected one.", False, only_for=_RUN
    ),
    *ENDPOINT,
    Field(
        "prompt",
        "System prompt",
        "area",
        "Empty for the task's own. To add to that, write {task_prompt} where it should go.",
        required=False,
        only_for=("endpoint",),
        rows=4,
        wide=True,
    ),
    Field("decoding.temperature", "Temperature", "number", required=False),
    Field("decoding.top_p", "Top-p", "number", required=False),
    Field("decoding.max_tokens", "Most tokens in a reply", "integer", required=False),
)

_OUTCOME = (
    Field("name", "Name", hint=_COLUMN),
    Field(
        "source",
        "Comes from",
        "select",
        "The task, the survey, the raters or a scale.",
        options=lambda protocol: as_options(protocol.sources()),
    ),
    Field("label", "Heading in reports", required=False),
    Field("at_least", "Count as 1 from", "number", "Makes it an outcome of 0 or 1.", False),
    Field(
        "smallest_effect", "Smallest effect of interest", "number", "In the outcome's units.", False
    ),
    Field("expected_sd", "Expected SD", "number", "For the power of a mean.", False),
    Field(
        "control_rate",
        "Expected rate in the control",
        "number",
        "For an outcome of 0 or 1, such as 0.4.",
        False,
    ),
    Field("primary", "This is a primary outcome", "tick", wide=True),
)

_CONTRAST = (
    Field(
        "outcome", "Outcome", "select", options=lambda p: as_options(one.name for one in p.outcomes)
    ),
    Field("control", "Control", "select", options=lambda p: as_options(p.arm_names)),
    Field("test", "Test", "select", options=TEST_NAMES),
    Field(
        "arms",
        "Arms to compare with it",
        "ticks",
        "With none ticked, every other arm is compared.",
        options=lambda p: as_options(p.arm_names),
        wide=True,
    ),
    Field(
        "family", "Correction family", hint="Empty for one family for each outcome.", required=False
    ),
)

_SIGNALS = {
    "attention_failures": "Attention checks failed",
    "user_messages": "Messages sent",
    "minutes": "Minutes taken",
    "pasted_characters": "Characters pasted",
    "away_seconds": "Seconds away from the tab",
}

ARMS = Items(
    "arms",
    "arm",
    _ARM,
    {"kind": "endpoint", **UNSERVED},
    ("name", "run", "endpoint.model"),
    2,
)
SCENARIOS = Items(
    "scenarios",
    "scenario",
    (
        Field(
            "name",
            "Name",
            options=lambda p: as_options(one.id for one in p.loaded_task.scenarios_for_people()),
        ),
        Field(
            "brief",
            "What the participant reads beside the chat",
            "area",
            "Markdown. The agent never sees it. Leave it empty to use the task's "
            "scenario of that name.",
            required=False,
            rows=4,
            wide=True,
        ),
    ),
)
SCALES = Items(
    "scales",
    "scale",
    (
        Field("name", "Name", hint="Lower-case letters, digits and underscores."),
        Field(
            "items",
            "Questions to average",
            "ticks",
            "Two or more Likert questions with the same number of points.",
            options=lambda p: {
                one.name: one.prompt for one in (*p.survey, *p.ratings) if one.kind == "likert"
            },
            wide=True,
        ),
    ),
)
OUTCOMES = Items("outcomes", "outcome", _OUTCOME, headline=("name", "label"), at_least=1)
CONTRASTS = Items("contrasts", "contrast", _CONTRAST, {"test": "welch"}, ("outcome", "control"), 1)
EXCLUSIONS = Items(
    "exclusions",
    "rule",
    (
        Field("signal", "Exclude by", "select", options=_SIGNALS),
        Field("below", "When below", "number", required=False),
        Field("above", "When above", "number", required=False),
    ),
    {"signal": "attention_failures"},
    ("signal",),
)
COMPREHENSION = _questions("comprehension", ("choice", "likert"), _RIGHT_ANSWER)
QUESTIONNAIRE = _questions("questionnaire", ("choice", "likert", "number", "text"), _ATTENTION)
SURVEY = _questions("survey", tuple(_KINDS), _ATTENTION, at_least=1)
RATINGS = _questions("ratings", ("likert", "number"), None)
