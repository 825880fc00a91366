"""Each row of the records, against the registered rules, its transcript and its answers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean

from pydantic import TypeAdapter

from study.common.formatting import counted
from study.dialogue.episode import USER, Decided, Event, StopReason, spoken
from study.dialogue.loop import conclude, cut_short, leaves_no_outcome, next_action
from study.dialogue.task import End, Scenario
from study.export.codebook import span
from study.export.transcripts import message_rows
from study.export.verify.checks import Failed, Skipped, differences, require_none
from study.export.verify.reader import IDENTITY, Export
from study.protocol.analysis_spec import Variable
from study.protocol.columns import IDENTITY_COLUMNS, PANEL_COLUMNS
from study.protocol.participant_rows import FORMS, inclusion, rated_scores
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import Protocol
from study.reports.agreement import answer_column
from study.reports.snapshot import REMOVED, Row
from study.tasks import TASKS

WITHDRAWN = "withdrawn"
_PLACE_OF_A_MESSAGE = ("participant", "arm", "position", "role")

_KEPT_ON_WITHDRAWAL = (*IDENTITY_COLUMNS, "paid", "fills_place", "protocol_version", "checkpoint")

_EPISODES = "panel-transcripts.jsonl"

# A mean of values at an end of the scale can pass it by a rounding error.
_SLACK = 1e-9

_EVENTS = TypeAdapter(list[Event])


def participants(export: Export) -> str:
    plans, rows = export.versions, export.participants
    chats = export.chats("transcripts.jsonl")
    require_none(_unpaired(rows, chats), "participants.csv and its transcripts differ.")
    require_none(_against_messages(export, chats), "messages.csv and the transcripts differ.")

    chat_of = {chat["participant"]: chat for chat in chats}
    plan_of, protocol = dict(enumerate(plans, 1)), plans[export.analysed].protocol
    labels = export.manifest.model_dump(include={"simulated", "pilot"})
    faults: list[str] = []
    # An attention check compares texts, and to it 2.0 is not 2.
    as_typed = export.texts("participants.csv", export.header("participants.csv"))
    for row, typed in zip(rows, as_typed, strict=True):
        who, chat = f"participant {row['participant']}", chat_of[row["participant"]]
        faults += differences(f"{who}'s transcript", {key: chat[key] for key in labels}, labels)
        expected = dict(labels)
        if row["status"] not in REMOVED:
            met = plan_of[row["protocol_version"]]
            scores = rated_scores(protocol, row)
            rated = (one for one in protocol.outcomes if one.source_name in scores)
            expected |= _from_chat(protocol, met, chat)
            expected |= {one.name: one.value(scores) for one in rated}
            possible = _attention_failures(protocol, met.protocol, typed)
            if row["attention_failures"] not in possible:
                expected["attention_failures"] = possible[0]
            due = row | expected
            outcomes = [due[one.name] for one in protocol.outcomes]
            expected |= inclusion(protocol.analysis, protocol.exclusions, outcomes, signals=due)
        faults += differences(who, {key: row[key] for key in expected}, expected)
    require_none(faults, "participants.csv does not follow from the records and the rules.")
    own = (
        "Each donation is the one in its transcript."
        if _is_scored_again(plans[-1])
        else "The task's own outcomes were not scored again."
    )
    return (
        f"In {counted(len(rows), 'row')}, rated outcomes, attention failures and counts of "
        f"messages follow from the answers and the chats, and inclusion from the rules. {own}"
    )


def _unpaired(rows: Sequence[Row], chats: Sequence[Row]) -> Iterator[str]:
    people, talks = (
        Counter(tuple(one[key] for key in IDENTITY) for one in table) for table in (rows, chats)
    )
    for lacking, others in (("row", talks - people), ("transcript", people - talks)):
        for name, arm, scenario in others:
            yield f"participant {name} has no {lacking} with the arm {arm!r} and {scenario!r}"


def _against_messages(export: Export, chats: Sequence[Row]) -> Iterator[str]:
    messages = export.texts("messages.csv", _PLACE_OF_A_MESSAGE)
    listed, recorded = (
        Counter(tuple(str(row[key]) for key in _PLACE_OF_A_MESSAGE) for row in table)
        for table in (messages, message_rows(chats))
    )
    for lacking, others in (("messages.csv", recorded - listed), ("transcript", listed - recorded)):
        for name, _, position, role in others:
            yield f"participant {name} › {lacking} lacks the {role}'s message at {position}"


def _from_chat(protocol: Protocol, met: ResolvedProtocol, chat: Row) -> Row:
    events = _events_of(chat)
    found = {
        "user_messages": sum(one.role == USER for one in spoken(events)),
        "stop_reason": chat["stop_reason"],
    }
    if _is_scored_again(met):
        found["stop_reason"], scores = _scored_again(met, events)
        own = (one for one in protocol.outcomes if one.source_name in met.task.measures)
        found |= {one.name: one.value(scores) for one in own}
    return found


def _attention_failures(protocol: Protocol, met: Protocol, typed: Row) -> list[int | None]:
    """Return each count that fits. A form that was sent blank looks like one that never was."""
    by_form = []
    for form in FORMS:
        asked = getattr(met, form)
        answers = {one.name: typed[f"{form}_{one.name}"] for one in asked}
        checks = (one for one in getattr(protocol, form) if one.name in answers)
        failed = sum(one.is_failed_by(answers[one.name]) for one in checks)
        if any(answers.values()):
            by_form.append([failed])
        elif asked and not any(one.required for one in asked):
            by_form.append([None, failed])
    return [
        sum(sent) if (sent := [one for one in counts if one is not None]) else None
        for counts in product(*by_form)
    ]


def withdrawals(export: Export) -> str:
    """Withdrawing deletes all that a person gave, so a row can't just be relabelled."""
    rows = [row for row in export.participants if row["status"] in REMOVED]
    remains = {}
    if export.ran_here:
        chats = export.chats("transcripts.jsonl")
        remains = {
            "a chat": {one["participant"] for one in chats if one["events"] or one["messages"]},
            "answers": {
                one["participant"] for one in chats if one["traits"] or one["outcome"] is not None
            },
            "ratings": {one["participant"] for one in export.ratings},
        }
    faults: list[str] = []
    for row in rows:
        who = f"participant {row['participant']}"
        faults += (
            f"{who} still has {what}" for what, own in remains.items() if row["participant"] in own
        )
        blank = {key: value if key in _KEPT_ON_WITHDRAWAL else None for key, value in row.items()}
        blank |= {"included": False, "per_protocol": False}
        blank["exclusion_reason"] = REMOVED[row["status"]]
        if row["status"] != WITHDRAWN:
            blank["stratum"] = row["stratum"]
        faults += differences(who, row, blank)

    by_arm = Counter(row["arm"] for row in rows)
    tally = f"By arm: {', '.join(f'{by_arm[arm]:,} in {arm!r}' for arm in export.design.arms)}."
    if unknown := sum(row["status"] != WITHDRAWN for row in rows):
        tally += f" That includes {unknown:,} who did not withdraw, and are unknown to Prolific."
    if knowing := export.manifest.withdrawn_by_an_unmasked_researcher:
        tally += f" A researcher who could see the outcomes made {counted(knowing, 'withdrawal')}."
    require_none(faults, f"Some who are said to have withdrawn still have data. {tally}")
    return f"Nothing remains of those who withdrew. {tally}" if rows else "Nobody withdrew."


