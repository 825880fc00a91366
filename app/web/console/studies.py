"""The list of studies, and a study's overview with the buttons that move it on."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.errors import (
    WrongState,
)
from app.forms import Form, whole_number
from app.jobs.processes import can_run_models
from app.participants.chat import jobs
from app.participants.entry import start_preview
from app.participants.monitor.health import health
from app.recruiting.prolific import recognition
from app.recruiting.prolific.notices import recruiting_notice
from app.runs.simulators import fits
from app.simulation.rehearsal import copies
from app.storage.audit import latest
from app.storage.tables import Participant, ProblemReport, Rehearsal, Status, Study
from app.studies import creation, data_lock, lifecycle, mask, preflight, registration
from app.studies.models import why_unservable
from app.studies.records.counts import count
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.console.simulators import usable_weights
from app.web.console.study_pages import address, find, study_page
from app.web.context import Context
from app.web.pages import Fields, redirect, render
from app.web.participant import views
from study.common.errors import UserError
from study.dialogue.privacy import masked
from study.protocol.advice import advice

router = APIRouter(prefix="/admin")

PROBLEMS_SHOWN = 100


@router.get("")
def list_studies(session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        studies = db.scalars(select(Study).order_by(Study.id.desc()))
        listed = [(study, count(db, study)) for study in studies]
        return render("console/studies.html", session=session, studies=listed)


@router.get("/studies/{name}")
def show_study(name: str, session: SignedIn, services: Context) -> Response:
    data_lock.lock_finished_studies(services.database)
    with services.database.read() as db:
        return _overview(db, find(db, name), session, services)


@router.get("/studies/{name}/live")
def show_live(
    name: str, request: Request, session: SignedIn, services: Context, status: str = ""
) -> Response:
    with services.database.read() as db:
        study = find(db, name)
        # The rest of the page was made for the status that it names.
        if status and (status != study.status or study.locked):
            finished = study.rehearsal and not study.rehearsal.error
            return redirect(address(study) + ("/results" if finished else ""), request)
        return study_page("console/monitor/live.html", db, study, session, **_live(db, study))


@router.post("/studies/{name}/preview")
def preview(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        lifecycle.require_finished(study := find(db, name, lock=True))
        if reason := why_unservable(study, services.local):
            raise WrongState("This study can't run here", reason)
        arms = {str(index): arm.name for index, arm in enumerate(study.current.plan.arms)}
        participant = start_preview(db, study, arm=arms.get(fields.get("arm", "")))
        chat = jobs.opening(db, participant)
    if fields.get("arm") in arms:
        mask.try_arms(services.database, name, actor=session.name)
    services.replies.start_from_thread(chat)
    return redirect(views.address(participant))


@router.post("/studies/{name}/preflight")
def run_preflight(name: str, session: SignedIn, services: Context) -> Response:
    def check() -> None:
        preflight.check(services.database, services.local, name, actor=session.name)

    return _attempt(check, name, session, services)


@router.post("/studies/{name}/open")
def open_study(name: str, session: SignedIn, services: Context) -> Response:
    def let_people_in() -> None:
        registration.open_study(services.database, services.local, name, actor=session.name)

    return _attempt(let_people_in, name, session, services)


@router.post("/studies/{name}/pause")
def pause(name: str, session: SignedIn, services: Context) -> Response:
    def stop_for_now() -> None:
        with services.database.write() as db:
            lifecycle.move(db, find(db, name), Status.PAUSED, actor=session.name)

    return _attempt(stop_for_now, name, session, services)


@router.get("/studies/{name}/close")
def confirm_close(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        study = find(db, name)
        if study.simulated or study.status not in (Status.OPEN, Status.PAUSED):
            return redirect(address(study))
        return _confirmation("console/close.html", db, study, session)


@router.post("/studies/{name}/close")
def close(name: str, session: SignedIn, services: Context) -> Response:
    def stop_for_good() -> None:
        with services.database.write() as db:
            data_lock.close(db, find(db, name), actor=session.name)

    return _attempt(stop_for_good, name, session, services)


@router.get("/studies/{name}/lock")
def confirm_lock(name: str, session: SignedIn, services: Context) -> Response:
    data_lock.lock_finished_studies(services.database)
    with services.database.read() as db:
        study = find(db, name)
        if study.status != Status.CLOSED or study.locked:
            return redirect(address(study))
        return _confirmation("console/lock.html", db, study, session)


@router.post("/studies/{name}/lock")
def lock_data(name: str, session: SignedIn, services: Context) -> Response:
    def lock() -> None:
        with services.database.write() as db:
            data_lock.lock(db, find(db, name), actor=session.name)

    return _attempt(lock, name, session, services)


@router.post("/studies/{name}/archive")
def archive(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    def shelve() -> None:
        with services.database.write() as db:
            lifecycle.archive(db, find(db, name), archived="undo" not in fields, actor=session.name)

    return _attempt(shelve, name, session, services)


@router.post("/studies/{name}/pilot")
def pilot(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    def start() -> Study:
        target = whole_number(
            fields.get("pilots", ""), 2, creation.MAX_PILOT_PARTICIPANTS, "people"
        )
        recruitment = "links" if fields.get("recruitment") == "links" else "prolific"
        return creation.start_pilot(
            services.database,
            services.local,
            name,
            target=target,
            recruitment=recruitment,
            actor=session.name,
        )

    return _attempt(start, name, session, services, box="pilots", typed=fields)


@router.post("/studies/{name}/rehearse")
def rehearse(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    def start() -> Study:
        most, scripted = copies.MAX_CONSOLE_PARTICIPANTS, fields.get("players") == "scripted"
        chosen = not scripted and fields.get("simulator")
        simulator = usable_weights(chosen, services) if chosen else None
        with services.database.write() as db:
            return copies.rehearse_study(
                db,
                find(db, name),
                participants=whole_number(fields.get("participants", ""), 2, most, "participants"),
                scripted=scripted,
                simulator=simulator,
                local=services.local,
                actor=session.name,
            )

    return _attempt(start, name, session, services, box="participants", typed=fields)


@router.post("/studies/{name}/stop-rehearsal")
def stop_rehearsal(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        copies.stop_rehearsal(db, study := find(db, name), actor=session.name)
    return redirect(address(study))


def _attempt(
    step: Callable[[], Study | None],
    name: str,
    session: ConsoleSession,
    services: Context,
    *,
    box: str = "",
    typed: Form | None = None,
) -> Response:
    """Take a step. Then show the study that it made, or this one, or why it was refused."""
    with services.database.read() as db:
        study = find(db, name)
    try:
        return redirect(address(step() or study))
    except UserError as error:
        with services.database.read() as db:
            refused = {"status": 422, "typed": typed or {}, "errors": {box: str(error)}}
            return _overview(db, find(db, name), session, services, **refused)


def _overview(
    db: Session, study: Study, session: ConsoleSession, services: Context, **context: Any
) -> Response:
    problems = (
        select(ProblemReport.at, ProblemReport.text, Participant.pseudonym, Participant.preview)
        .join(Participant)
        .where(Participant.study_id == study.id)
        .order_by(ProblemReport.id.desc())
        .limit(PROBLEMS_SHOWN)
    )
    rehearsals = select(Rehearsal).filter_by(source_id=study.id).order_by(Rehearsal.study_id.desc())
    return study_page(
        "console/study.html",
        db,
        study,
        session,
        unservable=why_unservable(study, services.local),
        can_run_models=can_run_models(),
        fitted_simulators=fits.finished_names(),
        advice=list(advice(study.current.plan.protocol)),
        last_check=preflight.last_check(db, study),
        pausing=latest(db, study, Status.PAUSED),
        problems=[(at, masked(text), *who) for at, text, *who in db.execute(problems)],
        rehearsals=db.scalars(rehearsals).all(),
        pilots=[(one, count(db, one)) for one in study.pilots],
        **_live(db, study),
        **context,
    )


def _live(db: Session, study: Study) -> dict[str, Any]:
    awaiting_lock = study.status == Status.CLOSED and not study.locked
    return {
        "counts": count(db, study),
        "health": health(db, study),
        "outstanding": data_lock.outstanding(db, study) if awaiting_lock else None,
        "prolific_notice": recruiting_notice(db, study),
    }


def _confirmation(template: str, db: Session, study: Study, session: ConsoleSession) -> Response:
    return study_page(
        template,
        db,
        study,
        session,
        counts=count(db, study),
        outstanding=data_lock.outstanding(db, study),
        unchecked=recognition.unchecked(db, study),
    )
