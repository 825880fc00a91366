"""Reads the chats, and works out what follows from them without the task's data."""

import json
from collections.abc import Sequence

from pydantic import TypeAdapter

from study.dialogue.episode import Event
from study.dialogue.loop import End, conclude, cut_short, next_action
from study.dialogue.task import Scenario
from study.export.verify.reader import Export
from study.protocol.resolved import ResolvedProtocol
from study.reports.snapshot import Row
from study.tasks.persuasion import Persuasion

_EVENTS = TypeAdapter(list[Event])


def chats_in(export: Export, name: str) -> list[Row]:
    with export.path(name).open("rb") as lines:
        return list(map(json.loads, lines))


def events_of(chat: Row) -> list[Event]:
    return _EVENTS.validate_python(chat["events"])


def is_scored_again(plan: ResolvedProtocol) -> bool:
    """Any other task's score may rest on its data, or on words that have since been masked."""
    return plan.protocol.task == Persuasion.name


def scored_again(
    plan: ResolvedProtocol, events: Sequence[Event]
) -> tuple[str | None, dict[str, float]]:
    """Return the reason that the chat ended for, if it has, and the task's own measures."""
    if not isinstance(end := next_action(plan.task, events, plan.limits), End):
        return cut_short(events, plan.limits), {}
    return end.reason.value, conclude(plan.task, Scenario(""), events, end).outcomes or {}
