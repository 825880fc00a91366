"""The Payments tab of a study on Prolific."""

from typing import Annotated

from fastapi import APIRouter, Response

from app.errors import InvalidForm
from app.recruiting.prolific import (
    approvals,
    demographics,
    ledger,
    recognition,
    reconciling,
    uploads,
)
from app.recruiting.prolific.api import bonus_lines
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.payments import read_payments
from app.storage.recruiting_tables import Listing, State
from app.studies import lifecycle
from app.web.console.prolific.tabs import ProlificConsole, with_errors_on
from app.web.console.sessions import OWNERS
from study.common.errors import UserError
from study.importing.reading.grids import TableFile

router = APIRouter(prefix="/admin/studies/{name}/payments")

ROWS_A_PAGE = 100


def payments_tab(console: ProlificConsole) -> Response:
    with console.read() as (db, study):
        payments = read_payments(db, study, by_hand=not console.context.prolific.connected)
        pages = max(1, -(-len(payments.payees) // ROWS_A_PAGE))
        asked = console.request.query_params.get("page", "")
        page = min(pages, max(1, int(asked))) if asked.isdecimal() and len(asked) < 9 else 1
        stored = db.get(Listing, study.id)
        return console.page_in(
            db,
            study,
            "prolific/payments",
            payments=payments,
            listing=payments.listing,
            forgotten=stored and stored.forgotten,
            rows=payments.payees[(page - 1) * ROWS_A_PAGE : page * ROWS_A_PAGE],
            page=page,
            pages=pages,
            groups=ledger.GROUPS,
            tells_outcomes=lambda batch: ledger.tells_outcomes(batch, payments),
            unchecked=recognition.unchecked(db, study),
            batches=ledger.history(db, study),
            demographics=demographics.summarise(db, study),
        )


InPayments = Annotated[ProlificConsole, with_errors_on(payments_tab)]


@router.get("")
def show(console: InPayments) -> Response:
    return payments_tab(console)


@router.post("/check")
def check_now(console: InPayments) -> Response:
    reconciling.check(console.context)
    return console.redirect("/payments")


@router.post("/export", dependencies=OWNERS)
def check_export(console: InPayments) -> Response:
    try:
        if (upload := console.fields.uploads.get("export")) is None:
            raise UserError("Choose the file that you downloaded from Prolific.")
        export = console.services.reports.run(
            uploads.read_export, TableFile(upload.name, upload.content)
        )
        complete = "complete" in console.fields
        uploads.check(
            console.database, console.name, export, complete=complete, actor=console.actor
        )
    except UserError as error:
        raise InvalidForm({"export": str(error)}) from None
    return console.redirect("/payments?done=checked")


@router.get("/approve", dependencies=OWNERS)
def review_approvals(console: InPayments) -> Response:
    reconciling.check(console.context)
    return _approvals_page(console)


@router.post("/approve/without", dependencies=OWNERS)
def review_fewer_approvals(console: InPayments) -> Response:
    shown = set(console.text("submissions").split())
    if not (left := shown.difference(console.fields.getlist("left_out"))):
        raise UserError(ledger.NOBODY_LEFT)
    return _approvals_page(console, left)


@router.post("/approve", dependencies=OWNERS)
def approve(console: InPayments) -> Response:
    if "left_out" in console.fields:
        return review_fewer_approvals(console)
    number = approvals.approve(console.context, set(console.text("submissions").split()))
    return console.redirect(f"/payments?done={'approved' if number else 'none-to-approve'}")


@router.post("/quote", dependencies=OWNERS)
def quote_dues(console: InPayments) -> Response:
    batch_id = ledger.quote_dues(console.context, console.text("group"))
    return console.redirect(f"/payments/ledger/{batch_id}")


@router.post("/one-off", dependencies=OWNERS)
def quote_one_off(console: InPayments) -> Response:
    batch_id = ledger.quote_one_off(console.context, console.fields)
    return console.redirect(f"/payments/ledger/{batch_id}")


@router.get("/ledger/{batch_id}", dependencies=OWNERS)
def show_batch(batch_id: str, console: InPayments) -> Response:
    with console.read() as (db, study):
        batch = ledger.find(db, study, batch_id)
        if ledger.tells_outcomes(batch, read_payments(db, study)):
            raise UserError("That batch shows people's decisions, so it opens once results unmask.")
    evidence, look_error = {}, None
    if batch.state == State.UNKNOWN and batch.quote_id:
        try:
            evidence = ledger.find_evidence(console.context, batch_id)
        except ProlificError as error:
            look_error = str(error)
    with console.read() as (db, study):
        batch, payments = ledger.find(db, study, batch_id), read_payments(db, study)
        payees = {one.pid: one for one in payments.payees}
        payees |= {one.submission.id: one for one in payments.payees if one.submission}
        return console.page_in(
            db,
            study,
            "prolific/batch",
            restored=lifecycle.was_restored(db, study),
            batch=batch,
            managed=payments.listing is not None,
            payees=payees,
            evidence=evidence,
            look_error=look_error,
            minutes_to_wait=ledger.minutes_to_wait(batch),
            bonus_lines=bonus_lines(batch.amounts),
            most_people=ledger.MOST_PEOPLE,
        )


@router.post("/ledger/{batch_id}/without", dependencies=OWNERS)
def quote_without(batch_id: str, console: InPayments) -> Response:
    batch_id = ledger.quote_without(console.context, batch_id, console.fields.getlist("left_out"))
    return console.redirect(f"/payments/ledger/{batch_id}")


@router.post("/ledger/{batch_id}/pay", dependencies=OWNERS)
def pay(batch_id: str, console: InPayments) -> Response:
    if "left_out" in console.fields:
        return quote_without(batch_id, console)
    ledger.pay(console.context, batch_id)
    return console.redirect(f"/payments/ledger/{batch_id}")


@router.post("/ledger/{batch_id}/settle", dependencies=OWNERS)
def settle(batch_id: str, console: InPayments) -> Response:
    # Anything unclear counts as paid, which can't lead to paying twice.
    ledger.settle(console.context, batch_id, paid=console.fields.get("state") != State.NOT_PAID)
    return console.redirect(f"/payments/ledger/{batch_id}")


@router.post("/demographics", dependencies=OWNERS)
def fetch_demographics(console: InPayments) -> Response:
    demographics.fetch(console.context)
    return console.redirect("/payments?done=fetched")


@router.get("/demographics.csv", dependencies=OWNERS)
def download_demographics(console: InPayments) -> Response:
    with console.read() as (db, study):
        text = demographics.as_csv(db, study)
    return console.download("demographics.csv", text)


def _approvals_page(console: ProlificConsole, among: set[str] | None = None) -> Response:
    with console.read() as (db, study):
        payments = read_payments(db, study)
        if payees := approvals.to_approve(payments, among=among):
            return console.page_in(db, study, "prolific/approve", payments=payments, payees=payees)
    return console.redirect("/payments?done=none-to-approve")
