from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.participants.monitor.people import shown_status
from app.participants.places import bonus_cents, is_owed_pay
from app.recruiting.links import invitations
from app.storage.recruiting_tables import Invitation
from app.storage.tables import Participant, Study
from app.studies import lifecycle
from app.studies.records.statuses import status_column
from app.web.console.pages import address, download, find, study_page
from app.web.console.sessions import ConsoleSession, Editor, SignedIn
from app.web.context import Context, in_turn
from app.web.forms import Fields
from app.web.pages import public_origin, redirect
from app.web.participant import views
from study.common.errors import UserError
from study.common.formatting import whole_number
from study.common.spreadsheets import csv_text

router = APIRouter()
LINKS = "/admin/studies/{name}/links"
SHOWN = 200


@router.get("/i/{token}")
@in_turn
def open_invitation(token: str, services: Context) -> Response:
    with services.database.write() as db:
        return redirect(views.address(invitations.follow(db, token, services.local)))


@router.get(LINKS)
def show_links(name: str, request: Request, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        return _page(db, find(db, name), request, session)


@router.post(LINKS)
def add_links(
    name: str, request: Request, fields: Fields, session: SignedIn, services: Context
) -> Response:
    with services.database.write() as db:
        study = find(db, name, lock=True)
        try:
            number = whole_number(fields.get("number", ""), 1, invitations.MAX_AT_ONCE, "links")
            invitations.add(db, study, number, actor=session.name)
        except UserError as error:
            errors = {"number": str(error)}
            return _page(db, study, request, session, status=422, typed=fields, errors=errors)
    return redirect(f"{address(study)}/links")


@router.post(f"{LINKS}/cancel")
def cancel_links(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        invitations.cancel_unused(db, study := find(db, name, lock=True), actor=session.name)
    return redirect(f"{address(study)}/links")


@router.get(f"{LINKS}.csv")
def download_links(name: str, request: Request, session: Editor, services: Context) -> Response:
    with services.database.write() as db:
        study = find(db, name)
        table = csv_text(["link", "status", "owed_pay", "bonus"], _rows(db, study, request))
        return download(db, study, session, "links.csv", table)


def _rows(db: Session, study: Study, request: Request) -> list[dict[str, Any]]:
    query = (
        select(Invitation.token, Participant, status_column(db, study))
        .select_from(Invitation)
        .outerjoin(Participant)
        .where(Invitation.study_id == study.id)
        .order_by(Invitation.id)
    )
    origin, masked, rows = public_origin(request), lifecycle.is_masked(db, study), []
    for token, person, status in db.execute(query):
        owed = bool(person and is_owed_pay(person, status))
        bonus = bonus_cents(person) / 100 if owed else 0.0
        rows.append(
            {
                # A used link is the key to that person's visit. Its start is enough to know it by.
                "link": f"{origin}/i/{token[:10]}…" if person else f"{origin}/i/{token}",
                "status": shown_status(person, status, masked=masked) if person else "unused",
                "owed_pay": owed,
                # A bonus is what they did not give, and so tells their outcome.
                "bonus": None if masked else bonus,
            }
        )
    return rows


def _page(
    db: Session, study: Study, request: Request, session: ConsoleSession, **context: Any
) -> Response:
    return study_page(
        "console/links.html",
        db,
        study,
        session,
        rows=_rows(db, study, request),
        shown=SHOWN,
        takes_links=invitations.takes_links(study),
        **context,
    )
