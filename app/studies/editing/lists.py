"""The lists of a protocol that the editor adds items to, such as its arms and its questions."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from app.settings import Settings
from app.studies.editing.boxes import NONE, Box, boxes_of
from study.dialogue.providers import PRESETS
from study.protocol.outcomes import ContrastPlan, Exclusion, Outcome, Scale
from study.protocol.question_kinds import KINDS
from study.protocol.questions import Question
from study.protocol.schema import Arm, ScenarioPlan
from study.runs.manifest import runs_in
from study.simulators.members import Member

_NUMERIC = tuple(name for name, kind in KINDS.items() if kind.is_numeric)
_FOLDED = {
    f"endpoint.{key}"
    for key in (
        "dialect",
        "omit",
        "fields",
        "headers",
        "key_header",
        "reasoning_tokens",
        "starts_in_reasoning",
    )
}
_WITH_CHOICES = tuple(name for name, kind in KINDS.items() if kind.has_choices)


@dataclass(frozen=True)
class ItemList:
    key: str
    noun: str
    boxes: tuple[Box, ...]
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

    def for_form(self, item: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add what the form shows and a protocol leaves implied."""
        if endpoint := item.get("endpoint"):
            item = {**item, "endpoint": _without_preset(endpoint)}
        if self is ARMS and item.get("function"):
            return {**item, "kind": "function"}
        if self is ARMS:
            served = "served-run" if item["run"] else "endpoint"
            return {**item, "kind": served if item["endpoint"] else "run"}
        if self is SIMULATORS:
            return {**item, "kind": "endpoint" if item["endpoint"] else "weights"}
        if self is OUTCOMES:
            return {**item, "source": item["source"] or item["name"]}
        return item

    def for_protocol(self, item: dict[str, Any]) -> dict[str, Any]:
        """Undo `for_form`, so that saving an untouched form is no change."""
        if self is ARMS or self is SIMULATORS:
            item.pop("kind", None)
            if lines := item.get("endpoint", {}).get("omit"):
                # A message may have given the list as a file would write it.
                names = re.findall(r"[^\s\[\],\"']+", " ".join(lines))
                item["endpoint"]["omit"] = [] if names == [NONE] else names
        elif self is OUTCOMES and item.get("source") == item.get("name"):
            item.pop("source", None)
        elif item.get("kind") in _NUMERIC and re.fullmatch(r"[0-9]{1,2}", item.get("answer", "")):
            item["answer"] = int(item["answer"])
        return item


def _without_preset(endpoint: Mapping[str, Any]) -> dict[str, Any]:
    """A preset's values stay out of the boxes, or they would outlast a change of provider."""
    provider = endpoint.get("provider")
    implied = PRESETS[provider].keys if provider else {"dialect": "vllm"}
    own = {key: value for key, value in endpoint.items() if value != implied.get(key)}
    return own | {"omit": [NONE]} if own.get("omit") == [] else own


def amended(boxes: Iterable[Box], key: str, **changes: Any) -> list[Box]:
    return [replace(box, **changes) if box.key == key else box for box in boxes]


def _switched(
    boxes: Iterable[Box], switch: Box, keys_by_kind: Mapping[str, Collection[str]], *, after: str
) -> tuple[Box, ...]:
    """Add the menu of an item's kinds. A key that some kinds list is shown only for those."""
    found = []
    for box in boxes:
        kinds = tuple(kind for kind, keys in keys_by_kind.items() if box.path[0] in keys)
        # Its values have types, which pairs of texts can't hold.
        kind = "table" if box.key == "endpoint.fields" else box.kind
        found.append(replace(box, kind=kind, only_for=kinds, folded=box.key in _FOLDED))
        if box.key == after:
            found.append(switch)
    return tuple(found)


