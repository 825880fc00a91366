"""How long people waited in each arm, since a slow reply is rated as less natural."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from study.common.formatting import MISSING, number
from study.dialogue.episode import AGENT
from study.protocol.schema import Pace
from study.reports.document import Cell, Table
from study.reports.report.evidence import Evidence
from study.reports.report.outcomes import arm_groups
from study.reports.snapshot import Row

_WAITS = {"first_token_seconds": "First words of a reply", "seconds": "Whole reply"}
_MODEL = {"model_seconds": "The model's own time"}
_LINE = {"waiting_seconds": "In line, before assignment"}


def delay_tables(evidence: Evidence) -> Iterator[Table]:
    if (conduct := evidence.snapshot.conduct) is None:
        return
    replies: defaultdict[str, list[Row]] = defaultdict(list)
    people: defaultdict[str, list[Row]] = defaultdict(list)
    for transcript in conduct.transcripts:
        replies[transcript["arm"]] += [
            event
            for event in transcript["events"]
            if event["role"] == AGENT and event["kind"] == "said" and event["text"]
            if "seconds" in event
        ]
    for row in evidence.snapshot.participants:
        people[row["arm"]].append(row)
    if not any(replies.values()):
        return
    paces = list(
        dict.fromkeys(
            Pace(**json.loads(one)["protocol"].get("pace", {})) for one in conduct.versions
        )
    )
    paced = any(pace.is_set for pace in paces)
    shown = "; and after an amendment, ".join(map(str, paces))
    measures = [(replies, *one) for one in (_WAITS | _MODEL if paced else _WAITS).items()]
    if any(row.get("waiting_seconds") for row in evidence.snapshot.participants):
        measures += [(people, *one) for one in _LINE.items()]
    note = (
        "Medians, timed on the server from the participant's message. The protocol has replies "
        f"shown {shown}. A difference in speed between arms can change how they are rated."
    )
    for arms in arm_groups(evidence):
        rows: list[Sequence[Cell | str]] = [
            ["Replies", *(f"{len(replies[arm]):,}" for arm in arms)]
        ]
        rows += [
            [label, *(_spread([one[key] for one in source[arm] if key in one]) for arm in arms)]
            for source, key, label in measures
        ]
        yield Table("Delay by arm", ["Seconds", *arms], rows, note)


def _spread(seconds: Sequence[float]) -> Cell:
    if not seconds:
        return Cell(MISSING)
    median, slow = np.percentile(seconds, [50, 95])
    return Cell(number(median, 2), f"p95 {number(slow, 2)}")
