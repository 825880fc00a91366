"""The kinds of question. To add one, subclass `Question` in a module here and list it below."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, SerializeAsAny, create_model

from study.common.formatting import listed
from study.dialogue.task import Decision
from study.protocol.question_kinds.number import NumberQuestion
from study.protocol.question_kinds.text import TextQuestion
from study.protocol.questions import Question

_CLASSES = (
    "likert:LikertQuestion",
    "choice:ChoiceQuestion",
    "number:NumberQuestion",
    "text:TextQuestion",
)
KINDS: dict[str, type[Question]] = {
    kind.model_fields["kind"].default: kind
    for kind in (resolve_name(f"{__name__}.{name}") for name in _CLASSES)
}
_NAMES: Any = Literal[tuple(KINDS)]
_KnownKind = create_model("Question", kind=_NAMES)


def kinds_named(which: Callable[[type[Question]], bool]) -> str:
    """Name some kinds for a message, as in "likert or number"."""
    return listed([name for name, kind in KINDS.items() if which(kind)], "or")


def _as_its_kind(data: Any) -> Any:
    if not isinstance(data, Mapping):
        return data
    _KnownKind.model_validate(data)
    kind = KINDS[data["kind"]]
    for key, field in kind.model_fields.items():
        _check_key(data["kind"], key, data.get(key, None), needed=field.is_required())
    return kind.model_validate(data)


def _check_key(name: str, key: str, value: object, *, needed: bool) -> None:
    kind = KINDS[name]
    # Stored protocols have `points` and `unit` in questions of every kind.
    is_given = value is not None and value is not False and key not in ("points", "unit")
    if key in kind.own_keys():
        if needed and value is None:
            raise ValueError(f"a {name} question needs `{key}`. Add it.")
    elif is_given and (users := kinds_named(lambda one: key in one.own_keys())):
        raise ValueError(f"`{key}` is for {users} questions only. Remove it.")
    elif key == "answer" and value is not None and not kind.has_choices:
        checks = kinds_named(lambda one: one.has_choices)
        raise ValueError(f"only a {checks} question can have an `answer`. Remove it.")


# A protocol's field for a question: its `kind` picks the class, whose own keys are stored too.
AnyQuestion = Annotated[SerializeAsAny[Question], BeforeValidator(_as_its_kind)]


def decision_question(decision: Decision) -> Question:
    """The form in which a participant makes the task's decision, after the chat."""
    if not decision.is_amount:
        return TextQuestion(name="answer", prompt=decision.question)
    return NumberQuestion(
        name="amount",
        prompt=decision.question,
        minimum=decision.minimum,
        maximum=decision.maximum,
        unit=decision.unit,
    )