def ratings(export: Export) -> str:
    questions, given = export.rating_questions, export.ratings
    by_participant = defaultdict(list)
    for rating in given:
        by_participant[rating["participant"]].append(rating)
    faults: list[str] = []
    for row in export.participants:
        if row["status"] in REMOVED:
            continue
        own = by_participant.pop(row["participant"], [])
        expected: Row = {"raters": len(own)}
        for name in questions:
            answers = [answer for one in own if (answer := one[answer_column(name)]) is not None]
            expected[f"ratings_{name}"] = fmean(answers) if answers else None
        found = {key: row[key] and float(row[key]) for key in expected}
        faults += differences(f"participant {row['participant']}", found, expected)
    faults += (f"participant {name} was rated, and has no data" for name in by_participant)
    require_none(faults, "participants.csv does not follow from ratings.csv.")
    if not given:
        return "There are no third-party ratings."
    return f"The means in participants.csv follow from {counted(len(given), 'rating')}."


def panel(export: Export) -> str:
    plan, rows = export.versions[-1], export.panel
    chats = export.chats(_EPISODES) if _EPISODES in export.entries else []
    if len(rows) != len(chats):
        raise Failed(
            f"panel.csv has {counted(len(rows), 'episode')}, and {_EPISODES} has {len(chats):,}."
        )
    if not rows:
        raise Skipped("The panel has played no episode.")
    faults: list[str] = []
    for number, (row, chat) in enumerate(zip(rows, chats, strict=True), 2):
        expected = {key: chat[key] for key in PANEL_COLUMNS} | _panel_outcomes(plan, chat)
        faults += differences(f"row {number}", {key: row[key] for key in expected}, expected)
    require_none(faults, f"panel.csv does not follow from {_EPISODES}.")
    post_hoc = sum(bool(row["post_hoc"]) for row in rows)
    scores = "decisions" if _is_scored_again(plan) else "recorded scores"
    return (
        f"In {counted(len(rows), 'episode')}, of which {post_hoc:,} post hoc, the rows follow from "
        f"the transcripts and their {scores}."
    )


