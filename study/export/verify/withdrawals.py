"""Withdrawing deletes all that a person gave, so a row can't just be relabelled as withdrawn."""

from collections import Counter

from study.common.formatting import counted
from study.export.verify.checks import differences, require_none
from study.export.verify.ratings import rating_rows
from study.export.verify.reader import Export
from study.export.verify.records import WITHDRAWN, participant_rows
from study.export.verify.transcripts import chats_in
from study.protocol.columns import IDENTITY_COLUMNS
from study.reports.snapshot import REMOVED

_KEPT = (*IDENTITY_COLUMNS, "paid", "fills_place", "protocol_version", "checkpoint")


def withdrawals(export: Export) -> str:
    rows = [row for row in participant_rows(export) if row["status"] in REMOVED]
    remains = {}
    if export.ran_here:
        chats = chats_in(export, "transcripts.jsonl")
        remains = {
            "a chat": {one["participant"] for one in chats if one["events"] or one["messages"]},
            "answers": {
                one["participant"] for one in chats if one["traits"] or one["outcome"] is not None
            },
            "ratings": {one["participant"] for one in rating_rows(export)},
        }
    faults: list[str] = []
    for row in rows:
        who = f"participant {row['participant']}"
        faults += (
            f"{who} still has {what}" for what, own in remains.items() if row["participant"] in own
        )
        blank = {key: value if key in _KEPT else None for key, value in row.items()}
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
