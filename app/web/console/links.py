"""One-use links: the address at which they are opened, and their tab in the console."""

from fastapi import APIRouter, Response

from app.recruiting import links
from app.web.console.pages import InStudy
from app.web.console.sessions import EDITORS
from app.web.context import Context, on_page_threads
from app.web.pages import public_origin, redirect
from app.web.participant import views
from study.common.formatting import whole_number
from study.common.spreadsheets import csv_text

router = APIRouter()
LINKS = "/admin/studies/{name}/links"
SHOWN = 200


@router.get("/i/{token}")
@on_page_threads
def open_invitation(token: str, services: Context) -> Response:
    with services.database.write() as db:
        return redirect(views.address(links.follow(db, token, services.local)))


@router.get(LINKS)
def show_links(console: InStudy) -> Response:
    with console.read() as (db, study):
        rows = links.rows(db, study, public_origin(console.request))
        takes_links = links.takes_links(study)
        return console.page_in(db, study, "links", rows=rows, shown=SHOWN, takes_links=takes_links)


@router.post(LINKS)
def add_links(console: InStudy) -> Response:
    with console.errors_on(show_links, "number"), console.write(lock=True) as (db, study):
        number = whole_number(console.text("number"), 1, links.MAX_AT_ONCE, "links")
        links.add(db, study, number, actor=console.actor)
    return console.redirect("/links")


@router.post(f"{LINKS}/cancel")
def cancel_links(console: InStudy) -> Response:
    with console.write(lock=True) as (db, study):
        links.cancel_unused(db, study, actor=console.actor)
    return console.redirect("/links")


@router.get(f"{LINKS}.csv", dependencies=EDITORS)
def download_links(console: InStudy) -> Response:
    with console.read() as (db, study):
        rows = links.rows(db, study, public_origin(console.request))
    return console.download("links.csv", csv_text(["link", "status", "owed_pay", "bonus"], rows))
