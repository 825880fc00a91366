"""A locked study's Simulators tab."""

from collections.abc import Container

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.errors import (
    NotFound,
    WrongState,
)
from app.runs.control import slowed_studies
from app.runs.simulators import fits
from app.runs.simulators.fits import LOCK_FIRST
from app.runs.simulators.overview import Overview, comparison_report, overview
from app.storage.audit import log
from app.storage.tables import Study
from app.web.console.pages import download, find, study_page
from app.web.console.sessions import ConsoleSession, Editor, SignedIn
from app.web.context import AppContext, Context
from app.web.forms import Fields, Form
from app.web.pages import redirect
from study.common.errors import UserError
from study.protocol.resolved import ResolvedProtocol
from study.reports import html
from study.simulators.fit_record import DEFAULT_BASE, DEFAULT_REVISION, weights_line
from study.simulators.weights import Weights

router = APIRouter(prefix="/admin/studies/{name}/simulators")


@router.get("")
def show_tab(name: str, session: SignedIn, services: Context) -> Response:
    return _tab(name, session, services, Form(), {})


@router.post("")
def start(name: str, fields: Fields, session: Editor, services: Context) -> Response:
    bases = _bases(_locked_plan(name, services))
    control = next((one for one in fits.CONTROLS if one == fields.get("control")), None)
    try:
        if control is None or (base := bases.get(fields.get("model", ""))) is None:
            raise UserError("Choose a control and a model.")
        if obstacle := _overview(name, services).obstacles.get(control):
            raise UserError(obstacle)
        fits.start(slot := fits.Slot(name, control), base)
    except UserError as error:
        return _tab(name, session, services, fields, {"": str(error)})
    with services.database.write() as db:
        log(db, find(db, name), session.name, "started to fit a simulator", control)
    return redirect(_address(slot))


@router.get("/{control}")
def show_simulator(name: str, control: str, session: SignedIn, services: Context) -> Response:
    slot, body, line = _slot(name, control, services), None, None
    running, removed = slot.job.is_running, 0
    if not running and (fit := slot.fit):
        line = weights_line(fit, slot.folder)
        removed = _overview(name, services).since_removed.get(slot.folder, 0)
        if slot.comparison.is_dir():
            body = html.body(services.reports.run(comparison_report, slot.comparison))
    with services.database.read() as db:
        return study_page(
            "console/simulators/simulator.html",
            db,
            find(db, name),
            session,
            slot=slot,
            running=running,
            removed=removed,
            line=line,
            body=body,
        )


@router.get("/{control}/live")
def show_progress(
    name: str, control: str, request: Request, session: SignedIn, services: Context
) -> Response:
    if not (slot := _slot(name, control, services)).job.is_running:
        return redirect(_address(slot), request)
    with services.database.read() as db:
        return study_page("console/simulators/live.html", db, find(db, name), session, slot=slot)


@router.get("/{control}/likeness.html")
def download_page(name: str, control: str, session: SignedIn, services: Context) -> Response:
    if not (path := _slot(name, control, services).comparison / "likeness.html").is_file():
        raise NotFound("There is no comparison yet", "Go back to the simulator's page.")
    with services.database.write() as db:
        return download(db, find(db, name), session, f"{control}-{path.name}", path.read_bytes())


@router.get("/{control}/delete")
def confirm_deletion(name: str, control: str, session: Editor, services: Context) -> Response:
    copies = (slot := _slot(name, control, services)).copies
    with services.database.read() as db:
        seating = _studies_seating(db, copies.models)
        return study_page(
            "console/simulators/delete.html",
            db,
            find(db, name),
            session,
            slot=slot,
            runs=list(copies.in_runs),
            studies=[one.name for one in seating],
        )


@router.post("/{control}/delete")
def delete(name: str, control: str, session: Editor, services: Context) -> Response:
    try:
        copies = fits.delete(slot := _slot(name, control, services))
    except UserError as error:
        return _tab(name, session, services, Form(), {"": str(error)})
    runs = f", and its copies in {', '.join(copies.in_runs)}" if copies.in_runs else ""
    with services.database.write() as db:
        log(db, find(db, name), session.name, "deleted a simulator", control + runs)
        for study in _studies_seating(db, copies.models):
            log(db, study, session.name, "deleted a simulator of its panel", slot.name)
    return redirect(f"/admin/studies/{name}/simulators")


def _studies_seating(db: Session, models: Container[str]) -> list[Study]:
    return [
        study
        for study in db.scalars(select(Study).filter_by(rehearsal=None).order_by(Study.id))
        if (panel := study.current.plan.panel)
        and any(one.weights and one.weights.name in models for one in panel.simulators)
    ]


def usable_weights(name: str, services: AppContext) -> Weights:
    weights, (study, _, control) = fits.weights_of(name), name.rpartition(".")
    for slot in fits.slots(study):
        if slot.control == control and _overview(study, services).since_removed.get(slot.folder):
            raise UserError(
                f"{name} holds chats that have been withdrawn or deleted. Fit it again."
            )
    return weights


def _tab(
    name: str, session: ConsoleSession, services: AppContext, typed: Form, errors: dict[str, str]
) -> Response:
    bases, found = _bases(_locked_plan(name, services)), _overview(name, services)
    with services.database.read() as db:
        return study_page(
            "console/simulators/simulators.html",
            db,
            find(db, name),
            session,
            status=422 if errors else 200,
            overview=found,
            slots=fits.slots(name),
            models={base: base.rpartition("/")[2] for base in bases},
            slowed=slowed_studies(db),
            typed=typed,
            errors=errors,
        )


def _locked_plan(name: str, services: AppContext) -> ResolvedProtocol:
    with services.database.read() as db:
        if not (study := find(db, name)).locked:
            raise WrongState("The study's data are not locked", LOCK_FIRST)
        return study.current.plan


def _overview(name: str, services: AppContext) -> Overview:
    folders = [slot.folder for slot in fits.slots(name)]
    return services.reports.run(overview, services.database.url, name, folders)


def _bases(plan: ResolvedProtocol) -> dict[str, Weights]:
    """Those of the arms that run here come first, since only these can be co-trained with."""
    local = (one.weights for arm in plan.arms if not arm.endpoint for one in arm.checkpoints)
    own = {one.base: Weights(base=one.base, revision=one.revision) for one in local if one}
    return own | {DEFAULT_BASE: Weights(base=DEFAULT_BASE, revision=DEFAULT_REVISION)} | own


def _slot(name: str, control: str, services: AppContext) -> fits.Slot:
    _locked_plan(name, services)
    if slot := next((one for one in fits.slots(name) if one.control == control), None):
        return slot
    raise NotFound("There is no such simulator", "Go back to the study's Simulators tab.")


def _address(slot: fits.Slot) -> str:
    return f"/admin/studies/{slot.study}/simulators/{slot.control}"
