"""What was said: by people in messages.csv, and by the panel beside its scores."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from study.common.spreadsheets import Column, Sheet
from study.dialogue.episode import as_plain
from study.dialogue.model import chat_messages
from study.dialogue.privacy import masker, rewritten
from study.export.codebook import (
    FROM_ZERO,
    PARTICIPANT,
    PILOT,
    SCENARIO,
    SIMULATED,
    STOP_REASON,
    arm_column,
    flag,
    one_of,
    outcome_column,
)
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.columns import PANEL_COLUMNS
from study.reports.snapshot import Conduct, Row, Snapshot

_UNSENT = "agent, unsent"
_MESSAGE_COLUMNS = (
    SIMULATED,
    PILOT,
    Column("position", "integer", "The event's place in the chat. Calls share one.", FROM_ZERO),
    Column(
        "role",
        "text",
        f"Who wrote it. `{_UNSENT}` is for words that came with tool calls, and were not shown.",
        one_of(["user", "agent", _UNSENT, "tool"]),
    ),
    Column(
        "text",
        "text",
        "The message or the tool's result, with ids, email addresses and phone numbers masked",
    ),
    Column("tool", "text", "The tool that the agent called"),
    Column("arguments", "text", "The call's arguments as the agent wrote them, masked likewise"),
    flag("error", "Whether the tool answered with an error"),
    Column("at", "time", "When it was stored"),
    Column(
        "seconds",
        "number",
        "The time since the participant's previous message or page load, or the time that the "
        "agent's reply took",
        FROM_ZERO,
    ),
    Column("first_token_seconds", "number", "The wait for the agent's first words", FROM_ZERO),
    Column("model_seconds", "number", "The model's own time, before any even pace", FROM_ZERO),
    Column("model", "text", "The name that the model's server answered under"),
    Column("finish_reason", "text", "Why the model stopped. `length` is a reply that was cut."),
    Column("pasted_characters", "number", "How much of the message was pasted", FROM_ZERO),
    Column("away_seconds", "number", "The time away from the tab before sending", FROM_ZERO),
)


def messages_sheet(snapshot: Snapshot, conduct: Conduct) -> Sheet:
    columns = [PARTICIPANT, arm_column(snapshot.design), *_MESSAGE_COLUMNS]
    return Sheet("messages.csv", columns, message_rows(conduct.transcripts))


def message_rows(transcripts: Iterable[Row]) -> list[Row]:
    return [
        transcript | event | part
        for transcript in transcripts
        for event in transcript["events"]
        for part in _parts(event)
    ]


def panel_columns(design: AnalysisSpec) -> list[Column]:
    simulators = one_of(one.name for one in design.simulators)
    described = (
        *(arm_column(design), SCENARIO, STOP_REASON, SIMULATED),
        Column("simulator", "text", "The simulator that played the user", simulators),
        Column(
            "episode",
            "integer",
            "The same number has the same scenario and seed for every arm and simulator",
            FROM_ZERO,
        ),
        flag("post_hoc", "Whether it was played or chosen once outcomes could be seen by arm"),
    )
    known = {column.name: column for column in described}
    columns = [known[name] for name in PANEL_COLUMNS]
    origin = "It is empty where the machinery failed."
    return columns + [outcome_column(one, origin) for one in design.outcomes if one.objective]


def of_panel(conduct: Conduct) -> Iterator[Row]:
    plan = conduct.registration.plan
    masks = {one.id: masker(plan.task, one) for one in plan.panel_scenarios}
    for played in conduct.episodes:
        episode = played.episode
        events = [rewritten(event, masks[episode.scenario]) for event in episode.events]
        yield {
            "simulated": True,
            "arm": played.arm,
            "simulator": played.simulator,
            "scenario": episode.scenario,
            "episode": played.index,
            "post_hoc": played.post_hoc,
            "stop_reason": episode.stop_reason.value,
            "scores": episode.outcomes,
            # A failure's detail is a server's own words, which may name its address.
            "events": [
                {key: value for key, value in as_plain(event).items() if key != "detail"}
                for event in events
            ],
            "messages": chat_messages(events),
        }


def json_lines(rows: Iterable[Row]) -> str:
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def _parts(event: Mapping[str, Any]) -> list[Row]:
    """A message with calls has a row for any words of its own, and one for each call."""
    if event["kind"] != "called":
        return [{}] if event["kind"] == "said" else []
    calls = [
        {"role": "tool", "tool": call["name"], "arguments": call["arguments"], **result}
        for call, result in zip(event["calls"], event["results"], strict=True)
    ]
    return [{"role": _UNSENT}, *calls] if event["text"] else calls
