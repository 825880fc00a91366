"""A locked study's chats, as transcripts to fit a simulator to."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from app.runs.simulators.fits import LOCK_FIRST
from app.settings import Settings
from app.storage.audit import COMMAND_LINE, log
from app.storage.opening import open_database
from app.storage.tables import Study
from app.studies import lifecycle
from app.studies.records.history import histories
from app.studies.records.participant_rows import participant_row, transcript
from study.common.errors import UserError
from study.fitting.reading import of_rows
from study.fitting.transcripts import Transcripts


@dataclass(frozen=True)
class Pool:
    transcripts: Transcripts
    assigned: int
    withdrew: int
    # Of the others, those whose consent does not cover it or whose words have been deleted.
    barred: int

    @property
    def usable(self) -> int:
        return len(self.transcripts.dialogues)

    @property
    def silent(self) -> int:
        return self.assigned - self.withdrew - self.barred - self.usable


def pool_of(db: Session, study: Study) -> Pool:
    if not study.locked:
        raise UserError(f"The data of {study.name} are not locked. {LOCK_FIRST}")
    people, protocol = histories(db, study), study.current.plan.protocol
    rows = [
        transcript(one, participant_row(one, protocol).get("stop_reason"))
        for one in people
        if not one.removed_as
    ]
    barred = sum(not row["may_fit"] for row in rows)
    return Pool(
        of_rows(rows, study.name).with_a_user(), len(people), len(people) - len(rows), barred
    )


def transcripts_for_command(name: str) -> Transcripts:
    with open_database(Settings(), create=False) as database:
        with database.write() as db:
            study = lifecycle.find(db, name)
            if study.locked:
                log(db, study, COMMAND_LINE, "read the chats for a simulator")
        with database.read() as db:
            return pool_of(db, lifecycle.find(db, name)).transcripts
