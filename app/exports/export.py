import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from sqlalchemy import URL
from sqlalchemy.orm import Session

from app.admin.counts import count
from app.audit import entries, log
from app.exports.records import assigned, assignment_row, iso, participant_row, transcript
from app.panel.episodes import kept_runs, played
from app.ratings.records import rating_rows
from app.registration.records import registration
from app.rights.withdrawal import WITHDREW_UNMASKED
from app.storage.database import Database
from app.storage.tables import Status, Study
from app.studies import lifecycle
from app.studies.amendments import why_exploratory
from study.files import new_folder
from study.protocol.design import Design
from study.protocol.records import participant_columns
from study.reports.export import write_export
from study.reports.privacy import masked
from study.reports.snapshot import Conduct, Snapshot

T = TypeVar("T")


def export_study(database: Database, name: str, out: Path, *, actor: str) -> Snapshot:
    with new_folder(out) as draft:
        # Logged before anything is read, so that no look goes unrecorded.
        with database.write() as db:
            study = lifecycle.find(db, name)
            # An export that is going to be refused must unblind nobody.
            study.current.plan.require_same_data()
            lifecycle.unblind(db, study, actor=actor, reason="Exported the data.")
            log(db, study, actor, "exported the data")
        with database.read() as db:
            snapshot = take_snapshot(db, lifecycle.find(db, name))
        write_export(snapshot, draft)
    return snapshot


def made_from_study(url: URL, name: str, make: Callable[[Snapshot], T]) -> T:
    """For the report process, since even reading a large study would hold up the chats."""
    with closing(Database(url)) as database, database.read() as db:
        snapshot = take_snapshot(db, lifecycle.find(db, name))
    return make(snapshot)


def take_snapshot(db: Session, study: Study) -> Snapshot:
    people, versions = assigned(db, study), study.registered_versions or [study.current]
    rows = [participant_row(participant, status) for participant, status in people]
    plan, (episodes, panel) = study.current.plan, played(db, study)
    looks = lifecycle.unblindings(db, study)
    return Snapshot(
        design=Design.of(plan.protocol, plan.panel),
        taken_at=iso(time.time()),
        columns=participant_columns([version.plan.protocol for version in versions]),
        participants=rows,
        panel=panel,
        simulated=study.simulated,
        pilot=study.is_pilot,
        exploratory_because=why_exploratory(db, study),
        conduct=Conduct(
            name=study.name,
            status=study.status,
            registration=registration(db, study),
            versions=[version.canonical for version in versions],
            scripted=study.rehearsal is not None and study.rehearsal.scripted,
            stopped_before_its_end=bool(study.rehearsal and study.rehearsal.error),
            unblinded_because=next((masked(one.detail) for one in looks), None),
            withdrawn_by_an_unmasked_researcher=len(entries(db, study, WITHDREW_UNMASKED)),
            seed=study.seed if study.status == Status.CLOSED else None,
            unassigned=dict(count(db, study).unassigned),
            assignments=[assignment_row(participant) for participant, _ in people],
            transcripts=[
                transcript(participant, row.get("stop_reason"))
                for (participant, _), row in zip(people, rows, strict=True)
            ],
            ratings=rating_rows(db, study),
            episodes=episodes,
            runs=kept_runs(db, study),
        ),
    )
