"""The list of a study's participants, and what the console may show of one."""

import re
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, selectinload

from app.errors import NotFound
from app.participants.chat import transcript
from app.storage.tables import Participant, ProblemReport, Study
from app.studies import lifecycle, mask
from app.studies.records.history import History
from app.studies.records.participant_rows import masked_events, participant_row
from app.studies.records.statuses import Exit, status_column
from study.common.errors import UserError
from study.dialogue import privacy
from study.dialogue.episode import Called, Decided, Said
from study.dialogue.task import Difference, Scenario
from study.protocol.columns import FINISHED
from study.protocol.participant_rows import KEPT_SCORES

PAGE_SIZE = 50
PROBLEMS_SHOWN = 100
_NO_CONTENT: dict[str, Any] = dict.fromkeys(
    ("events", "said", "scenario", "differences", "row", "late", "unreadable")
)


def shown_status(participant: Participant, status: str, *, masked: bool) -> str:
    if removed := History(participant, status, [], [], {}).removed_as:
        return removed
    # Whose chat failed would give their outcome, and their arm once the failing one is known.
    if masked and status in (*FINISHED, Exit.TECHNICAL_FAILURE):
        return "ended"
    return Exit(participant.exit).shown_as if participant.exit else status


def listed(
    db: Session, study: Study, *, page: int, matching: ColumnElement[bool] | None = None
) -> tuple[list[tuple[Participant, str]], int]:
    """Return one page of them with their statuses, newest first, and how many there are in all."""
    chosen = (Participant.study_id == study.id) & ~Participant.preview
    if matching is not None:
        chosen &= matching
    query = (
        select(Participant, status_column(db, study))
        .where(chosen)
        .order_by(Participant.id.desc())
        .offset((page - 1) * PAGE_SIZE)
        .limit(PAGE_SIZE)
        .options(selectinload(Participant.records))
    )
    total = db.scalar(select(func.count(Participant.id)).where(chosen)) or 0
    masked = lifecycle.is_masked(db, study)
    return [(one, shown_status(one, own, masked=masked)) for one, own in db.execute(query)], total


def find(db: Session, study: Study, pseudonym: str) -> tuple[Participant, str]:
    query = select(Participant, status_column(db, study)).where(
        Participant.study_id == study.id, Participant.pseudonym == pseudonym, ~Participant.preview
    )
    if re.fullmatch(r"p-[0-9a-f]{12}", pseudonym) and (row := db.execute(query).first()):
        return row[0], row[1]
    raise NotFound("There is no such participant", "Go back to the study's list of them.")


def problems_of(db: Session, participant: Participant) -> list[str]:
    reports = select(ProblemReport.text).filter_by(participant_id=participant.id)
    return [privacy.masked(text) for text in db.scalars(reports.order_by(ProblemReport.id))]


def latest_problems(db: Session, study: Study) -> list[tuple[float, str, str, bool]]:
    """Return each report's time, text and author, and whether it came from a preview."""
    reports = (
        select(ProblemReport.at, ProblemReport.text, Participant.pseudonym, Participant.preview)
        .join(Participant)
        .where(Participant.study_id == study.id)
        .order_by(ProblemReport.id.desc())
        .limit(PROBLEMS_SHOWN)
    )
    return [
        (at, privacy.masked(text), who, preview) for at, text, who, preview in db.execute(reports)
    ]


def content(db: Session, participant: Participant, status: str) -> dict[str, Any]:
    """A chat can give away an arm or an outcome, and the row has both."""
    if participant.assignment is None or not mask.shows_chat(db, participant):
        return _NO_CONTENT
    try:
        participant.plan.require_same_data()
    except UserError as error:
        # Their page must still open, since their right to withdraw can't wait for the task's data.
        return _NO_CONTENT | {"unreadable": str(error)}
    shown, study = dict(_NO_CONTENT), participant.study
    if unmasked := not lifecycle.is_masked(db, study):
        history = History.so_far(participant, status)
        shown["row"] = participant_row(history, study.current.plan.protocol)
        shown["late"] = history.steps > history.at_lock().steps
    if participant.withdrawn_at:
        return shown
    scenario = participant.plan.scenario(participant.assignment.scenario)
    kinds = Said | Called | Decided if unmasked else Said | Called
    events = masked_events(participant, participant.events)
    return shown | {
        "events": {at: one for at, one in enumerate(events) if isinstance(one, kinds)},
        "said": transcript.of(participant, events),
        "scenario": scenario,
        "differences": _differences(participant, scenario),
    }


def _differences(participant: Participant, scenario: Scenario) -> list[Difference] | None:
    """Return how their chat fell short, unless its words are no longer those that were scored."""
    if KEPT_SCORES in participant.answers:
        return None
    found = participant.plan.task.differences(scenario, participant.events)
    # What a tool stored may be something of their own that they typed.
    hide = privacy.masker(participant.plan.task, scenario)
    return found and [replace(one, found=hide(one.found)) for one in found]
