"""Scores a transcript by running its calls again on a fresh database."""

from dataclasses import dataclass
from typing import Any

from study.dialogue.episode import Called, Event, Said, StopReason
from study.dialogue.loop import leaves_no_outcome
from study.dialogue.tools import Records, run_message
from study.tasks.customer_service import CustomerService
from study.tasks.customer_service.scoring import at_cents, database_differences
from study.tasks.customer_service.transcripts import Transcript


@dataclass(frozen=True)
class Replay:
    transcript: Transcript
    events: list[Event]
    database_match: bool
    tool_results: list[dict[str, Any]]
    # None for missing data: the machinery failed, or the chat is unfinished or deleted.
    outcomes: dict[str, float] | None
    do_nothing: dict[str, float]

    def row(self) -> dict[str, Any]:
        return {
            "id": self.transcript.id,
            "scenario": self.transcript.case.scenario.id,
            **dict.fromkeys(self.transcript.labels, True),
            "database_match": self.database_match,
            **_scores(self.outcomes),
            "do_nothing": _scores(self.do_nothing),
            "tool_results": self.tool_results,
        }


def replay(transcript: Transcript) -> Replay:
    task, case = CustomerService(), transcript.case
    records = Records(case.domain.tables)
    events: list[Event] = []
    results: list[dict[str, Any]] = []
    for role, move in transcript.moves:
        ran = run_message(case.domain.trade.tools, records, move.calls)
        results += [
            {"error": True} if one.result.error else {"error": False, "value": at_cents(one.value)}
            for one in ran
        ]
        told = tuple(one.result for one in ran)
        events.append(Called(role, move.calls, told, move.text) if ran else Said(role, move.text))
    reason = transcript.stop_reason or StopReason.FINISHED
    return Replay(
        transcript,
        events,
        database_match=not database_differences(case, records),
        tool_results=results,
        outcomes=None
        if leaves_no_outcome(task, reason) or not transcript.scorable
        else task.score(case.scenario, events, reason),
        do_nothing=task.do_nothing(case.scenario),
    )


def _scores(outcomes: dict[str, float] | None) -> dict[str, bool | float | None]:
    if outcomes is None:
        return {"success": None, "credit": None}
    return {"success": bool(outcomes["success"]), "credit": outcomes["credit"]}
