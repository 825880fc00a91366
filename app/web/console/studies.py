"""The list of studies, and a study's overview with the buttons that move it on."""

from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.jobs.processes import can_run_models
from app.participants.chat import jobs
from app.participants.entry import start_preview
from app.participants.monitor.health import health
from app.participants.monitor.people import latest_problems
from app.recruiting import recruiters
from app.runs.simulators import fits
from app.simulation.rehearsal import runner
from app.storage.audit import latest
from app.storage.tables import Status, Study
from app.studies import creation, data_lock, lifecycle, mask, preflight, registration, spending
from app.studies.readiness import why_unservable
from app.studies.records.counts import count
from app.web.console.pages import InConsole, InStudy, address
from app.web.pages import redirect
from app.web.participant import views
from study.common.formatting import whole_number
from study.protocol.advice import advice

router = APIRouter(prefix="/admin")


@router.get("")
def list_studies(console: InConsole) -> Response:
    with console.database.read() as db:
        studies = [(one, count(db, one)) for one in reversed(lifecycle.all_studies(db))]
        return console.render("studies", studies=studies)


@router.get("/studies/{name}")
def show_study(console: InStudy) -> Response:
    data_lock.lock_finished_studies(console.database)
    with console.read() as (db, study):
        return console.page_in(
            db,
            study,
            "study",
            unservable=why_unservable(study, console.services.local),
            can_run_models=can_run_models(),
            fitted_simulators=fits.finished_names(),
            advice=list(advice(study.current.plan.protocol)),
            last_check=preflight.last_check(db, study),
            local_hardware=preflight.local_hardware(db, study),
            pausing=latest(db, study, Status.PAUSED),
            problems=latest_problems(db, study),
            rehearsals=runner.rehearsals_of(db, study),
            pilots=[(one, count(db, one)) for one in study.pilots],
            **_live(db, study),
        )


@router.get("/studies/{name}/live")
def show_live(console: InStudy, status: str = "") -> Response:
    with console.read() as (db, study):
        # The rest of the page was made for the status that it names.
        if status and (status != study.status or study.locked):
            finished = study.rehearsal and not study.rehearsal.error
            return console.redirect("/results" if finished else "")
        return console.page_in(db, study, "monitor/live", **_live(db, study))


@router.post("/studies/{name}/preview")
def preview(console: InStudy) -> Response:
    with console.write(lock=True) as (db, study):
        arms = {str(index): arm.name for index, arm in enumerate(study.current.plan.arms)}
        arm = arms.get(console.text("arm"))
        participant = start_preview(db, study, console.services.local, arm=arm)
        chat = jobs.first_reply_due(db, participant)
    if arm:
        mask.record_arm_check(console.database, console.name, actor=console.actor)
    console.services.replies.start_from_thread(chat)
    return redirect(views.address(participant))


@router.post("/studies/{name}/preflight")
def run_preflight(console: InStudy) -> Response:
    with console.errors_on(show_study):
        preflight.check(console.database, console.services.local, console.name, actor=console.actor)
    return console.redirect()


@router.post("/studies/{name}/open")
def open_study(console: InStudy) -> Response:
    local = console.services.local
    with console.errors_on(show_study):
        registration.open_study(console.database, local, console.name, actor=console.actor)
    return console.redirect()


@router.post("/studies/{name}/pause")
def pause(console: InStudy) -> Response:
    with console.errors_on(show_study), console.write() as (db, study):
        lifecycle.move(db, study, Status.PAUSED, actor=console.actor)
    return console.redirect()


@router.get("/studies/{name}/close")
def confirm_close(console: InStudy) -> Response:
    with console.read() as (db, study):
        if study.simulated or study.status not in (Status.OPEN, Status.PAUSED):
            return console.redirect()
        return console.page_in(db, study, "close", **_loose_ends(db, study))


@router.post("/studies/{name}/close")
def close(console: InStudy) -> Response:
    with console.errors_on(show_study), console.write() as (db, study):
        data_lock.close(db, study, actor=console.actor)
    return console.redirect()


@router.get("/studies/{name}/lock")
def confirm_lock(console: InStudy) -> Response:
    data_lock.lock_finished_studies(console.database)
    with console.read() as (db, study):
        if study.status != Status.CLOSED or study.locked:
            return console.redirect()
        return console.page_in(db, study, "lock", **_loose_ends(db, study))


@router.post("/studies/{name}/lock")
def lock_data(console: InStudy) -> Response:
    with console.errors_on(show_study), console.write() as (db, study):
        data_lock.lock_data(db, study, actor=console.actor)
    return console.redirect()


@router.post("/studies/{name}/archive")
def archive(console: InStudy) -> Response:
    with console.errors_on(show_study), console.write() as (db, study):
        lifecycle.archive(db, study, archived="undo" not in console.fields, actor=console.actor)
    return console.redirect()


@router.post("/studies/{name}/pilot")
def start_pilot(console: InStudy) -> Response:
    with console.errors_on(show_study, "pilots"):
        pilot = creation.start_pilot(
            console.database,
            console.services.local,
            console.name,
            target=whole_number(
                console.text("pilots"), 2, creation.MAX_PILOT_PARTICIPANTS, "people"
            ),
            recruitment=recruiters.named(console.text("recruitment") or "prolific").name,
            actor=console.actor,
        )
    return redirect(address(pilot))


@router.post("/studies/{name}/rehearse")
def rehearse(console: InStudy) -> Response:
    most, scripted = runner.MAX_CONSOLE_PARTICIPANTS, console.text("players") == "scripted"
    chosen = not scripted and console.text("simulator")
    with console.errors_on(show_study, "participants"):
        reports = console.services.reports
        simulator = fits.usable_weights(console.database, reports, chosen) if chosen else None
        with console.write() as (db, study):
            rehearsal = runner.rehearse_study(
                db,
                study,
                participants=whole_number(console.text("participants"), 2, most, "participants"),
                scripted=scripted,
                simulator=simulator,
                local=console.services.local,
                actor=console.actor,
            )
    return redirect(address(rehearsal))


@router.post("/studies/{name}/stop-rehearsal")
def stop_rehearsal(console: InStudy) -> Response:
    with console.write() as (db, study):
        runner.stop_rehearsal(db, study, actor=console.actor)
    return console.redirect()


def _live(db: Session, study: Study) -> dict[str, Any]:
    awaiting_lock = study.status == Status.CLOSED and not study.locked
    return {
        "counts": count(db, study),
        "health": health(db, study),
        "spending": spending.spending(db, study),
        "outstanding": data_lock.outstanding(db, study) if awaiting_lock else None,
        "recruiting_notice": recruiters.notice(db, study),
    }


def _loose_ends(db: Session, study: Study) -> dict[str, Any]:
    return {
        "counts": count(db, study),
        "outstanding": data_lock.outstanding(db, study),
        "unchecked": recruiters.unchecked(db, study),
    }
