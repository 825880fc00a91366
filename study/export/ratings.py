"""ratings.csv and agreement.csv."""

from collections.abc import Iterator

from study.common.spreadsheets import Column, Sheet
from study.export.codebook import PARTICIPANT, labelled, question_column
from study.export.participants import wordings
from study.reports.agreement import AGREEMENT_COLUMNS, agreement_rows, answer_column
from study.reports.snapshot import Conduct, Snapshot


def rating_sheets(snapshot: Snapshot, conduct: Conduct) -> Iterator[Sheet]:
    questions = conduct.plan.protocol.ratings
    if not questions and not conduct.ratings:
        return
    yield ratings_sheet(snapshot, conduct)
    rows = agreement_rows(questions, conduct.ratings)
    yield labelled(Sheet("agreement.csv", AGREEMENT_COLUMNS, rows), snapshot.labels)


def ratings_sheet(snapshot: Snapshot, conduct: Conduct) -> Sheet:
    columns = [PARTICIPANT, Column("rater", "text", "The third-party rater's pseudonym")]
    columns += [
        question_column(answer_column(name), versions, "The rater's answer to")
        for name, versions in wordings(conduct, "ratings").items()
    ]
    labels = {"simulated": snapshot.simulated, "pilot": snapshot.pilot}
    return labelled(Sheet("ratings.csv", columns, conduct.ratings), labels)
