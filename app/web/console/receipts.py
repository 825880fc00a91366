from functools import partial

from fastapi import APIRouter, Response

from app.studies import lifecycle
from app.studies.export import made_from_study
from app.web.console.downloads import download
from app.web.console.editor.unfinished import unfinished_page
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.console.study_pages import find, study_page
from app.web.context import AppContext, Context
from study.reports import html
from study.reports.receipt import Receipt, make_receipt

router = APIRouter(prefix="/admin/studies/{name}")


@router.get("/receipt")
def show_receipt(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        if page := unfinished_page(db, find(db, name), session, "Receipt"):
            return page
    body = html.body(_receipt(name, services).report)
    with services.database.read() as db:
        return study_page("console/receipt.html", db, find(db, name), session, body=body)


@router.get("/receipt.json")
def download_json(name: str, session: SignedIn, services: Context) -> Response:
    return _download(name, "receipt.json", session, services)


@router.get("/receipt.html")
def download_html(name: str, session: SignedIn, services: Context) -> Response:
    return _download(name, "receipt.html", session, services)


def _download(name: str, file: str, session: ConsoleSession, services: AppContext) -> Response:
    text = _receipt(name, services).files[file]
    with services.database.write() as db:
        return download(db, find(db, name), session, file, text)


def _receipt(name: str, services: AppContext) -> Receipt:
    with services.database.read() as db:
        masked = lifecycle.is_masked(db, find(db, name))
    make = partial(make_receipt, (), masked=masked)
    return services.reports.run(made_from_study, services.database.url, name, make)
