"""What became of everyone who was assigned, as CONSORT asks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ArmFlow:
    assigned: int
    statuses: Counter[str]
    included: int
    left_out: Counter[str]
    per_protocol: int
    # Someone who broke two rules is counted under both.
    broken_rules: Counter[str]


def flow(arms: Sequence[str], participants: Sequence[Mapping[str, Any]]) -> dict[str, ArmFlow]:
    return {arm: _arm_flow([row for row in participants if row["arm"] == arm]) for arm in arms}


def _arm_flow(rows: Sequence[Mapping[str, Any]]) -> ArmFlow:
    included = [row for row in rows if row["included"]]
    return ArmFlow(
        assigned=len(rows),
        statuses=Counter(row["status"] for row in rows),
        included=len(included),
        left_out=Counter(
            row.get("exclusion_reason") or "no reason given" for row in rows if not row["included"]
        ),
        per_protocol=sum(bool(row["per_protocol"]) for row in rows),
        broken_rules=Counter(
            rule for row in included for rule in (row.get("broken_rules") or "").split("; ") if rule
        ),
    )
