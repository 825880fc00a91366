"""Whether the parts of a protocol fit together."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from study.common.documents import Fault, Location, repeated
from study.common.errors import suggest
from study.protocol.columns import ANSWER_PREFIXES, RECORD_COLUMNS
from study.protocol.outcomes import BaseOutcome, ContrastPlan
from study.protocol.placeholders import unfilled_placeholders
from study.protocol.question_kinds import kinds_named
from study.protocol.schema import Protocol
from study.stats.hypothesis_tests import TESTS

_NAMED_LISTS = (
    "arms",
    "scenarios",
    "comprehension",
    "questionnaire",
    "survey",
    "ratings",
    "scales",
    "outcomes",
)
_NUMERIC = kinds_named(lambda kind: kind.is_numeric)
_NOT_FREE_TEXT = kinds_named(lambda kind: kind.is_numeric or kind.has_choices)
_SCALE_ITEM = kinds_named(lambda kind: kind.is_numeric and kind.has_choices)


def incoherences(protocol: Protocol) -> list[Fault]:
    checks = (
        _names,
        _task,
        _questions,
        _scales,
        _outcomes,
        _contrasts,
        _panel,
        unfilled_placeholders,
    )
    return [fault for check in checks for fault in check(protocol)]


def _names(protocol: Protocol) -> Iterator[Fault]:
    for key in _NAMED_LISTS:
        names = [item.name.casefold() for item in getattr(protocol, key)]
        for index, name in enumerate(names):
            if name in names[:index]:
                yield Fault((key, index, "name"), f"the name {name!r} is used twice. Rename one.")
    asked = [question.name for question in protocol.survey]
    for key in ("survey", "ratings"):
        for index, question in enumerate(getattr(protocol, key)):
            if question.name in protocol.loaded_task.measures:
                yield Fault(
                    (key, index, "name"), f"the task measures {question.name!r}. Rename it."
                )
            elif key == "ratings" and question.name in asked:
                yield Fault((key, index, "name"), f"the survey has {question.name!r}. Rename it.")


def _task(protocol: Protocol) -> Iterator[Fault]:
    task = protocol.loaded_task
    if not task.is_for_people:
        yield Fault(("task",), f"in {task.name}, both sides are models. Choose another task.")
        return
    if protocol.defines_chat and protocol.chat is None:
        yield Fault(("chat", "prompt"), "the chat task needs the agent's prompt. Add it.")
    if not protocol.defines_chat and protocol.chat:
        yield Fault(("chat",), 'this is for task = "chat" only. Remove it.')
    if protocol.payment.decision == "bonus" and task.amount is None:
        yield Fault(("payment", "decision"), f"the {task.name} task has no decision for a bonus.")
    own = task.known_scenarios() if protocol.scenarios else {}
    for index, scenario in enumerate(protocol.scenarios):
        if not (scenario.brief and task.takes_new_scenarios):
            lack = (
                ", and has no `brief`"
                if task.takes_new_scenarios
                else ", or needs `sim2human data get`"
            )
            kind = f"one of the task's scenarios{lack}"
            yield from unknown(scenario.name, own, ("scenarios", index, "name"), kind)


def _questions(protocol: Protocol) -> Iterator[Fault]:
    for index, question in enumerate(protocol.comprehension):
        if question.answer is None or not question.required:
            yield Fault(("comprehension", index), "give the right `answer`, and leave it required.")
    for index, question in enumerate(protocol.ratings):
        if not question.is_numeric or question.answer is not None:
            yield Fault(("ratings", index), f"use a {_NUMERIC} question, with no `answer`.")
    for name in protocol.randomisation.strata:
        kind = "a required choice in the questionnaire"
        yield from unknown(name, protocol.possible_strata, ("randomisation", "strata"), kind)
    for name in protocol.analysis.covariates:
        kind = f"a {_NOT_FREE_TEXT} question of the questionnaire"
        yield from unknown(name, protocol.possible_covariates, ("analysis", "covariates"), kind)


def _scales(protocol: Protocol) -> Iterator[Fault]:
    questions = (*protocol.survey, *protocol.ratings)
    allowed = protocol.possible_scale_items
    points = {one.name: one.bounds for one in questions if one.name in allowed and one.is_numeric}
    taken = {*(one.name for one in questions), *protocol.loaded_task.measures}
    for index, scale in enumerate(protocol.scales):
        items = ("scales", index, "items")
        if scale.name in taken:
            yield Fault(
                ("scales", index, "name"), f"a question or measure is named {scale.name!r} too."
            )
        for name in scale.items:
            kind = f"a {_SCALE_ITEM} question of the survey or ratings"
            yield from unknown(name, points, items, kind)
        if twice := repeated(scale.items):
            yield Fault(items, f"{twice!r} is listed twice. Remove one.")
        if len({points[name] for name in scale.items if name in points}) > 1:
            yield Fault(items, "these differ in their number of points, so they can't be averaged.")


def outcome_faults(outcomes: Sequence[BaseOutcome], rename: str = "Rename it.") -> Iterator[Fault]:
    for index, outcome in enumerate(outcomes):
        if outcome.name in RECORD_COLUMNS or outcome.name.startswith(ANSWER_PREFIXES):
            yield Fault(("outcomes", index, "name"), f"the export uses {outcome.name!r}. {rename}")
    if not any(outcome.primary for outcome in outcomes):
        yield Fault(("outcomes",), "mark at least one with `primary = true`.")


def _outcomes(protocol: Protocol) -> Iterator[Fault]:
    kind = f"a measure of the task, a scale, or a {_NUMERIC} question after the chat"
    for index, outcome in enumerate(protocol.outcomes):
        yield from unknown(outcome.source_name, protocol.sources(), ("outcomes", index), kind)
    yield from outcome_faults(protocol.outcomes)


def contrast_faults(
    contrasts: Sequence[ContrastPlan], outcomes: Collection[str], arms: Sequence[str]
) -> Iterator[Fault]:
    planned = set()
    for index, contrast in enumerate(contrasts):
        here = ("contrasts", index)
        yield from unknown(contrast.outcome, outcomes, (*here, "outcome"), "an outcome")
        yield from unknown(contrast.control, arms, (*here, "control"), "an arm")
        for arm in contrast.compared(arms):
            yield from unknown(arm, arms, (*here, "arms"), "an arm")
            if arm == contrast.control:
                yield Fault((*here, "arms"), f"{arm!r} is the control. Remove it.")
            pair = " and ".join(map(repr, sorted([arm, contrast.control])))
            comparison = f"{pair} on {contrast.outcome} by {contrast.test}"
            if comparison in planned:
                yield Fault(here, f"{comparison} are compared twice. Remove one.")
            planned.add(comparison)


def _contrasts(protocol: Protocol) -> Iterator[Fault]:
    outcomes = {one.name: one for one in protocol.outcomes}
    yield from contrast_faults(protocol.contrasts, outcomes, protocol.arm_names)
    for index, contrast in enumerate(protocol.contrasts):
        outcome = outcomes.get(contrast.outcome)
        measured = outcome and outcome.source_name in protocol.sources()
        test = TESTS[contrast.test]
        if test.binary_only and outcome and measured and not protocol.measure(outcome).binary:
            yield Fault(
                ("contrasts", index, "test"),
                f"{test.short_label} test needs an outcome of 0 or 1. Use another test, or give "
                "the outcome `at_least`.",
            )


def _panel(protocol: Protocol) -> Iterator[Fault]:
    panel, trained = protocol.panel, any(arm.run for arm in protocol.arms)
    if panel.model_dump(exclude_defaults=True) and not (panel.simulators or trained):
        yield Fault(
            ("panel", "simulators"),
            "no arm has a run to take simulators from. Add one here, or leave the panel empty.",
        )


def unknown(name: str, known: Iterable[str], location: Location, kind: str) -> Iterator[Fault]:
    if name not in known:
        yield Fault(location, f"{name!r} is not {kind}. {suggest(name, known)}")
