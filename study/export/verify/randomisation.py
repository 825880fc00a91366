"""Replays the random sequence, slot by slot."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from study.common.files import canonical_json
from study.common.formatting import counted
from study.export.participants import STATUS, assignment_columns
from study.export.verify.checks import Failed, differences, require_none
from study.export.verify.reader import Export, checked
from study.export.verify.registration import revealed_seed
from study.protocol.question_kinds import KINDS
from study.protocol.questions import Answer
from study.protocol.randomisation import allocation, checkpoint
from study.protocol.schema import Randomisation
from study.reports.snapshot import Row

_DRAWN = ("arm", "scenario", "checkpoint")


@dataclass(frozen=True)
class _Sequence:
    """All that the draws depend on, under one version of the plan."""

    seed: str
    arms: tuple[str, ...]
    checkpoints: tuple[int, ...]
    block_repeats: int
    scenarios: tuple[str, ...]
    # For each question that makes the strata, its possible answers.
    answers: tuple[tuple[Answer, ...], ...]

    @classmethod
    def of(cls, seed: str, plan: Row) -> Self:
        design = checked(Randomisation, plan["protocol"]["randomisation"], "The plan")
        asked = {one["name"]: one for one in plan["protocol"]["questionnaire"]}
        questions = [
            checked(KINDS[asked[name]["kind"]], asked[name], "The plan") for name in design.strata
        ]
        return cls(
            seed,
            tuple(arm["name"] for arm in plan["arms"]),
            tuple(len(arm["checkpoints"]) for arm in plan["arms"]),
            design.block_repeats,
            tuple(scenario["id"] for scenario in plan["scenarios"]),
            tuple(tuple(map(one.parse, one.choices)) for one in questions),
        )

    def allows(self, stratum: str) -> bool:
        chosen = json.loads(stratum) if stratum else []
        return (
            stratum == (canonical_json(chosen) if chosen else "")
            and len(chosen) == len(self.answers)
            and all(one in options for one, options in zip(chosen, self.answers, strict=True))
        )

    def draw(self, stratum: str, slot: int) -> tuple[str, str, int]:
        place: Row = {"seed": self.seed, "stratum": stratum, "slot": slot}
        place |= {"arms": self.arms, "block_repeats": self.block_repeats}
        arm, scenario = allocation(**place, scenarios=self.scenarios)
        return arm, scenario, 1 + checkpoint(**place, count=self.checkpoints[self.arms.index(arm)])


def replayed(export: Export) -> str:
    seed, columns = revealed_seed(export), assignment_columns(export.design)
    sequences = {number: _Sequence.of(seed, plan) for number, plan in enumerate(export.plans, 1)}
    log = export.rows("assignments.csv", columns)
    shared = [column for column in columns if column.name not in ("slot", "at")]
    people = export.rows("participants.csv", [*shared, STATUS])
    require_none(_mismatches(people, log), "participants.csv and assignments.csv disagree.")

    faults: list[str] = []
    taken: defaultdict[str, Counter[int]] = defaultdict(Counter)
    unchecked = 0
    for row, person in zip(log, people, strict=True):
        who, stratum, slot = f"participant {row['participant']}", row["stratum"] or "", row["slot"]
        if (sequence := sequences.get(row["protocol_version"])) is None:
            faults.append(f"{who} met a version of the protocol that is not in the export")
        elif slot is None and person["status"] == "withdrawn" and sequence.answers:
            # Withdrawal erased their stratum, and their slot would give it away.
            unchecked += 1
        elif not sequence.allows(stratum) or not isinstance(slot, int) or slot < 0:
            faults.append(f"{who} has a stratum or a slot that the plan does not allow")
        else:
            taken[stratum][slot] += 1
            drawn = dict(zip(_DRAWN, sequence.draw(stratum, slot), strict=True))
            faults += differences(who, {key: row[key] for key in _DRAWN}, drawn)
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
