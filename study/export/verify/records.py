"""Each participant's row, against the registered rules, their transcript and their answers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

from study.common.formatting import counted
from study.common.spreadsheets import Column
from study.dialogue.episode import USER
from study.dialogue.loop import spoken
from study.export.participants import described_columns
from study.export.transcripts import message_rows
from study.export.verify.checks import differences, require_none
from study.export.verify.reader import Export
from study.export.verify.registration import versions
from study.export.verify.transcripts import chats_in, events_of, is_scored_again, scored_again
from study.protocol.participant_rows import FORMS, inclusion, rated_scores
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import Protocol
from study.reports.snapshot import REMOVED, Row

WITHDRAWN = "withdrawn"
_IDENTITY = ("participant", "arm", "scenario")
_PLACE_OF_A_MESSAGE = ("participant", "arm", "position", "role")


def participant_rows(export: Export) -> list[Row]:
    design = export.design
    needed = [*_IDENTITY, "status", "included", "per_protocol"]
    needed += [one.name for one in design.outcomes] + [one.name for one in design.traits]
    names = list(dict.fromkeys([*needed, *export.header("participants.csv")]))
    return export.rows("participants.csv", described_columns(names, design))


def participants(export: Export) -> str:
    plans, rows = versions(export), participant_rows(export)
    chats = chats_in(export, "transcripts.jsonl")
    require_none(_unpaired(rows, chats), "participants.csv and its transcripts differ.")
    require_none(_against_messages(export, chats), "messages.csv and the transcripts differ.")

    chat_of = {chat["participant"]: chat for chat in chats}
    plan_of, protocol = dict(enumerate(plans, 1)), plans[export.analysed].protocol
    labels = export.manifest.model_dump(include={"simulated", "pilot"})
    faults: list[str] = []
    for row, typed in zip(rows, _as_typed(export), strict=True):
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
        if is_scored_again(plans[-1])
        else "The task's own outcomes were not scored again."
    )
    return (
        f"In {counted(len(rows), 'row')}, rated outcomes, attention failures and counts of "
        f"messages follow from the answers and the chats, and inclusion from the rules. {own}"
    )


def _as_typed(export: Export) -> list[Row]:
    """An attention check compares texts, and to it 2.0 is not 2."""
    names = export.header("participants.csv")
    return export.rows("participants.csv", [Column(name, "text", "") for name in names])


def _unpaired(rows: Sequence[Row], chats: Sequence[Row]) -> Iterator[str]:
    people, talks = (
        Counter(tuple(one[key] for key in _IDENTITY) for one in table) for table in (rows, chats)
    )
    for lacking, others in (("row", talks - people), ("transcript", people - talks)):
        for name, arm, scenario in others:
            yield f"participant {name} has no {lacking} with the arm {arm!r} and {scenario!r}"


def _against_messages(export: Export, chats: Sequence[Row]) -> Iterator[str]:
    columns = [Column(name, "text", "") for name in _PLACE_OF_A_MESSAGE]
    listed, recorded = (
        Counter(tuple(str(row[key]) for key in _PLACE_OF_A_MESSAGE) for row in table)
        for table in (export.rows("messages.csv", columns), message_rows(chats))
    )
    for lacking, others in (("messages.csv", recorded - listed), ("transcript", listed - recorded)):
        for name, _, position, role in others:
            yield f"participant {name} › {lacking} lacks the {role}'s message at {position}"


def _from_chat(protocol: Protocol, met: ResolvedProtocol, chat: Row) -> Row:
    events = events_of(chat)
    found = {
        "user_messages": sum(one.role == USER for one in spoken(events)),
        "stop_reason": chat["stop_reason"],
    }
    if is_scored_again(met):
        found["stop_reason"], scores = scored_again(met, events)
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
