"""Each participant's row, against the registered rules and their transcript."""

import json
from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from study.protocol.schema import Protocol
from study.reports.export.participants import described_columns
from study.reports.snapshot import Row
from study.reports.wording import counted
from study.verification.checks import differences, require_none
from study.verification.export import Export
from study.verification.registration import in_force

_IDENTITY = ("participant", "arm", "scenario")


def participant_rows(export: Export) -> list[Row]:
    design = export.design
    needed = [*_IDENTITY, "status", "included", "per_protocol"]
    needed += [one.name for one in design.outcomes] + [one.name for one in design.traits]
    names = list(dict.fromkeys([*needed, *export.header("participants.csv")]))
    return export.rows("participants.csv", described_columns(names, design))


def participants(export: Export) -> str:
    protocol, rows = in_force(export), participant_rows(export)
    require_none(_against_transcripts(export, rows), "participants.csv and its transcripts differ.")
    labels = export.manifest.model_dump(include={"simulated", "pilot"})
    faults: list[str] = []
    for row in rows:
        expected = labels | _derived(protocol, row)
        found = {key: row[key] for key in expected}
        faults += differences(f"participant {row['participant']}", found, expected)
    require_none(faults, "participants.csv does not follow the registered rules.")
    return (
        f"In {counted(len(rows), 'row')}, inclusion follows the registered rules, and rated "
        "outcomes follow from the raw answers. The task's own outcomes were not scored again."
    )


def _against_transcripts(export: Export, rows: list[Row]) -> Iterator[str]:
    with export.path("transcripts.jsonl").open("rb") as lines:
        chats = Counter(tuple(chat[key] for key in _IDENTITY) for chat in map(json.loads, lines))
    people = Counter(tuple(row[key] for key in _IDENTITY) for row in rows)
    for lacking, others in (("row", chats - people), ("transcript", people - chats)):
        for name, arm, scenario in others:
            yield f"participant {name} has no {lacking} with the arm {arm!r} and {scenario!r}"


def _derived(protocol: Protocol, row: Row) -> Row:
    if row["status"] == "withdrawn" and row["exclusion_reason"] == "withdrew":
        blank = dict.fromkeys(outcome.name for outcome in protocol.outcomes)
        return blank | {"included": False, "per_protocol": False}
    scores = {
        question.name: question.score(row[f"{form}_{question.name}"])
        for form in ("survey", "ratings")
        for question in getattr(protocol, form)
        if question.is_numeric
    }
    for scale in protocol.scales:
        items = [scores[name] for name in scale.items]
        scores[scale.name] = None if None in items else fmean(items)
    rated = {one.name: one.value(scores) for one in protocol.outcomes if one.source_name in scores}
    measured = any(row[outcome.name] is not None for outcome in protocol.outcomes)
    broke_a_rule = any(rule.is_broken_by(row[rule.signal]) for rule in protocol.exclusions)
    return rated | {
        "included": measured or protocol.analysis.missing == "multiple-imputation",
        "per_protocol": measured and not broke_a_rule,
    }
