"""A study's Registration tab: registering, amending, and the texts for registries and reviewers."""

from fastapi import APIRouter, Response

from app.errors import NotFound
from app.studies import amendments, lifecycle, registration
from app.studies.editing import drafts
from app.web.console.editor.unfinished import stop_if_unfinished
from app.web.console.pages import InOriginal, InStudy, StudyConsole
from app.web.participant.packet import prompts, sheets
from study.protocol.advice import advice
from study.protocol.amending import outcomes_never_asked
from study.protocol.changes import changes
from study.reports import preregistration

router = APIRouter(prefix="/admin/studies/{name}")

REGISTRIES = {
    "aspredicted": ("AsPredicted", preregistration.aspredicted),
    "osf": ("OSF", preregistration.osf),
}


@router.get("/registration")
def show_registration(console: InOriginal) -> Response:
    with console.read() as (db, study):
        stop_if_unfinished(console, db, study, "Registration")
        present, proposed = study.current.plan.protocol, drafts.working(study)
        return console.page_in(
            db,
            study,
            "registration/registration",
            advice=list(advice(proposed)),
            running_pilot=lifecycle.running_pilot(study),
            proposed=changes(drafts.as_data(present), drafts.as_data(proposed)),
            seen=drafts.stamp(proposed),
            faults=drafts.faults_of(study),
            never_asked=outcomes_never_asked(present, proposed),
            enrolled=amendments.enrolled(db, study),
            amendments=amendments.amendments(study),
        )


@router.post("/register")
def register(console: InOriginal) -> Response:
    local, seen = console.services.local, console.text("seen")
    with console.errors_on(show_registration):
        registration.register(console.database, local, console.name, actor=console.actor, seen=seen)
    return console.redirect("/registration")


@router.post("/registry-link")
def record_link(console: InOriginal) -> Response:
    with console.errors_on(show_registration, "link"), console.write() as (db, study):
        registration.record_link(db, study, console.text("link"), actor=console.actor)
    return console.redirect("/registration")


@router.post("/amend")
def amend(console: InOriginal) -> Response:
    local, seen, reason = console.services.local, console.text("seen"), console.text("reason")
    with console.errors_on(show_registration, "reason"):
        drafts.record_amendment(
            console.database, local, console.name, seen=seen, reason=reason, actor=console.actor
        )
    return console.redirect("/registration")


@router.get("/registration/{registry}")
def show_text(registry: str, console: InOriginal) -> Response:
    if registry not in REGISTRIES:
        raise NotFound("There is no such registry", "Go back to the Registration tab.")
    title, write = REGISTRIES[registry]
    answers = console.services.reports.run(write, _registered(console))
    return console.page("registration/text", registry=title, answers=answers)


@router.get("/preregistration.md")
def download_text(console: InOriginal) -> Response:
    text = console.services.reports.run(preregistration.markdown, _registered(console))
    return console.download("preregistration.md", text)


@router.get("/registration-{edition}.json")
def download_hashed_text(edition: str, console: InStudy) -> Response:
    with console.read() as (_, study):
        texts = {str(one.edition): one.canonical for one in study.registered_versions}
    if edition not in texts:
        raise NotFound("There is no such version", "Go back to the Registration tab.")
    return console.download(f"registration-{edition}.json", texts[edition])


@router.get("/packet")
def show_packet(console: InStudy, proposed: bool = False) -> Response:
    with console.read() as (db, study):
        stop_if_unfinished(console, db, study, "Registration")
        pending = drafts.proposed_plan(study) if proposed and study.working_copy else None
        plan = pending or study.current.plan
        context = {"plan": plan, "sheets": sheets(plan), "prompts": prompts(plan)}
        return console.page_in(db, study, "registration/packet", proposed=bool(pending), **context)


def _registered(console: StudyConsole) -> preregistration.Registration:
    with console.read() as (db, study):
        stop_if_unfinished(console, db, study, "Registration")
        return registration.read_registration(db, study)