def _panel_outcomes(plan: ResolvedProtocol, chat: Row) -> Row:
    """As in the study, a threshold applies to the decision that was drawn, and not to its mean."""
    events = _events_of(chat)
    own = [one for one in plan.protocol.outcomes if one.source_name in plan.task.measures]
    if _is_scored_again(plan):
        as_drawn = [replace(e, expected=None) if isinstance(e, Decided) else e for e in events]
        (reason, mean), (_, drawn) = _scored_again(plan, events), _scored_again(plan, as_drawn)
        values = {one.name: one.value(mean if one.at_least is None else drawn) for one in own}
        return {"stop_reason": reason, **values}
    if leaves_no_outcome(plan.task, StopReason(chat["stop_reason"])):
        return dict.fromkeys(one.name for one in own)
    # Only the mean is on record.
    if any(isinstance(event, Decided) and event.expected is not None for event in events):
        own = [one for one in own if one.at_least is None]
    return {one.name: one.value(chat["scores"]) for one in own}


def ranges(export: Export) -> str:
    outcomes = export.design.outcomes
    tables = {"participants.csv": export.participants, "panel.csv": export.panel}
    require_none(
        (fault for name, rows in tables.items() for fault in _outside(name, rows, outcomes)),
        "Some outcomes are outside their range.",
    )
    return "Every outcome is within the range that the plan gives it, if it gives one."


def _outside(file: str, rows: Sequence[Row], outcomes: Sequence[Variable]) -> Iterator[str]:
    for outcome in outcomes:
        low = -math.inf if outcome.minimum is None else outcome.minimum - _SLACK
        high = math.inf if outcome.maximum is None else outcome.maximum + _SLACK
        # A simulator's score may be the mean under its own probabilities.
        binary = outcome.binary and file != "panel.csv"
        allowed = "0 or 1" if binary else span(outcome.minimum, outcome.maximum)
        for number, row in enumerate(rows, 2):
            value = row.get(outcome.name)
            if value is not None and not (value in (0, 1) if binary else low <= value <= high):
                yield f"{file}, row {number} › {outcome.name} is {value}, and should be {allowed}"


def _events_of(chat: Row) -> list[Event]:
    return _EVENTS.validate_python(chat["events"])


def _is_scored_again(plan: ResolvedProtocol) -> bool:
    """Most scores rest on the task's data, or on words that have since been masked."""
    return plan.protocol.task in TASKS and plan.task.is_scored_on_decision_alone


def _scored_again(
    plan: ResolvedProtocol, events: Sequence[Event]
) -> tuple[str | None, dict[str, float]]:
    """Return the reason that the chat ended for, if it has, and the task's own measures."""
    if not isinstance(end := next_action(plan.task, events, plan.limits), End):
        return cut_short(events, plan.limits), {}
    return end.reason.value, conclude(plan.task, Scenario(""), events, end).outcomes or {}
