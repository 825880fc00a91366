import secrets
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.participants import waiting_room
from app.storage.tables import Assignment, Participant
from study.common.files import canonical_json
from study.protocol.randomisation import allocation, checkpoint


def assign(db: Session, participant: Participant) -> None:
    """Give the next slot of the sequence. The caller holds the study's lock."""
    plan, study = participant.plan, participant.study
    design = plan.protocol.randomisation
    answers = [participant.answers["questionnaire"][name] for name in design.strata]
    stratum = canonical_json(answers) if answers else ""
    slot = None
    if not participant.preview:
        last = db.scalar(
            select(func.max(Assignment.slot)).filter_by(study_id=study.id, stratum=stratum)
        )
        slot = 0 if last is None else last + 1
    place: dict[str, Any] = {
        # A preview must reveal nothing of the real sequence.
        "seed": secrets.token_hex() if participant.preview else study.seed,
        "stratum": stratum,
        "slot": slot or 0,
        "arms": plan.protocol.arm_names,
        "block_repeats": design.block_repeats,
    }
    arm, scenario = allocation(**place, scenarios=[scenario.id for scenario in plan.pool])
    participant.assignment = Assignment(
        study_id=study.id,
        stratum=stratum,
        slot=slot,
        arm=arm,
        scenario=scenario,
        checkpoint=checkpoint(**place, count=len(plan.arm(arm).checkpoints)),
        waiting_seconds=waiting_room.seconds_waited(participant),
    )
