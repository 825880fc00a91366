from fastapi import APIRouter, Response

from app.errors import InvalidForm
from app.recruiting.prolific import approvals, demographics, ledger, reconciling, settling, uploads
from app.recruiting.prolific.api import bonus_lines
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.payments import read_books
from app.storage.recruiting_tables import State
from app.studies import lifecycle
from app.web.console.pages import download
from app.web.console.prolific.views import ThisVisit, Visit, payments_tab
from app.web.console.sessions import Owner
from app.web.context import Context
from study.common.errors import UserError
from study.importing.reading.grids import TableFile

router = APIRouter(prefix="/admin/studies/{name}/payments")


@router.get("")
def show(visit: ThisVisit) -> Response:
    return payments_tab(visit)


@router.post("/check")
def check_now(visit: ThisVisit) -> Response:
    with visit.explained_on(payments_tab):
        reconciling.check(visit.desk)
    return visit.go("payments")


@router.post("/export")
def check_export(visit: ThisVisit, name: str, _: Owner, services: Context) -> Response:
    with visit.explained_on(payments_tab):
        try:
            if (upload := visit.fields.uploads.get("export")) is None:
                raise UserError("Choose the file that you downloaded from Prolific.")
            export = services.reports.run(
                uploads.read_export, TableFile(upload.name, upload.content)
            )
            complete = "complete" in visit.fields
            uploads.check(
                services.database, name, export, complete=complete, actor=visit.desk.actor
            )
        except UserError as error:
            raise InvalidForm({"export": str(error)}) from None
    return visit.go("payments?done=checked")


@router.get("/approve")
def review_approvals(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(payments_tab):
        reconciling.check(visit.desk)
    return _approvals_page(visit)


@router.post("/approve/without")
def review_fewer_approvals(visit: ThisVisit, _: Owner) -> Response:
    shown = set(visit.fields.get("submissions", "").split())
    if not (left := shown.difference(visit.fields.getlist("left_out"))):
        return payments_tab(visit, status=409, errors={"": ledger.NOBODY_LEFT})
    return _approvals_page(visit, left)


@router.post("/approve")
def approve(visit: ThisVisit, owner: Owner) -> Response:
    if "left_out" in visit.fields:
        return review_fewer_approvals(visit, owner)
    with visit.explained_on(payments_tab):
        number = approvals.approve(visit.desk, set(visit.fields.get("submissions", "").split()))
    return visit.go(f"payments?done={'approved' if number else 'none-to-approve'}")


@router.post("/quote")
def quote_dues(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(payments_tab):
        batch_id = ledger.quote_dues(visit.desk, visit.fields.get("group", ""))
    return visit.go(f"payments/ledger/{batch_id}")


@router.post("/one-off")
def quote_one_off(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(payments_tab):
        batch_id = ledger.quote_one_off(visit.desk, visit.fields)
    return visit.go(f"payments/ledger/{batch_id}")


@router.get("/ledger/{batch_id}")
def show_batch(batch_id: str, visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(payments_tab):
        return _batch_page(visit, batch_id)


@router.post("/ledger/{batch_id}/without")
def quote_without(batch_id: str, visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(payments_tab):
        batch_id = ledger.quote_without(visit.desk, batch_id, visit.fields.getlist("left_out"))
    return visit.go(f"payments/ledger/{batch_id}")


@router.post("/ledger/{batch_id}/pay")
def pay(batch_id: str, visit: ThisVisit, owner: Owner) -> Response:
    if "left_out" in visit.fields:
        return quote_without(batch_id, visit, owner)
    with visit.explained_on(payments_tab):
        ledger.pay(visit.desk, batch_id)
    return visit.go(f"payments/ledger/{batch_id}")


@router.post("/ledger/{batch_id}/settle")
def settle(batch_id: str, visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(payments_tab):
        # Anything unclear counts as paid, which can't lead to paying twice.
        settling.settle(visit.desk, batch_id, paid=visit.fields.get("state") != State.NOT_PAID)
    return visit.go(f"payments/ledger/{batch_id}")


@router.post("/demographics")
def fetch_demographics(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(payments_tab):
        demographics.fetch(visit.desk)
    return visit.go("payments?done=fetched")


@router.get("/demographics.csv")
def download_demographics(visit: ThisVisit, session: Owner) -> Response:
    with visit.desk.read() as (db, study):
        text = demographics.as_csv(db, study)
    with visit.desk.write() as (db, study):
        return download(db, study, session, "demographics.csv", text)


def _approvals_page(visit: Visit, among: set[str] | None = None) -> Response:
    with visit.desk.read() as (db, study):
        books = read_books(db, study)
        if accounts := approvals.to_approve(books, among=among):
            return visit.page("approve", db, study, books=books, accounts=accounts)
    return visit.go("payments?done=none-to-approve")


def _batch_page(visit: Visit, batch_id: str) -> Response:
    with visit.desk.read() as (db, study):
        batch = ledger.find(db, study, batch_id)
        if ledger.tells_outcomes(batch, read_books(db, study)):
            raise UserError("That batch shows people's decisions, so it opens once results unmask.")
    evidence, look_error = {}, None
    if batch.state == State.UNKNOWN and batch.quote_id:
        try:
            evidence = settling.look(visit.desk, batch_id)
        except ProlificError as error:
            look_error = str(error)
    with visit.desk.read() as (db, study):
        batch, books = ledger.find(db, study, batch_id), read_books(db, study)
        accounts = {one.pid: one for one in books.accounts}
        accounts |= {one.submission.id: one for one in books.accounts if one.submission}
        return visit.page(
            "batch",
            db,
            study,
            restored=lifecycle.was_restored(db, study),
            batch=batch,
            managed=books.listing is not None,
            accounts=accounts,
            evidence=evidence,
            look_error=look_error,
            minutes_to_wait=settling.minutes_to_wait(batch),
            bonus_lines=bonus_lines(batch.amounts),
            most_people=ledger.MOST_PEOPLE,
        )
