"""A study's participants, and its failed chats."""

from fastapi import APIRouter, Response

from app.participants import journey
from app.participants.monitor import people
from app.recruiting import recruiters
from app.rights.withdrawal import withdraw
from app.studies import lifecycle, mask
from app.studies.failures import failures_by_arm
from app.web.console.pages import InStudy
from app.web.console.sessions import OWNERS
from app.web.pages import Page
from study.dialogue.episode import spoken

router = APIRouter(prefix="/admin/studies/{name}")


@router.get("/participants")
# A search is a form, so that a Prolific id stays out of the browser's history.
@router.post("/participants", dependencies=OWNERS)
def list_people(console: InStudy, page: Page = 1) -> Response:
    search = console.text("search") if console.request.method == "POST" else ""
    with console.read() as (db, study):
        found, total = people.listed(db, study, page=page, matching=recruiters.search(search))
        rows = [
            {
                "pseudonym": one.pseudonym,
                "status": status,
                "arrived_at": one.arrived_at,
                "messages": len(spoken(one.events)),
                "minutes": one.exited_at and (one.exited_at - one.arrived_at) / 60,
            }
            for one, status in found
        ]
        return console.page_in(
            db,
            study,
            "monitor/people",
            rows=rows,
            total=total,
            page=page,
            more=total > page * people.PAGE_SIZE,
            search=search,
        )


@router.get("/participants/{pseudonym}")
def show_person(pseudonym: str, console: InStudy) -> Response:
    with console.read() as (db, study):
        person, status = people.find(db, study, pseudonym)
        return console.page_in(
            db,
            study,
            "monitor/person",
            pseudonym=person.pseudonym,
            state=people.shown_status(person, status, masked=lifecycle.is_masked(db, study)),
            chat_is_masked=person.assignment is not None and not mask.shows_chat(db, person),
            withdrawn=person.withdrawn_at is not None,
            arrived_at=person.arrived_at,
            edition=person.version.edition,
            reports=people.problems_of(db, person),
            **people.content(db, person, status),
        )


@router.post("/participants/{pseudonym}/read")
def read_chat(pseudonym: str, console: InStudy) -> Response:
    with console.write(lock=True) as (db, study):
        person, _ = people.find(db, study, pseudonym)
        if not mask.shows_chat(db, person):
            mask.record_look(db, study, "chat", actor=console.actor, detail=pseudonym)
    return console.redirect(f"/participants/{pseudonym}")


@router.post("/participants/{pseudonym}/withdraw")
def withdraw_person(pseudonym: str, console: InStudy) -> Response:
    with console.write() as (db, study):
        person, _ = people.find(db, study, pseudonym)
        withdraw(db, journey.find(db, person.token, lock=True), actor=console.actor)
    console.database.scrub()
    return console.redirect(f"/participants/{pseudonym}")


@router.get("/failures")
def show_failures(console: InStudy) -> Response:
    with console.read() as (db, study):
        if lifecycle.is_masked(db, study):
            return console.redirect("#models")
        return console.page_in(db, study, "monitor/failures", arms=failures_by_arm(db, study))


@router.post("/failures")
def unblind_failures(console: InStudy) -> Response:
    with console.read() as (db, study):
        arms = failures_by_arm(db, study)
    if arms:
        with console.write() as (db, study):
            mask.record_look(db, study, "failures", actor=console.actor)
    return console.page("monitor/failures", arms=arms)
