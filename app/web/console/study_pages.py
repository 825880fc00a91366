"""What the pages of one study have in common."""

from typing import Any

from fastapi import Response
from sqlalchemy.orm import Session

from app.errors import (
    NotFound,
    WrongState,
)
from app.storage.tables import Study
from app.studies import lifecycle
from app.web.console.sessions import ConsoleSession
from app.web.pages import render


def find(db: Session, name: str, *, lock: bool = False, original: bool = False) -> Study:
    """With `original`, a pilot or a rehearsal is refused."""
    if (study := lifecycle.lookup(db, name)) is None:
        raise NotFound("There is no such study", "Check the address, or go back to the list.")
    if original and study.is_copy:
        raise WrongState(
            "This is a copy",
            "A pilot or a rehearsal keeps the protocol that it began with. Go to its study.",
        )
    if lock:
        lifecycle.lock(db, study)
    return study


def address(study: Study) -> str:
    return f"/admin/studies/{study.name}"


def study_page(
    template: str,
    db: Session,
    study: Study,
    session: ConsoleSession,
    *,
    status: int = 200,
    **context: Any,
) -> Response:
    """Render a template that extends admin/study_layout.html. Call it inside the transaction."""
    common = {
        "session": session,
        "study": study,
        "plan": study.current.plan,
        "here": address(study),
        "masked": lifecycle.is_masked(db, study),
        "typed": {},
        "errors": {},
    }
    return render(template, status=status, **(common | context))
