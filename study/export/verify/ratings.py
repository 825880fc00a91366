"""The third-party raters' answers, against their means in participants.csv."""

from collections import defaultdict
from statistics import fmean

from study.common.formatting import counted
from study.common.spreadsheets import Column
from study.export.verify.checks import differences, require_none
from study.export.verify.reader import Export
from study.export.verify.records import participant_rows
from study.reports.agreement import RATING_KEYS, answer_column
from study.reports.snapshot import REMOVED, Row


def rating_rows(export: Export) -> list[Row]:
    if "ratings.csv" not in export.entries:
        return []
    columns = [Column(key, "text", "") for key in RATING_KEYS]
    columns += [Column(answer_column(name), "number", "") for name in _questions(export)]
    return export.rows("ratings.csv", columns)


def ratings(export: Export) -> str:
    questions, given = _questions(export), rating_rows(export)
    by_participant = defaultdict(list)
    for rating in given:
        by_participant[rating["participant"]].append(rating)
    faults: list[str] = []
    for row in participant_rows(export):
        if row["status"] in REMOVED:
            continue
        own = by_participant.pop(row["participant"], [])
        expected: Row = {"raters": len(own)}
        for name in questions:
            answers = [answer for one in own if (answer := one[answer_column(name)]) is not None]
            expected[f"ratings_{name}"] = fmean(answers) if answers else None
        found = {key: row[key] and float(row[key]) for key in expected}
        faults += differences(f"participant {row['participant']}", found, expected)
    faults += (f"participant {name} was rated, and has no data" for name in by_participant)
    require_none(faults, "participants.csv does not follow from ratings.csv.")
    if not given:
        return "There are no third-party ratings."
    return f"The means in participants.csv follow from {counted(len(given), 'rating')}."


def _questions(export: Export) -> list[str]:
    """A question that an amendment removed keeps its column."""
    plans = export.plans[: export.analysed + 1]
    return list({one["name"]: None for plan in plans for one in plan["protocol"]["ratings"]})
