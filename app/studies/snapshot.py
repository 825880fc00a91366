"""Reads a study for its report and export: as it was locked, with what came later kept apart."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from app.storage.audit import entries
from app.storage.tables import DataLock, Status, Study
from app.studies import lifecycle, mask
from app.studies.amendments import amendments, why_exploratory
from app.studies.records.counts import count
from app.studies.records.history import History, histories
from app.studies.records.panel_episodes import kept_runs, played
from app.studies.records.participant_rows import assignment_row, iso, participant_row, transcript
from app.studies.records.ratings import rating_rows
from app.studies.records.statuses import UNRECOGNISED
from app.studies.registration import read_registration
from study.dialogue.privacy import masked
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.participant_rows import participant_columns
from study.reports.snapshot import (
    AFTER_THE_LOCK,
    Conduct,
    Lock,
    Look,
    Removal,
    Row,
    Snapshot,
    analysed_plan,
)


def take_snapshot(db: Session, study: Study) -> Snapshot:
    versions, lock = study.registered_versions or [study.current], study.data_lock
    analysed = versions[: lock.version.edition] if lock else versions
    plan = analysed_plan(analysed[-1].published_plan, study.current.published_plan)
    so_far = histories(db, study)
    people = [one.at_lock() for one in so_far]
    rows = [participant_row(one, plan.protocol) for one in people]
    episodes, panel = played(db, study, plan)
    looks, hide_in = lifecycle.unblindings(db, study), study.current.aliases.hide_in
    snapshot = Snapshot(
        design=AnalysisSpec.of(plan.protocol, plan.panel),
        taken_at=iso(time.time()),
        columns=participant_columns([version.plan.protocol for version in analysed]),
        participants=rows,
        panel=panel,
        simulated=study.simulated,
        pilot=study.is_pilot,
        exploratory_because=why_exploratory(db, study),
        conduct=Conduct(
            name=study.name,
            status=study.status,
            plan=plan,
            registration=read_registration(db, study),
            versions=[version.canonical for version in versions],
            lock=_lock(study, lock, people) if lock else None,
            scripted=study.rehearsal is not None and study.rehearsal.scripted,
            stopped_before_its_end=bool(study.rehearsal and study.rehearsal.error),
            unblinded_because=next((masked(hide_in(one.detail)) for one in looks), None),
            unblinded_in_part=[Look(iso(at), what) for at, what in mask.looks(db, study)],
            restored_at=_restores(db, study),
            withdrawn_by_an_unmasked_researcher=len(entries(db, study, mask.WITHDREW_UNMASKED)),
            seed=study.seed if study.status == Status.CLOSED else None,
            unassigned=dict(count(db, study).unassigned),
            assignments=[assignment_row(one.participant) for one in people],
            transcripts=[
                transcript(one, row.get("stop_reason"))
                for one, row in zip(people, rows, strict=True)
            ],
            ratings=_ratings(db, study, people),
            episodes=episodes,
            runs=kept_runs(db, study),
        ),
    )
    return replace(snapshot, after_lock=_after_lock(db, study, snapshot, so_far) if lock else None)


def _restores(db: Session, study: Study) -> list[str]:
    opened = entries(db, study, lifecycle.OPENED)
    until = study.data_lock.at if study.data_lock else math.inf
    restores = entries(db, study, lifecycle.RESTORED) if opened else []
    return [iso(one.at) for one in restores if opened[0].at < one.at < until]


def _lock(study: Study, lock: DataLock, people: Sequence[History]) -> Lock:
    removals = []
    for one in people:
        person = one.participant
        times = [at for at in (person.withdrawn_at, person.unrecognised_at) if at]
        if one.removed_as and one.status != UNRECOGNISED and min(times) > lock.at:
            removals.append(Removal(iso(min(times)), person.pseudonym, one.removed_as))
    return Lock(
        at=iso(lock.at),
        protocol_version=lock.version.edition,
        deviation=lock.deviation,
        removals=sorted(removals, key=lambda one: one.at),
        later_amendments=[
            number
            for number, one in enumerate(amendments(study), 1)
            if one.is_after_lock and one.affects_analysis
        ],
    )


def _after_lock(
    db: Session, study: Study, locked: Snapshot, so_far: Sequence[History]
) -> Snapshot | None:
    """Return everyone as they now stand, with only the chats and ratings that are new."""
    conduct, plan = locked.conduct, study.current.published_plan
    assert conduct
    assert conduct.lock
    went_on = [one for one in so_far if not one.removed_as and _has_grown(one)]
    earlier = {tuple(row.values()) for row in conduct.ratings}
    ratings = [row for row in _ratings(db, study, so_far) if tuple(row.values()) not in earlier]
    if not (went_on or ratings or conduct.lock.later_amendments):
        return None
    rows = {one.participant: participant_row(one, plan.protocol) for one in so_far}
    chats = [transcript(one, rows[one.participant]["stop_reason"]) for one in went_on]
    return replace(
        locked,
        design=AnalysisSpec.of(plan.protocol),
        columns=participant_columns([one.plan.protocol for one in study.registered_versions]),
        participants=list(rows.values()),
        panel=[],
        exploratory_because=AFTER_THE_LOCK,
        conduct=replace(conduct, plan=plan, transcripts=chats, ratings=ratings),
    )


def _has_grown(history: History) -> bool:
    then = history.at_lock()
    return history.steps > then.steps or then.removed_as is not None


def _ratings(db: Session, study: Study, people: Sequence[History]) -> list[Row]:
    given = [
        (one.participant.pseudonym, rater, answers)
        for one in people
        if not one.removed_as
        for rater, answers in one.ratings.items()
    ]
    return rating_rows(db, study, given)
