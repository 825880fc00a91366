"""Renders the two tabs, and turns a service's refusal into a page that says why."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from sqlalchemy.orm import Session

from app.errors import (
    InvalidForm,
    NotFound,
)
from app.recruiting.prolific import (
    demographics,
    drafts,
    exclusions,
    ledger,
    publishing,
    recognition,
    statuses,
    terms,
)
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import ProlificContext, amount, people
from app.recruiting.prolific.payments import Standing, read_books
from app.storage.recruiting_tables import Kind, Listing
from app.storage.tables import Status, Study
from app.web.console.editor.unfinished import unfinished_page
from app.web.console.pages import address, find, study_page
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.context import Context
from app.web.forms import Fields, Form
from app.web.pages import EarlyResponse, public_origin, redirect
from study.common.errors import UserError

ROWS_A_PAGE = 100


@dataclass(frozen=True)
class Visit:
    desk: ProlificContext
    session: ConsoleSession
    fields: Form
    query: Mapping[str, str]
    origin: str
    here: str

    def page(self, template: str, db: Session, study: Study, **context: Any) -> Response:
        shared: dict[str, Any] = {
            "typed": self.fields,
            "done": self.query.get("done"),
            "connected": self.desk.prolific.connected,
            "money": lambda cents: amount(study, cents),
            "people": people,
            "statuses": statuses,
            "is_public": terms.is_public,
            "Kind": Kind,
            "Standing": Standing,
        }
        return study_page(
            f"console/prolific/{template}.html", db, study, self.session, **shared | context
        )

    def go(self, path: str) -> Response:
        return redirect(f"{self.here}/{path}")

    @contextmanager
    def explained_on(self, tab: Callable[..., Response]) -> Iterator[None]:
        """Answer a refusal from the block with this tab, its cause and whatever was typed."""
        try:
            yield
        except InvalidForm as error:
            raise EarlyResponse(tab(self, status=422, errors=error.errors)) from None
        except UserError as error:
            # Not 502, whose page a proxy may replace with its own.
            status = 424 if isinstance(error, ProlificError) else 409
            raise EarlyResponse(tab(self, status=status, errors={"": str(error)})) from None


def _visit(
    name: str, request: Request, fields: Fields, session: SignedIn, services: Context
) -> Visit:
    with services.database.read() as db:
        study = find(db, name)
    if study.simulated:
        raise NotFound("A rehearsal has no recruiting or pay", "Nobody real takes part in it.")
    desk = ProlificContext(
        services.database, services.prolific, services.local, study.id, session.name
    )
    origin = public_origin(request)
    return Visit(desk, session, fields, request.query_params, origin, address(study))


ThisVisit = Annotated[Visit, Depends(_visit)]


def recruit_tab(visit: Visit, **context: Any) -> Response:
    with visit.desk.read() as (db, study):
        if page := unfinished_page(db, study, visit.session, "Recruit"):
            return page
        stored = db.get(Listing, study.id)
        on_prolific = bool(stored and stored.prolific_id)
        begun = drafts.has_entrants(db, study)
        fresh = study.status != Status.CLOSED and not (on_prolific or begun)
        if study.current.plan.protocol.sample.recruitment == "links" and not on_prolific:
            return visit.go("links")
    creating = fresh and visit.desk.prolific.connected and visit.session.is_owner
    prescreeners, prescreener_error = {}, None
    if creating:
        try:
            prescreeners = drafts.prescreeners(visit.desk.prolific)
        except ProlificError as error:
            prescreener_error = str(error)
    with visit.desk.read() as (db, study):
        books = read_books(db, study)
        return visit.page(
            "recruit",
            db,
            study,
            listing=books.listing,
            books=books,
            creating=creating,
            begun=begun,
            prescreeners=prescreeners,
            prescreener_labels=drafts.PRESCREENERS,
            prescreener_error=prescreener_error,
            link=terms.study_link(visit.origin, study),
            codes=terms.codes(study),
            reward_cents=study.current.plan.protocol.payment.reward_cents,
            other_studies=exclusions.choices(db, study),
            excluded_ids=exclusions.excluded_ids(db, study),
            not_recruiting=publishing.why_not_recruiting(db, study, visit.desk.local),
            shortfall=publishing.shortfall(db, study, books),
            **context,
        )


def payments_tab(visit: Visit, **context: Any) -> Response:
    with visit.desk.read() as (db, study):
        books = read_books(db, study, by_hand=not visit.desk.prolific.connected)
        pages = max(1, -(-len(books.accounts) // ROWS_A_PAGE))
        asked = visit.query.get("page", "")
        page = min(pages, max(1, int(asked))) if asked.isdecimal() and len(asked) < 9 else 1
        stored = db.get(Listing, study.id)
        return visit.page(
            "payments",
            db,
            study,
            books=books,
            listing=books.listing,
            forgotten=stored and stored.forgotten,
            rows=books.accounts[(page - 1) * ROWS_A_PAGE : page * ROWS_A_PAGE],
            page=page,
            pages=pages,
            groups=ledger.GROUPS,
            tells_outcomes=lambda batch: ledger.tells_outcomes(batch, books),
            unchecked=recognition.unchecked(db, study),
            batches=ledger.history(db, study),
            demographics=demographics.summarise(db, study),
            **context,
        )
