"""A request to the console: who sent it, what they typed, and the ways of answering it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self
from urllib.parse import quote

from fastapi import Depends, Request, Response
from sqlalchemy.orm import Session

from app.errors import InvalidForm, NotFound, WrongState
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import Study
from app.studies import lifecycle
from app.web.console.sessions import ConsoleSession, SignedIn, require_editor
from app.web.context import AppContext, Context
from app.web.forms import Fields, Form
from app.web.pages import EarlyResponse, redirect, render
from study.common.errors import UserError
from study.protocol.preflight import in_the_editors_words
from study.simulators.trial import PreflightFailed

_MEDIA_TYPES = {"csv": "text/csv", "zip": "application/zip"}


@dataclass(frozen=True)
class Console:
    request: Request
    fields: Form
    session: ConsoleSession
    services: AppContext
    # Why the form was refused, by the field at fault. "" is the form as a whole.
    errors: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    status: int | None = field(default=None, kw_only=True)

    @property
    def actor(self) -> str:
        return self.session.name

    @property
    def database(self) -> Database:
        return self.services.database

    def text(self, name: str) -> str:
        return self.fields.get(name, "")

    def render(self, template: str, **context: Any) -> Response:
        """After a refusal, the page gets the errors and all that was typed."""
        common: dict[str, Any] = {
            "status": self.status,
            "session": self.session,
            "typed": self.fields if self.errors else Form(),
            "errors": self.errors,
        }
        return render(f"console/{template}.html", **common | context)

    def with_errors(self, errors: Mapping[str, str], status: int | None = None) -> Self:
        return replace(self, errors=errors, status=status)

    @contextmanager
    def errors_on(
        self, show: Callable[[Self], Response], field: str = "", *, status: int = 422
    ) -> Iterator[None]:
        """Answer a UserError from the block with the page of `show`, and its message by `field`.

        Enter it before a transaction, so that the transaction is rolled back first.
        """
        try:
            yield
        except UserError as error:
            errors = error.errors if isinstance(error, InvalidForm) else {field: str(error)}
            if isinstance(error, PreflightFailed):
                errors = {field: in_the_editors_words(str(error))}
            raise EarlyResponse(show(self.with_errors(errors, status))) from None

    def download(self, file: str, content: str | bytes) -> Response:
        with self.database.write() as db:
            log(db, None, self.actor, "downloaded", file)
        return _attachment(file, content)


@dataclass(frozen=True)
class StudyConsole(Console):
    """A request to an address under /admin/studies/{name}."""

    name: str

    @contextmanager
    def read(self) -> Iterator[tuple[Session, Study]]:
        with self.database.read() as db:
            yield db, self._study(db)

    @contextmanager
    def write(self, *, lock: bool = False) -> Iterator[tuple[Session, Study]]:
        with self.database.write() as db:
            study = self._study(db)
            if lock:
                lifecycle.lock(db, study)
            yield db, study

    def page(self, template: str, **context: Any) -> Response:
        """Render one of the study's pages in a transaction of its own."""
        with self.read() as (db, study):
            return self.page_in(db, study, template, **context)

    def page_in(self, db: Session, study: Study, template: str, **context: Any) -> Response:
        """Render a template that extends console/study_layout.html."""
        common = {"study": study, "plan": study.current.plan, "here": address(study)}
        return self.render(template, masked=lifecycle.is_masked(db, study), **common | context)

    def redirect(self, path: str = "") -> Response:
        return redirect(f"/admin/studies/{self.name}{path}", self.request)

    def download(self, file: str, content: str | bytes) -> Response:
        with self.write() as (db, study):
            log(db, study, self.actor, "downloaded", file)
        return _attachment(f"{self.name}-{file}", content)

    def _study(self, db: Session) -> Study:
        if study := lifecycle.lookup(db, self.name):
            return study
        raise NotFound("There is no such study", "Check the address, or go back to the list.")


def _attachment(file: str, content: str | bytes) -> Response:
    return Response(
        content,
        media_type=_MEDIA_TYPES.get(file.rpartition(".")[2], "text/plain"),
        headers={"content-disposition": f'attachment; filename="{quote(file)}"'},
    )


def address(study: Study) -> str:
    return f"/admin/studies/{study.name}"


async def _in_account(
    request: Request, fields: Fields, session: SignedIn, services: Context
) -> Console:
    return Console(request, fields, session, services)


# For the researcher's own account, which even a read-only one may change.
InAccount = Annotated[Console, Depends(_in_account)]


async def _in_console(console: InAccount) -> Console:
    if console.request.method != "GET":
        await require_editor(console.session)
    return console


# Any role may look, and a change needs an editor. A route can ask for more by its `dependencies`.
InConsole = Annotated[Console, Depends(_in_console)]


async def _in_study(name: str, console: InConsole) -> StudyConsole:
    return StudyConsole(console.request, console.fields, console.session, console.services, name)


InStudy = Annotated[StudyConsole, Depends(_in_study)]


def _in_original(console: InStudy) -> StudyConsole:
    with console.read() as (_, study):
        if study.is_copy:
            raise WrongState(
                "This is a copy",
                "A pilot or a rehearsal keeps the protocol that it began with. Go to its study.",
            )
    return console


# As InStudy, but refuses a pilot or a rehearsal.
InOriginal = Annotated[StudyConsole, Depends(_in_original)]
