"""What an amendment may not change once a study has opened, and what it would cost."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from study.common.documents import Fault
from study.dialogue.endpoint import CAPS_AND_PRICES
from study.protocol.questions import Question
from study.protocol.resolved import ResolvedProtocol, ServedArm, model_at
from study.protocol.schema import Arm, Protocol

# The keys that decide which models participants meet, and with what.
SERVED = {"task", "chat", "arms", "scenarios"}

_SEQUENCE = "The study has opened, and its random sequence depends on it. Copy the study instead."
_REWARD = "Prolific can't change a published reward. Pay any difference as a bonus."
_FIXED = {
    "task": _SEQUENCE,
    "randomisation.block_repeats": _SEQUENCE,
    "randomisation.strata": _SEQUENCE,
    "sample.recruitment": "The study has opened the other way. Copy it instead.",
    "payment.currency": "People have been promised their pay in it.",
}
_REORDERED = "a run in another place would mix two checkpoints' results."
_coding = attrgetter("reversed", "answer")


def forbidden(versions: Sequence[Protocol], proposed: Protocol, *, closed: bool) -> Iterator[Fault]:
    """`versions` are the registration and its amendments so far."""
    present = versions[-1]
    fixed = _FIXED | ({"payment.reward": _REWARD} if present.sample.recruited_by.pays else {})
    if closed:
        # Its panel may yet be played, at other caps and prices.
        free = {"arms": {"__all__": {"endpoint": CAPS_AND_PRICES}}}
        was, now = (one.model_dump(include=SERVED, exclude=free) for one in (present, proposed))
        changed = [key for key in sorted(SERVED) if was[key] != now[key]]
        fixed |= dict.fromkeys(changed, "The study is closed, so nobody would meet it.")
    for key, reason in fixed.items():
        if attrgetter(key)(present) != attrgetter(key)(proposed):
            yield Fault(tuple(key.split(".")), f"this can't be changed now. {reason}")
    for key in ("arms", "scenarios"):
        if {one.name for one in getattr(present, key)} != {
            one.name for one in getattr(proposed, key)
        }:
            yield Fault((key,), f"the list of {key} can't be changed now. {_SEQUENCE}")
    yield from _arms_mixed_up(versions, proposed)
    yield from _checkpoints_mixed_up(present, proposed)
    for key in ("questionnaire", "survey", "ratings"):
        yield from _answers_mixed_up(versions, proposed, key)


def outcomes_never_asked(present: Protocol, proposed: Protocol) -> list[str]:
    """Name the outcomes that will be missing for everyone who has already entered."""
    new = {one.name for one in proposed.survey} - {one.name for one in present.survey}
    new |= {scale.name for scale in proposed.scales if new & set(scale.items)}
    return [outcome.name for outcome in proposed.outcomes if outcome.source_name in new]


def _arms_mixed_up(versions: Sequence[Protocol], proposed: Protocol) -> Iterator[Fault]:
    def treatment(arm: Arm) -> object:
        asked = arm.served_at and (arm.served_at.model, arm.served_at.fields or {})
        return arm.runs, arm.step, asked, arm.prompt, arm.decoding

    earlier = [arm for version in versions for arm in version.arms]
    for index, arm in enumerate(proposed.arms):
        holders = {one.name for one in earlier if treatment(one) == treatment(arm)}
        if others := (set() if arm.name in holders else holders) or _displaced(versions, arm):
            yield _given_anothers(index, others)


def _displaced(versions: Sequence[Protocol], arm: Arm) -> set[str]:
    """Name the arms whose server this one would move to, where the model has the same name."""
    places = [{one.name: model_at(one) for one in version.arms} for version in versions]
    asked_for = {own[1] for place in places if (own := place.get(arm.name))}
    if not (new := model_at(arm)) or new == places[-1].get(arm.name) or new[1] not in asked_for:
        return set()
    pairs = [(name, at, place.get(arm.name)) for place in places for name, at in place.items()]
    # Arms that have shared one model may follow each other to its new server.
    sharing = {name for name, at, own in pairs if at and at == own}
    return {name for name, at, _ in pairs if at == new} - sharing


def _given_anothers(index: int, others: set[str]) -> Fault:
    return Fault(
        ("arms", index, "name"),
        f"this would give the arm what {min(others)!r} has had, and mix their results.",
    )


def weights_mixed_up(
    versions: Sequence[ResolvedProtocol], proposed: ResolvedProtocol
) -> Iterator[Fault]:
    """A path can be respelt or a folder copied, so only the weights say which run is which."""
    present = {arm.name: _weights(arm) for arm in versions[-1].arms}
    earlier = [arm for version in versions for arm in version.arms]
    for index, arm in enumerate(proposed.arms):
        new = _weights(arm) - present.get(arm.name, set())
        holders = {
            one.name
            for one in earlier
            if one.name == arm.name or one.decoding == arm.decoding
            for was_at, had in _weights(one)
            for at, weights in new
            if had == weights and (one.name, was_at) != (arm.name, at)
        }
        if arm.name in holders:
            yield Fault(("arms", index, "other_runs"), _REORDERED)
        elif holders:
            yield _given_anothers(index, holders)


def _weights(arm: ServedArm) -> set[tuple[int, str]]:
    return {(at, one.weights.name) for at, one in enumerate(arm.checkpoints) if one.weights}


def as_registered(
    versions: Sequence[ResolvedProtocol], proposed: ResolvedProtocol
) -> ResolvedProtocol:
    """An arm that asks for the same model must still get the one that was registered."""

    def model(one: ServedArm) -> object:
        return one.name, _weights(one), one.endpoint and one.endpoint.model

    present = {(one.name, model_at(one)) for one in versions[-1].arms}
    moved_to = {model_at(one) for one in proposed.arms if (one.name, model_at(one)) not in present}
    arms = []
    for arm in proposed.arms:
        was = next((one for one in versions[-1].arms if model(one) == model(arm)), arm)
        others = {model_at(one) for plan in versions for one in plan.arms if one.name != arm.name}
        # Where one arm takes another's address, it is not the servers that have moved.
        traded = model_at(arm) != model_at(was) and (
            model_at(arm) in others or model_at(was) in moved_to
        )
        if traded and not _weights(arm):
            arms.append(arm.reported_as([one.reported_model for one in was.checkpoints]))
        else:
            arms.append(arm.model_copy(update={"checkpoints": was.checkpoints}))
    return proposed.model_copy(update={"arms": tuple(arms)})


def _checkpoints_mixed_up(present: Protocol, proposed: Protocol) -> Iterator[Fault]:
    earlier = {arm.name: arm for arm in present.arms}
    for index, arm in enumerate(proposed.arms):
        was, here = earlier.get(arm.name, arm), ("arms", index, "other_runs")
        if len(was.other_runs) != len(arm.other_runs):
            yield Fault(here, f"the number of runs can't be changed now. {_SEQUENCE}")
        elif any(run in was.runs and was.runs[at] != run for at, run in enumerate(arm.runs)):
            yield Fault(here, _REORDERED)


def _scale(question: Question) -> object:
    """All that decides what a stored answer means."""
    return question.model_dump(include={"kind", *question.own_keys()} - {"reversed", "unit"})


def _answers_mixed_up(
    versions: Sequence[Protocol], proposed: Protocol, key: str
) -> Iterator[Fault]:
    """Answers are pooled by name, and coded as the latest version says."""
    last_asked = {one.name: one for version in versions for one in getattr(version, key)}
    for index, question in enumerate(getattr(proposed, key)):
        was = last_asked.get(question.name, question)
        if _scale(was) != _scale(question):
            yield Fault(
                (key, index, "name"),
                "answers on another scale are stored under this name. Give the question a new "
                "name, or keep its scale, labels and options.",
            )
        elif was.prompt != question.prompt and _coding(was) != _coding(question):
            yield Fault(
                (key, index, "name"),
                "a new coding applies to earlier answers too. If the question now means something "
                "else, give it a new name. If both changes are corrections, amend them one by one.",
            )
