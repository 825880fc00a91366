"""A study's Results and Receipt tabs, and their downloads."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from fastapi import APIRouter, Response

from app.studies import lifecycle
from app.studies.data_lock import lock_finished_studies
from app.studies.export import made_from_study
from app.web.console.editor.unfinished import stop_if_unfinished
from app.web.console.pages import InStudy, StudyConsole
from study.export import zipped_export
from study.protocol.question_kinds.text import TextQuestion
from study.reports import html
from study.reports.receipt import Receipt, make_receipt
from study.reports.report import report_page, transfer_report
from study.reports.snapshot import Snapshot

router = APIRouter(prefix="/admin/studies/{name}")

T = TypeVar("T")
REASON = TextQuestion(name="reason", prompt="Why do you need to look now?")


@router.get("/results")
def show_results(console: InStudy) -> Response:
    lock_finished_studies(console.database)
    with console.read() as (db, study):
        if console.errors or lifecycle.is_masked(db, study):
            running = lifecycle.is_running(study)
            return console.page_in(db, study, "masked", running=running, question=REASON)
    return console.page("results", report=html.body(_made(console, transfer_report)))


@router.post("/unblind")
def unblind(console: InStudy) -> Response:
    try:
        reason = str(REASON.read(console.text("reason")))
    except ValueError as error:
        return show_results(console.with_errors({"reason": str(error)}))
    with console.write(lock=True) as (db, study):
        lifecycle.unblind(db, study, actor=console.actor, reason=reason)
    return console.redirect("/results")


@router.get("/export.zip")
def download_export(console: InStudy) -> Response:
    return _download_unless_masked(console, "export.zip", zipped_export)


@router.get("/report.html")
def download_report(console: InStudy) -> Response:
    return _download_unless_masked(console, "report.html", report_page)


@router.get("/receipt")
def show_receipt(console: InStudy) -> Response:
    with console.read() as (db, study):
        stop_if_unfinished(console, db, study, "Receipt")
    return console.page("receipt", body=html.body(_receipt(console).report))


@router.get("/receipt.json")
@router.get("/receipt.html")
def download_receipt(console: InStudy) -> Response:
    file = console.request.url.path.rpartition("/")[2]
    return console.download(file, _receipt(console).files[file])


def _download_unless_masked(
    console: StudyConsole, file: str, make: Callable[[Snapshot], str | bytes]
) -> Response:
    lock_finished_studies(console.database)
    with console.read() as (db, study):
        if lifecycle.is_masked(db, study):
            return console.redirect("/results")
    return console.download(file, _made(console, make))


def _receipt(console: StudyConsole) -> Receipt:
    with console.read() as (db, study):
        masked = lifecycle.is_masked(db, study)
    return _made(console, partial(make_receipt, (), masked=masked))


def _made(console: StudyConsole, make: Callable[[Snapshot], T]) -> T:
    return console.services.reports.run(made_from_study, console.database.url, console.name, make)
