"""The list of a study's participants, and what the console may show of one."""

import re
from dataclasses import replace
from typing import Any

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session, selectinload

from app.enrolment.exits import Exit
from app.enrolment.places import status_column
from app.exports.records import masked_events, participant_row
from app.pages import Refusal
from app.storage.tables import Invitation, Participant, Study
from study.dialogue.episode import Called, Decided, Said
from study.dialogue.task import Difference, Scenario
from study.protocol.records import KEPT_SCORES
from study.reports.privacy import masker

PAGE_SIZE = 50
NO_CONTENT: dict[str, Any] = dict.fromkeys(
    ("events", "scenario", "differences", "row", "unreadable")
)


def shown_status(participant: Participant, status: str) -> str:
    if participant.withdrawn_at:
        return Exit.WITHDRAWN
    return Exit(participant.exit).shown_as if participant.exit else status


def listed(
    db: Session, study: Study, *, page: int, search: str = ""
) -> tuple[list[tuple[Participant, str]], int]:
    """Return one page of them with their statuses, newest first, and how many there are in all."""
    chosen = (Participant.study_id == study.id) & ~Participant.preview
    if search := search.strip().lower():
        # A whole link can be pasted, since its last part is its token.
        last = search.rpartition("/")[2]
        invited = select(Invitation.participant_id).filter_by(token=last)
        keys = (Participant.pseudonym, Participant.prolific_pid, Participant.prolific_submission)
        chosen &= or_(Participant.id.in_(invited), *(key == last for key in keys))
    query = (
        select(Participant, status_column(db, study))
        .where(chosen)
        .order_by(Participant.id.desc())
        .offset((page - 1) * PAGE_SIZE)
        .limit(PAGE_SIZE)
        .options(selectinload(Participant.records))
    )
    total = db.scalar(select(func.count(Participant.id)).where(chosen)) or 0
    return [(one, shown_status(one, status)) for one, status in db.execute(query)], total


def find(db: Session, study: Study, pseudonym: str) -> tuple[Participant, str]:
    query = select(Participant, status_column(db, study)).where(
        Participant.study_id == study.id, Participant.pseudonym == pseudonym, ~Participant.preview
    )
    if re.fullmatch(r"p-[0-9a-f]{12}", pseudonym) and (row := db.execute(query).first()):
        return row[0], row[1]
    raise Refusal(404, "There is no such participant", "Go back to the study's list of them.")


def content(participant: Participant, status: str, *, unmasked: bool) -> dict[str, Any]:
    """The row has their arm, decision and answers, so a masked study's page never gets it."""
    if participant.assignment is None:
        return NO_CONTENT
    participant.plan.require_same_data()
    shown = NO_CONTENT | {"row": participant_row(participant, status) if unmasked else None}
    if participant.withdrawn_at:
        return shown
    scenario = participant.plan.scenario(participant.assignment.scenario)
    kinds = Said | Called | Decided if unmasked else Said | Called
    return shown | {
        "events": [one for one in masked_events(participant) if isinstance(one, kinds)],
        "scenario": scenario,
        "differences": _differences(participant, scenario),
    }


def _differences(participant: Participant, scenario: Scenario) -> list[Difference] | None:
    """Return how their chat fell short, unless its words are no longer those that were scored."""
    if KEPT_SCORES in participant.answers:
        return None
    found = participant.plan.task.differences(scenario, participant.events)
    # What a tool stored may be something of their own that they typed.
    mask = masker(participant.plan.task, scenario)
    return found and [replace(one, found=mask(one.found)) for one in found]
