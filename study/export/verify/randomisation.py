"""Replays the random sequence, slot by slot."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from study.common.formatting import counted
from study.export.participants import STATUS, assignment_columns
from study.export.verify.checks import Failed, differences, require_none
from study.export.verify.reader import Export
from study.export.verify.registration import revealed_seed
from study.protocol.randomisation import draw, stratum_of
from study.protocol.schema import Protocol
from study.reports.snapshot import Row


def replayed(export: Export) -> str:
    seed, columns = revealed_seed(export), assignment_columns(export.design)
    plans = dict(enumerate(export.versions, 1))
    log = export.rows("assignments.csv", columns)
    shared = [column for column in columns if column.name not in ("slot", "at")]
    people = export.rows("participants.csv", [*shared, STATUS])
    require_none(_mismatches(people, log), "participants.csv and assignments.csv disagree.")

    faults: list[str] = []
    taken: defaultdict[str, Counter[int]] = defaultdict(Counter)
    unchecked = 0
    for row, person in zip(log, people, strict=True):
        who, stratum, slot = f"participant {row['participant']}", row["stratum"] or "", row["slot"]
        if (plan := plans.get(row["protocol_version"])) is None:
            faults.append(f"{who} met a version of the protocol that is not in the export")
        elif (
            slot is None and person["status"] == "withdrawn" and plan.protocol.randomisation.strata
        ):
            # Withdrawal erased their stratum, and their slot would give it away.
            unchecked += 1
        elif not _allows(plan.protocol, stratum) or not isinstance(slot, int) or slot < 0:
            faults.append(f"{who} has a stratum or a slot that the plan does not allow")
        else:
            taken[stratum][slot] += 1
            arm, scenario, checkpoint = draw(plan, seed=seed, stratum=stratum, slot=slot)
            drawn = {"arm": arm, "scenario": scenario, "checkpoint": checkpoint + 1}
            faults += differences(who, {key: row[key] for key in drawn}, drawn)
    faults += (
        f"{_slot(stratum, slot)} was given {times} times"
        for stratum, slots in taken.items()
        for slot, times in slots.items()
        if times > 1
    )
    require_none(faults, "The assignments are not those that the seed gives.")
    _require_no_one_missing(taken, unchecked)

    text = f"{counted(len(log) - unchecked, 'assignment')} replayed, with no slot"
    if not unchecked:
        return f"{text} skipped or repeated."
    return (
        f"{text} repeated. Those who withdrew ({unchecked:,}) have no slot on record, so their "
        "assignments are unchecked."
    )


def _allows(protocol: Protocol, stratum: str) -> bool:
    asked = {one.name: one for one in protocol.questionnaire}
    questions = [asked[name] for name in protocol.randomisation.strata]
    chosen = json.loads(stratum) if stratum else []
    return (
        stratum == stratum_of(chosen)
        and len(chosen) == len(questions)
        and all(
            answer in map(question.parse, question.choices)
            for answer, question in zip(chosen, questions, strict=True)
        )
    )


def _mismatches(people: Sequence[Row], log: Sequence[Row]) -> Iterator[str]:
    ours, theirs = ([row["participant"] for row in rows] for rows in (people, log))
    if ours != theirs:
        in_table, in_log = Counter(ours), Counter(theirs)
        lacking = [f"participants.csv lacks {name}" for name in in_log - in_table]
        lacking += [f"assignments.csv lacks {name}" for name in in_table - in_log]
        yield from lacking or ["their rows are in different orders"]
        return
    for person, row in zip(people, log, strict=True):
        shared = [key for key in row if key in person]
        found, logged = ({key: one[key] for key in shared} for one in (person, row))
        yield from differences(f"participant {row['participant']}", found, logged)


def _require_no_one_missing(taken: Mapping[str, Counter[int]], unchecked: int) -> None:
    """Each person whose slot is not on record can account for one gap in the sequences."""
    if sum(max(slots) + 1 - len(slots) for slots in taken.values()) > unchecked:
        gaps = (
            _slot(stratum, slot)
            for stratum, slots in taken.items()
            for slot in range(max(slots))
            if slot not in slots
        )
        raise Failed(
            "Somebody is missing: more slots are skipped than withdrawals account for. The first "
            f"is {next(gaps)}."
        )


def _slot(stratum: str, slot: int) -> str:
    return f"slot {slot} of the stratum {stratum}" if stratum else f"slot {slot}"