def _questions(
    key: str, offered: Iterable[str], answer: Mapping[str, Any] | None, at_least: int = 0
) -> ItemList:
    """`answer` has any changes to the box for the right answer, or is None to leave that out."""
    titles = {name: KINDS[name].title for name in offered}
    switch = Box("kind", "Kind of answer", "select", options=titles, default=next(iter(titles)))
    keys = {name: kind.own_keys() for name, kind in KINDS.items()}
    prompt, name, right_answer, required = boxes_of(Question, "prompt", "name", "answer")
    # Kinds that share a key share its box.
    own: dict[str, Box] = {}
    for kind in KINDS.values():
        for box in boxes_of(kind):
            if box.key in kind.own_keys():
                own.setdefault(box.key, box)
    boxes = [*_switched([prompt, name, *own.values()], switch, keys, after="name"), required]
    if answer is not None:
        boxes.append(replace(right_answer, **answer))
    boxes.sort(key=lambda box: box.kind == "tick")
    return ItemList(key, "question", tuple(boxes), ("name", "prompt"), at_least)


_ATTENTION_CHECK = {"only_for": _WITH_CHOICES}
_RIGHT_ANSWER = {
    "label": "Right answer",
    "hint": "One of the options, or a point of the scale.",
    "required": True,
}
COMPREHENSION = _questions("comprehension", ["choice", *_WITH_CHOICES], _RIGHT_ANSWER)
QUESTIONNAIRE = _questions("questionnaire", ["choice", *KINDS], _ATTENTION_CHECK)
SURVEY = _questions("survey", KINDS, _ATTENTION_CHECK, at_least=1)
RATINGS = _questions("ratings", _NUMERIC, None)

_ENDPOINT, _RUN_KEYS = "An OpenAI-compatible endpoint", ("run", "other_runs", "step")
_ARM_MODELS = {
    "run": "A trained run, on this machine",
    "endpoint": _ENDPOINT,
    "served-run": "A trained run, behind an endpoint",
    "function": "A Python function",
}
_FUNCTION = Box(
    "function",
    "Function",
    "fixed",
    "The console never chooses what code runs. To add or change it, give a protocol's file to "
    "sim2human study create or study amend, on the server.",
    wide=True,
)
_NAME, *_OTHER_KEYS = boxes_of(Arm, "name", *_RUN_KEYS, "endpoint", "prompt", "decoding")
_ARM = _switched(
    amended(
        [_NAME, _FUNCTION, *_OTHER_KEYS],
        "run",
        options=lambda _: list(runs_in(Settings().runs)),
    ),
    Box("kind", "Model", "select", options=_ARM_MODELS, default="endpoint"),
    {
        "run": _RUN_KEYS,
        "endpoint": ("endpoint", "prompt", "declared"),
        "served-run": (*_RUN_KEYS, "endpoint"),
        "function": ("function", "prompt", "declared"),
    },
    after="name",
)
_SIMULATOR_MODELS = {"endpoint": _ENDPOINT, "weights": "Weights, on this machine"}
_SIMULATOR = _switched(
    amended(
        boxes_of(Member, "name", "family", "use", "weights", "steer"),
        "decoding.temperature",
        hint="Leave these three empty to use those of all simulators.",
    ),
    Box("kind", "Model", "select", options=_SIMULATOR_MODELS, default="endpoint"),
    {"endpoint": ("endpoint",), "weights": ("weights", "steer")},
    after="use",
)
_OUTCOME = boxes_of(
    Outcome, "name", "source", "label", "at_least", "smallest_effect", "expected_sd", "control_rate"
)
_CONTRAST = boxes_of(ContrastPlan, "outcome", "control", "test")

ARMS = ItemList("arms", "arm", _ARM, ("name", "run", "endpoint.model"), at_least=2)
SIMULATORS = ItemList(
    "panel.simulators", "simulator", _SIMULATOR, ("name", "endpoint.model", "weights.base")
)
SCENARIOS = ItemList("scenarios", "scenario", tuple(boxes_of(ScenarioPlan)))
SCALES = ItemList("scales", "scale", tuple(boxes_of(Scale)))
OUTCOMES = ItemList("outcomes", "outcome", tuple(_OUTCOME), ("name", "label"), at_least=1)
CONTRASTS = ItemList("contrasts", "contrast", tuple(_CONTRAST), ("outcome", "control"), at_least=1)
EXCLUSIONS = ItemList("exclusions", "rule", tuple(boxes_of(Exclusion)), ("signal",))
