"""The forms that start, stop and resume a run."""

from typing import Any

from fastapi import APIRouter, Response

from app.errors import InvalidForm
from app.jobs.processes import can_run_models
from app.runs import control, recipes
from app.runs.catalogue import find_run
from app.storage.audit import log
from app.web.console.runs.pages import run_page
from app.web.console.sessions import ConsoleSession, Editor
from app.web.context import Context
from app.web.forms import Fields, Form
from app.web.pages import redirect, render
from study.common.errors import UserError

router = APIRouter(prefix="/admin/runs")


@router.get("/new")
def show_form(session: Editor, services: Context) -> Response:
    return _form_page(session, services, Form(), {})


@router.post("/new")
def start(fields: Fields, session: Editor, services: Context) -> Response:
    name = fields.get("name", "").strip()
    try:
        control.start(name, _checked_recipe(name, fields))
    except UserError as error:
        errors = error.errors if isinstance(error, InvalidForm) else {"": str(error)}
        return _form_page(session, services, fields, errors)
    origin = "a pasted recipe" if fields.get("start") == "text" else fields["recipe"]
    _log(services, session, "started a run", f"{name}, from {origin}")
    return redirect(find_run(name).address())


@router.post("/stop/{run:path}")
def stop(run: str, session: Editor, services: Context) -> Response:
    try:
        if control.stop(run):
            _log(services, session, "stopped a run", run)
    except UserError as error:
        return run_page(find_run(run), session, services, problem=str(error))
    return redirect(find_run(run).address())


@router.post("/resume/{run:path}")
def resume(run: str, session: Editor, services: Context) -> Response:
    try:
        if control.resume(run):
            _log(services, session, "resumed a run", run)
    except UserError as error:
        return run_page(find_run(run), session, services, problem=str(error))
    return redirect(find_run(run).address())


@router.post("/discard/{run:path}")
def discard(run: str, session: Editor, services: Context) -> Response:
    try:
        control.discard(run)
    except UserError as error:
        return run_page(find_run(run), session, services, problem=str(error))
    _log(services, session, "discarded a run that never began", run)
    return redirect("/admin/runs")


def _checked_recipe(name: str, fields: Form) -> str:
    errors, changes = {}, {}
    try:
        control.require_new_name(name)
    except UserError as error:
        errors["name"] = str(error)
    if seed := fields.get("seed", "").strip():
        if seed.isdecimal() and len(seed) < 10:
            changes["seed"] = int(seed)
        else:
            errors["seed"] = "Enter a whole number of up to nine digits, or leave it empty."
    if (box := fields.get("start", "")) not in ("recipe", "text"):
        errors[""] = "Choose what to start from."
    if errors:
        raise InvalidForm(errors)
    control.require_room()
    try:
        typed = fields.get(box, "")
        recipe: dict[str, Any] = recipes.read_pasted(typed) if box == "text" else {"extends": typed}
        return recipes.checked(recipe | changes)
    except UserError as error:
        raise InvalidForm({box: str(error)}) from None


def _form_page(
    session: ConsoleSession, services: Context, typed: Form, errors: dict[str, str]
) -> Response:
    with services.database.read() as db:
        slowed = control.slowed_studies(db)
    obstacle = ""
    try:
        control.require_room()
    except UserError as error:
        obstacle = str(error)
    return render(
        "console/runs/new.html",
        status=422 if errors else 200,
        session=session,
        built_in=recipes.built_in() if can_run_models() else {},
        obstacle=obstacle,
        slowed=slowed,
        typed=typed,
        errors=errors,
    )


def _log(services: Context, session: ConsoleSession, action: str, detail: str) -> None:
    with services.database.write() as db:
        log(db, None, session.name, action, detail)
