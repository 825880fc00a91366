"""What Prolific knows about participants, kept under their pseudonyms."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from statistics import median

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.recruiting.prolific.client import unreadable
from app.recruiting.prolific.context import ProlificContext, listed, people
from app.storage.audit import log
from app.storage.recruiting_tables import Demographics
from app.storage.tables import Participant, Study
from study.common.spreadsheets import csv_text

MISSING = ("", "CONSENT_REVOKED", "DATA_EXPIRED")
SUMMARISED = ("Sex", "Country of residence", "Language", "Student status", "Employment status")
MOST_COMMON = 3
# These describe the submission, and would let a row be matched to a Prolific id.
_LEFT_OUT = re.compile(r".* (id|at)|status|time taken|completion code|url|participant", re.I)
_HOLDS_AN_ID = re.compile("[0-9a-f]{24}")


@dataclass(frozen=True)
class Summary:
    people: int
    # In words, by what they describe.
    lines: dict[str, str]


def fetch(context: ProlificContext) -> None:
    reader = csv.DictReader(
        io.StringIO(context.prolific.demographics(context.prolific_id()), newline="")
    )
    try:
        rows = {row["Submission id"]: row for row in reader}
    except (KeyError, csv.Error):
        raise unreadable() from None
    if "Submission id" not in (reader.fieldnames or ()):
        raise unreadable()
    with context.database.write() as db:
        study = db.get_one(Study, context.study_id)
        # Locked, so that a withdrawal at this moment either is seen here or deletes these rows.
        took_part = (
            select(Participant.id, Participant.prolific_submission)
            .filter_by(study_id=study.id, preview=False, withdrawn_at=None)
            .where(Participant.assignment.has())
            .order_by(Participant.id)
            .with_for_update(key_share=True)
        )
        found = {id: rows[one] for id, one in db.execute(took_part) if one in rows}
        if listed(db, study):
            db.execute(delete(Demographics).where(Demographics.participant_id.in_(found)))
            db.add_all(Demographics(participant_id=id, answers=_kept(found[id])) for id in found)
            log(db, study, context.actor, "fetched demographics", people(len(found)))


def as_csv(db: Session, study: Study) -> str:
    rows = [{"participant": name} | answers for name, answers in _stored(db, study).items()]
    columns = dict.fromkeys(["participant", *(column for row in rows for column in row)])
    return csv_text(list(columns), rows)


def summarise(db: Session, study: Study) -> Summary:
    rows, lines = _stored(db, study).values(), {}
    if ages := [int(age) for row in rows if (age := row.get("Age") or "").isdecimal()]:
        spread = f"Median {median(ages):g}, from {min(ages)} to {max(ages)}"
        lines["Age"] = spread + _missing(len(rows) - len(ages))
    for column in SUMMARISED:
        if counts := Counter(value for row in rows if (value := row.get(column))):
            common = counts.most_common(MOST_COMMON)
            if rest := counts.total() - sum(number for _, number in common):
                common.append(("others", rest))
            listing = ", ".join(f"{value} ({number})" for value, number in common)
            lines[column] = listing + _missing(len(rows) - counts.total())
    return Summary(len(rows), lines)


def _kept(row: dict[str, str]) -> dict[str, str | None]:
    return {
        column: None if (value or "") in MISSING or _HOLDS_AN_ID.search(value) else value
        for column, value in row.items()
        if column and not _LEFT_OUT.fullmatch(column)
    }


def _stored(db: Session, study: Study) -> dict[str, dict[str, str | None]]:
    rows = (
        select(Participant.pseudonym, Demographics.answers)
        .join(Demographics)
        .where(Participant.study_id == study.id, Participant.withdrawn_at.is_(None))
        .order_by(Participant.pseudonym)
    )
    return {row.pseudonym: row.answers for row in db.execute(rows)}


def _missing(number: int) -> str:
    return f"; {number} missing" if number else ""
