from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.storage.tables import Study
from app.studies import lifecycle
from app.studies.data_lock import lock_finished_studies
from app.studies.export import made_from_study
from app.web.console.downloads import download
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.console.study_pages import address, find, study_page
from app.web.context import AppContext, Context
from app.web.pages import Fields, redirect
from study.export import zipped_export
from study.protocol.question_kinds.text import TextQuestion
from study.reports import html
from study.reports.report import report_page, transfer_report
from study.reports.snapshot import Snapshot

router = APIRouter(prefix="/admin/studies/{name}")

REASON = TextQuestion(name="reason", prompt="Why do you need to look now?")


@router.get("/results")
def show_results(name: str, session: SignedIn, services: Context) -> Response:
    lock_finished_studies(services.database)
    with services.database.read() as db:
        study = find(db, name)
        if lifecycle.is_masked(db, study):
            return _masked_page(db, study, session)
    url = services.database.url
    report = html.body(services.reports.run(made_from_study, url, name, transfer_report))
    with services.database.read() as db:
        return study_page("console/results.html", db, find(db, name), session, report=report)


@router.post("/unblind")
def unblind(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        study = find(db, name, lock=True)
        try:
            reason = str(REASON.read(fields.get("reason", "")))
        except ValueError as error:
            errors = {"reason": str(error)}
            return _masked_page(db, study, session, status=422, typed=fields, errors=errors)
        lifecycle.unblind(db, study, actor=session.name, reason=reason)
    return redirect(f"{address(study)}/results")


@router.get("/export.zip")
def download_export(name: str, session: SignedIn, services: Context) -> Response:
    return _download(name, session, services, "export.zip", zipped_export)


@router.get("/report.html")
def download_report(name: str, session: SignedIn, services: Context) -> Response:
    return _download(name, session, services, "report.html", report_page)


def _download(
    name: str,
    session: ConsoleSession,
    services: AppContext,
    file: str,
    make: Callable[[Snapshot], str | bytes],
) -> Response:
    lock_finished_studies(services.database)
    with services.database.read() as db:
        study = find(db, name)
        if lifecycle.is_masked(db, study):
            return redirect(f"{address(study)}/results")
    content = services.reports.run(made_from_study, services.database.url, name, make)
    with services.database.write() as db:
        return download(db, find(db, name), session, file, content)


def _masked_page(db: Session, study: Study, session: ConsoleSession, **context: Any) -> Response:
    running = lifecycle.is_running(study)
    return study_page(
        "console/masked.html", db, study, session, running=running, question=REASON, **context
    )
