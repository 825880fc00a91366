"""Gives a participant an arm, a checkpoint and a scenario."""

import secrets

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.participants import waiting_room
from app.storage.tables import Assignment, Participant
from study.protocol.randomisation import draw, stratum_of


def assign(db: Session, participant: Participant) -> None:
    """Give the next slot of the sequence. The caller holds the study's lock."""
    plan, study = participant.plan, participant.study
    strata = plan.protocol.randomisation.strata
    stratum = stratum_of([participant.answers["questionnaire"][name] for name in strata])
    slot = None
    if not participant.preview:
        last = db.scalar(
            select(func.max(Assignment.slot)).filter_by(study_id=study.id, stratum=stratum)
        )
        slot = 0 if last is None else last + 1
    # A preview must reveal nothing of the real sequence.
    seed = secrets.token_hex() if participant.preview else study.seed
    arm, scenario, checkpoint = draw(plan, seed=seed, stratum=stratum, slot=slot or 0)
    participant.assignment = Assignment(
        study_id=study.id,
        stratum=stratum,
        slot=slot,
        arm=arm,
        scenario=scenario,
        checkpoint=checkpoint,
        waiting_seconds=waiting_room.seconds_waited(participant),
    )
