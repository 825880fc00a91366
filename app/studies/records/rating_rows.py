"""Reads a study's ratings as tidy rows, with no arm."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.ratings import raters
from app.storage.tables import Participant, Rating, Study
from study.common.spreadsheets import csv_text
from study.reports.agreement import RATING_KEYS, answer_column


def rating_columns(study: Study) -> list[str]:
    """A question that an amendment removed keeps its column."""
    return [*RATING_KEYS, *map(answer_column, _question_names(study))]


def rating_rows(
    db: Session, study: Study, given: Iterable[tuple[str, int, Any]] | None = None
) -> list[dict[str, Any]]:
    """Return a row for each rater of each transcript, with the answers as given, not recoded.

    `given` has a pseudonym, a rater's id and the answers of each. By default it is all so far.
    """
    names = {rater.id: name for name, rater in raters.of_study(db, study).items()}
    questions = _question_names(study)
    if given is None:
        stored = select(Participant.pseudonym, Rating.rater_id, Rating.answers).join(Rating)
        given = db.execute(stored.where(Participant.study_id == study.id)).all()
    return [
        {"participant": pseudonym, "rater": names[rater_id]}
        | {answer_column(name): answers.get(name) for name in questions}
        # The order of rating would show each rater's blocks, and so which share an arm.
        for pseudonym, rater_id, answers in sorted(given, key=lambda one: one[:2])
        if answers
    ]


def labelled_csv(db: Session, study: Study) -> str:
    labels = {name: rater.label for name, rater in raters.of_study(db, study).items()}
    rows = [row | {"rater": labels[row["rater"]]} for row in rating_rows(db, study)]
    return csv_text(rating_columns(study), rows)


def _question_names(study: Study) -> list[str]:
    protocols = [version.plan.protocol for version in study.registered_versions or [study.current]]
    return list({question.name: None for protocol in protocols for question in protocol.ratings})
