"""The raters' agreement as rows. The web process imports this, so SciPy is loaded only on use."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from study.common.spreadsheets import Column
from study.protocol.questions import Question

RATING_KEYS = ("participant", "rater")
AGREEMENT_COLUMNS = (
    Column("question", "text", "The question that was put to the raters"),
    Column("form", "text", "Which intraclass correlations (ICCs) these are"),
    Column("transcripts", "integer", "How many transcripts were rated", "at least 0"),
    Column("raters", "integer", "How many raters took part", "at least 0"),
    Column("k", "number", "How many raters a transcript's mean is of", "at least 1"),
    Column("icc_single", "number", "The ICC of one rater", "at most 1"),
    Column("icc_single_ci_low", "number", "The lower end of its 95% interval", "at most 1"),
    Column("icc_single_ci_high", "number", "The upper end of its 95% interval", "at most 1"),
    Column("icc_mean", "number", "The ICC of the mean of k raters", "at most 1"),
    Column("icc_mean_ci_low", "number", "The lower end of its 95% interval", "at most 1"),
    Column("icc_mean_ci_high", "number", "The upper end of its 95% interval", "at most 1"),
    Column("note", "text", "What is not estimable, and why"),
)


def answer_column(question: str) -> str:
    # A question may be named like a key, but its name never has a full stop.
    return f"{question}.answer" if question in RATING_KEYS else question


def agreement_rows(
    questions: Sequence[Question], rows: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Return a row for each question, from a row for each rating of a transcript."""
    from study.stats.agreement import agreement

    table = []
    for question in questions:
        scores: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for row in rows:
            if (answer := row.get(answer_column(question.name))) is not None:
                scores[row["participant"]][row["rater"]] = answer
        found = agreement(list(scores.values()))
        design = (question.name, found.form, found.transcripts, found.raters, found.k)
        cells = (*design, *astuple(found.single), *astuple(found.mean), found.note)
        table.append({one.name: cell for one, cell in zip(AGREEMENT_COLUMNS, cells, strict=True)})
    return table
