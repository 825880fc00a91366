"""A study's Panel tab."""

from fastapi import APIRouter, Response

from app.simulation.panel import jobs
from app.simulation.panel.progress import HIDDEN, offer, panel_progress
from app.studies import lifecycle
from app.studies.records.panel_episodes import keeper
from app.web.console.editor.unfinished import stop_if_unfinished
from app.web.console.pages import InStudy
from study.protocol.preflight import in_the_editors_words

router = APIRouter(prefix="/admin/studies/{name}/panel")


@router.get("")
def show_panel(console: InStudy) -> Response:
    with console.read() as (db, study):
        # A panel that is being played keeps its page, where it can be stopped.
        if not jobs.running_job(db, study):
            stop_if_unfinished(console, db, study, "Panel")
        context = {
            "progress": panel_progress(db, study),
            "offer": offer(db, study),
            "hidden": HIDDEN,
            "in_the_editors_words": in_the_editors_words,
        }
        return console.page_in(db, study, "panel/panel", source=keeper(study), **context)


@router.get("/live")
def show_progress(console: InStudy) -> Response:
    with console.read() as (db, study):
        if not jobs.running_job(db, study):
            return console.redirect("/panel")
        return console.page_in(
            db, study, "panel/live", progress=panel_progress(db, study), hidden=HIDDEN
        )


@router.get("/summary")
def show_summary(console: InStudy) -> Response:
    with console.read() as (db, study):
        lifecycle.require_finished(study)
        return console.page_in(db, study, "panel/summary", progress=panel_progress(db, study))


@router.post("/start")
def start(console: InStudy) -> Response:
    with console.errors_on(show_panel), console.write() as (db, study):
        jobs.start(
            db, study, console.services.local, actor=console.actor, seen=console.text("seen")
        )
    return console.redirect("/panel")


@router.post("/stop")
def stop(console: InStudy) -> Response:
    with console.write() as (db, study):
        jobs.stop(db, study, actor=console.actor)
    return console.redirect("/panel")
