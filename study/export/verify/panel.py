"""Each row of panel.csv, against its episode's transcript."""

from dataclasses import replace

from study.common.formatting import counted
from study.dialogue.episode import Decided, StopReason
from study.dialogue.loop import leaves_no_outcome
from study.export.transcripts import panel_columns
from study.export.verify.checks import Failed, Skipped, differences, require_none
from study.export.verify.reader import Export
from study.export.verify.registration import versions
from study.export.verify.transcripts import chats_in, events_of, is_scored_again, scored_again
from study.protocol.columns import PANEL_COLUMNS
from study.protocol.resolved import ResolvedProtocol
from study.reports.snapshot import Row

_TRANSCRIPTS = "panel-transcripts.jsonl"


def panel_rows(export: Export) -> list[Row]:
    if "panel.csv" not in export.entries:
        return []
    return export.rows("panel.csv", panel_columns(export.design))


def panel(export: Export) -> str:
    plan, rows = versions(export)[-1], panel_rows(export)
    chats = chats_in(export, _TRANSCRIPTS) if _TRANSCRIPTS in export.entries else []
    if len(rows) != len(chats):
        raise Failed(
            f"panel.csv has {counted(len(rows), 'episode')}, and {_TRANSCRIPTS} has {len(chats):,}."
        )
    if not rows:
        raise Skipped("The panel has played no episode.")
    faults: list[str] = []
    for number, (row, chat) in enumerate(zip(rows, chats, strict=True), 2):
        expected = {key: chat[key] for key in PANEL_COLUMNS} | _outcomes(plan, chat)
        faults += differences(f"row {number}", {key: row[key] for key in expected}, expected)
    require_none(faults, f"panel.csv does not follow from {_TRANSCRIPTS}.")
    post_hoc = sum(bool(row["post_hoc"]) for row in rows)
    scores = "decisions" if is_scored_again(plan) else "recorded scores"
    return (
        f"In {counted(len(rows), 'episode')}, of which {post_hoc:,} post hoc, the rows follow from "
        f"the transcripts and their {scores}."
    )


def _outcomes(plan: ResolvedProtocol, chat: Row) -> Row:
    """As in the study, a threshold applies to the decision that was drawn, and not to its mean."""
    events = events_of(chat)
    own = [one for one in plan.protocol.outcomes if one.source_name in plan.task.measures]
    if is_scored_again(plan):
        as_drawn = [replace(e, expected=None) if isinstance(e, Decided) else e for e in events]
        (reason, mean), (_, drawn) = scored_again(plan, events), scored_again(plan, as_drawn)
        values = {one.name: one.value(mean if one.at_least is None else drawn) for one in own}
        return {"stop_reason": reason, **values}
    if leaves_no_outcome(plan.task, StopReason(chat["stop_reason"])):
        return dict.fromkeys(one.name for one in own)
    # Only the mean is on record.
    if any(isinstance(event, Decided) and event.expected is not None for event in events):
        own = [one for one in own if one.at_least is None]
    return {one.name: one.value(chat["scores"]) for one in own}
