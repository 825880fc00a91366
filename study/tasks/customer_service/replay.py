"""Reads a transcript from a file, and scores it by running its calls again on a fresh database."""

from dataclasses import dataclass
from typing import Any

from study.common.errors import UserError
from study.dialogue.chat_files import Line, read_fields, read_moves
from study.dialogue.episode import Called, Event, Said, StopReason
from study.dialogue.loop import leaves_no_outcome
from study.dialogue.model import Move
from study.dialogue.tools import Records, run_message
from study.tasks.customer_service import CustomerService
from study.tasks.customer_service.domains import SOURCES, Case, find_case
from study.tasks.customer_service.scoring import at_cents, database_differences

_LABELS = ("simulated", "pilot")


@dataclass(frozen=True)
class Transcript:
    id: str | int
    case: Case
    moves: tuple[tuple[str, Move], ...]
    stop_reason: StopReason | None
    scorable: bool
    # Those of an export's labels that apply, which must follow its data everywhere.
    labels: tuple[str, ...]


def read_transcript(line: Line, domain: str | None) -> Transcript:
    """With no `domain`, the scenario's id must name one."""
    fields = read_fields(line, beside="scenario")
    moves = read_moves(fields["messages"])
    return Transcript(
        id=fields["id"],
        case=_case(fields.get("scenario"), domain),
        moves=tuple(moves),
        # Other tools use this key for reasons of their own.
        stop_reason=next((one for one in StopReason if one == fields.get("stop_reason")), None),
        scorable=fields.get("scorable") is not False,
        labels=tuple(label for label in _LABELS if fields.get(label) is True),
    )


def _case(scenario: object, domain: str | None) -> Case:
    if isinstance(scenario, float) and scenario.is_integer():
        scenario = int(scenario)
    if isinstance(scenario, bool) or not isinstance(scenario, str | int):
        raise UserError("Give `scenario`, as text or a whole number.")
    scenario_id = str(scenario).strip()
    prefix = scenario_id.partition("-")[0]
    if domain and prefix not in SOURCES:
        return find_case(f"{domain}-{scenario_id}")
    if domain and prefix != domain:
        raise UserError(
            f"{scenario_id!r:.80} is not a scenario of {domain}. To score several domains at "
            "once, use `sim2human score customer-service`."
        )
    return find_case(scenario_id)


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
        ran = run_message(case.domain.toolset.tools, records, move.calls)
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
