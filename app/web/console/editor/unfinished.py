"""What a tab shows while a draft's parts don't fit, in place of an older version's figures."""

from sqlalchemy.orm import Session

from app.storage.tables import Study
from app.studies.editing import drafts
from app.studies.editing.forms import in_plain_words
from app.studies.editing.sections import SECTIONS, section_of
from app.web.console.pages import StudyConsole
from app.web.pages import EarlyResponse


def stop_if_unfinished(console: StudyConsole, db: Session, study: Study, tab: str) -> None:
    if drafts.is_unfinished(study):
        context = {"tab": tab, "faults": faults_by_section(study), "sections": SECTIONS}
        raise EarlyResponse(console.page_in(db, study, "editor/unfinished", status=409, **context))


def faults_by_section(study: Study) -> dict[str, list[str]]:
    faults: dict[str, list[str]] = {}
    for fault in drafts.faults_of(study):
        section = section_of(fault.location)
        messages = faults.setdefault(section.name, [])
        if (message := in_plain_words(fault, section)) not in messages:
            messages.append(message)
    return faults
