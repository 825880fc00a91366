"""What withdrawal and retention need from this folder."""

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from app.recruiting.prolific import ledger
from app.recruiting.prolific.context import open_listing, people
from app.recruiting.prolific.payments import read_books
from app.storage.recruiting_tables import Batch, Demographics, Payment, State, Submission
from app.storage.tables import Participant, Study


def forget(db: Session, participant: Participant) -> None:
    """Delete their demographics. Their ids stay, so that they can still be paid."""
    db.execute(delete(Demographics).filter_by(participant_id=participant.id))


def forget_study(db: Session, study: Study) -> None:
    """Delete every Prolific id and all demographics, and never fetch them again."""
    theirs = select(Participant.id).filter_by(study_id=study.id)
    db.execute(delete(Demographics).where(Demographics.participant_id.in_(theirs)))
    db.execute(delete(Submission).filter_by(study_id=study.id))
    for quote in db.scalars(select(Batch).filter_by(study_id=study.id, state=State.QUOTED)):
        db.delete(quote)
    ours = Payment.batch_id.in_(select(Batch.id).filter_by(study_id=study.id))
    db.execute(update(Payment).where(ours).values(recipient=None))
    listing = open_listing(db, study)
    listing.forgotten, listing.hook_secret = True, None
    study.recruiter_holds_places = False


def unsettled(db: Session, study: Study) -> str | None:
    """Return a sentence if anyone is still owed money, or may be."""
    faults = []
    if owed := sum(account.outstanding for account in read_books(db, study).accounts):
        faults.append(f"Pay or a bonus is still owed to {people(owed)}.")
    if any(batch.state == State.UNKNOWN for batch in ledger.history(db, study)):
        faults.append("The ledger has a payment that may or may not have been made.")
    return " ".join([*faults, "Settle that on the study's Payments tab."]) if faults else None
