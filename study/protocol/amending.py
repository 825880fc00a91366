"""What an amendment may not change once a study has opened, and what it would cost."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from study.documents import Fault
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
_scale = attrgetter("kind", "bounds", "low", "high", "choices")
_coding = attrgetter("reversed", "answer")


def forbidden(versions: Sequence[Protocol], proposed: Protocol, *, closed: bool) -> Iterator[Fault]:
    """`versions` are the registration and its amendments so far."""
    present = versions[-1]
    fixed = _FIXED | (
        {"payment.reward": _REWARD} if present.sample.recruitment == "prolific" else {}
    )
    if closed:
        fixed |= dict.fromkeys(sorted(SERVED), "The study is closed, so nobody would meet it.")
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
        return arm.runs, arm.step, arm.endpoint and arm.endpoint.model, arm.prompt, arm.decoding

    earlier = [arm for version in versions for arm in version.arms]
    for index, arm in enumerate(proposed.arms):
        holders = {one.name for one in earlier if treatment(one) == treatment(arm)}
        if holders and arm.name not in holders:
            yield Fault(
                ("arms", index, "name"),
                f"this would give the arm what {min(holders)!r} has had, and mix their results.",
            )


def _checkpoints_mixed_up(present: Protocol, proposed: Protocol) -> Iterator[Fault]:
    earlier = {arm.name: arm for arm in present.arms}
    for index, arm in enumerate(proposed.arms):
        was, here = earlier.get(arm.name, arm), ("arms", index, "other_runs")
        if len(was.other_runs) != len(arm.other_runs):
            yield Fault(here, f"the number of runs can't be changed now. {_SEQUENCE}")
        elif any(run in was.runs and was.runs[at] != run for at, run in enumerate(arm.runs)):
            yield Fault(here, "a run in another place would mix two checkpoints' results.")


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
