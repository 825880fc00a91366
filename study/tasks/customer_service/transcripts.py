"""Reads a customer-service conversation from a line of a file."""

from dataclasses import dataclass

from study.common.errors import UserError
from study.dialogue.chat_files import Line, read_fields, read_moves
from study.dialogue.episode import StopReason
from study.dialogue.model import Move
from study.tasks.customer_service.domains import SOURCES, Case, find_case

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
