"""Removes what identifies people from studies that are long over. Their results don't change."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from app.participants.entry import new_token
from app.recruiting import recruiters
from app.storage.audit import latest, log
from app.storage.tables import EVENT, Participant, ProblemReport, Rater, Status, Study
from app.studies.records.counts import count
from app.studies.records.history import History
from app.studies.records.participant_rows import keep_scores
from app.studies.records.statuses import IN_PROGRESS, status_column
from study.dialogue.privacy import DELETED, masked, masker, rewritten
from study.protocol.participant_rows import FORMS

IDS_REMOVED, TEXT_REMOVED = "removed identifiers", "removed identifiers and text"


@dataclass(frozen=True)
class Due:
    study: Study
    days_closed: int
    # Why it must wait, if it must.
    obstacle: str | None


def due(db: Session, *, days: int, text: bool) -> list[Due]:
    found = []
    done = (TEXT_REMOVED,) if text else (IDS_REMOVED, TEXT_REMOVED)
    for study in db.scalars(select(Study).filter_by(status=Status.CLOSED).order_by(Study.id)):
        closing = latest(db, study, Status.CLOSED)
        age = (time.time() - closing.at) / (24 * 3600) if closing else None
        if age is not None and age >= days and not latest(db, study, *done):
            found.append(Due(study, int(age), _obstacle(db, study)))
    return found


def _obstacle(db: Session, study: Study) -> str | None:
    if count(db, study).assigned[IN_PROGRESS]:
        return "Someone is still taking part. Wait until they have finished."
    if not study.locked:
        return "Its data are not locked. Finish the rating, or lock them, first."
    return recruiters.unsettled(db, study)


def apply(db: Session, study: Study, *, text: bool, actor: str) -> None:
    def deleted(words: str) -> str:
        return DELETED

    study.current.plan.require_same_data()
    for recruiter in recruiters.RECRUITERS.values():
        recruiter.forget_study(db, study)
    people = select(Participant, status_column(db, study)).where(Participant.study_id == study.id)
    loaded = people.options(selectinload(Participant.forms), selectinload(Participant.records))
    for participant, status in db.execute(loaded).all():
        # Their old address would still lead from a person to this row.
        participant.token = new_token()
        if participant.assignment and not participant.withdrawn_at:
            keep_scores(History.so_far(participant, status))
            plan = participant.plan
            mask = masker(plan.task, plan.scenario(participant.assignment.scenario))
            _rewrite_words(participant, deleted if text else mask)
    for report in db.scalars(select(ProblemReport).join(Participant).filter_by(study_id=study.id)):
        report.text = DELETED if text else masked(report.text)
    for rater in db.scalars(select(Rater).filter_by(study_id=study.id)):
        rater.token, rater.label = None, f"removed-{rater.id}"
    log(db, study, actor, TEXT_REMOVED if text else IDS_REMOVED)


def _rewrite_words(participant: Participant, rewrite: Callable[[str], str]) -> None:
    for record, event in zip(participant.records, participant.events, strict=True):
        record.event = EVENT.dump_python(rewritten(event, rewrite), mode="json")
    for form in participant.forms:
        asked = getattr(participant.plan.protocol, form.name) if form.name in FORMS else ()
        form.answers = form.answers | {
            one.name: one.rewritten(form.answers[one.name], rewrite) for one in asked
        }
