"""What the services of this folder share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.recruiting.prolific.api import Prolific, RemoteStudy
from app.storage.audit import log
from app.storage.database import Database
from app.storage.recruiting_tables import Listing
from app.storage.tables import Study
from app.studies import lifecycle
from study.common.errors import UserError
from study.common.formatting import money

RECRUITER = "prolific"


@dataclass(frozen=True)
class ProlificContext:
    """One actor's dealings with Prolific about one study. Calls go between the transactions."""

    database: Database
    prolific: Prolific
    local: LocalServer
    study_id: int
    actor: str

    @contextmanager
    def read(self) -> Iterator[tuple[Session, Study]]:
        with self.database.read() as db:
            yield db, db.get_one(Study, self.study_id)

    @contextmanager
    def write(self) -> Iterator[tuple[Session, Study]]:
        """Yield a transaction that holds the study's lock."""
        with self.database.write() as db:
            lifecycle.lock(db, study := db.get_one(Study, self.study_id))
            yield db, study

    def log(self, action: str, detail: str = "") -> None:
        with self.write() as (db, study):
            log(db, study, self.actor, action, detail)

    def remember(self, remote: RemoteStudy) -> None:
        with self.write() as (db, study):
            remember(open_listing(db, study), remote)

    def prolific_id(self) -> str:
        with self.read() as (db, study):
            listing = listed(db, study)
            if listing and listing.prolific_id:
                return listing.prolific_id
        raise UserError("This study has no Prolific study that sim2human manages.")

    def by_hand(self) -> bool:
        with self.read() as (db, study):
            return not (self.prolific.connected and listed(db, study))


def is_recruiter_of(study: Study) -> bool:
    return study.current.plan.protocol.sample.recruitment == RECRUITER


def listed(db: Session, study: Study) -> Listing | None:
    """Return the study's listing, if sim2human looks after a Prolific study for it."""
    listing = db.get(Listing, study.id)
    return listing if listing and listing.prolific_id and not listing.forgotten else None


def open_listing(db: Session, study: Study) -> Listing:
    """Return the study's listing, new if need be. The caller holds the study's lock."""
    if (listing := db.get(Listing, study.id)) is None:
        db.add(listing := Listing(study_id=study.id))
        db.flush()
    return listing


def remember(listing: Listing, remote: RemoteStudy) -> None:
    listing.status, listing.link = remote.status, remote.external_study_url
    listing.places, listing.reward_cents = remote.total_available_places, remote.reward
    listing.signed = bool(remote.is_external_study_url_secure)


def amount(study: Study, cents: int) -> str:
    return money(cents, study.current.plan.protocol.payment.currency)


def people(number: int) -> str:
    return "1 person" if number == 1 else f"{number:,} people"
