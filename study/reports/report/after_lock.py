"""What happened after the data were locked, kept apart from the primary analysis."""

from collections import Counter
from collections.abc import Iterator

from study.common.formatting import counted
from study.reports.document import Block, Bullets, Paragraph, Section
from study.reports.report.contrasts import contrast_table
from study.reports.report.evidence import Evidence, day
from study.reports.snapshot import Lock, Snapshot

TITLE = "After the lock"
_REMOVALS = {"withdrawn": "withdrew", "unrecognised": "turned out to be unknown to Prolific"}


def after_lock(later: Snapshot) -> Section:
    evidence = Evidence(later, later.analyse())
    blocks: list[Block] = [
        Paragraph(
            "The rest of this report leaves out all of the following. It came when the results "
            "could be seen, so what it shows is exploratory."
        ),
        Bullets(list(additions(later))),
    ]
    note = "Everyone's latest answers and ratings, under the latest protocol."
    if tested := evidence.results.primary:
        blocks.append(
            contrast_table(evidence, "Exploratory contrasts after the lock", tested, note)
        )
    return Section(TITLE, blocks)


def additions(later: Snapshot) -> Iterator[str]:
    conduct = later.conduct
    assert conduct
    assert conduct.lock
    if chats := conduct.transcripts:
        yield f"Answers from {counted(len(chats), 'participant')} were added after the lock."
    if ratings := conduct.ratings:
        yield f"{counted(len(ratings), 'rating')} came after the lock."
    for number in conduct.lock.later_amendments:
        yield f"Amendment {number} changed the analysis after the lock."


def removals(lock: Lock) -> Iterator[str]:
    for (date, status), people in Counter(
        (day(one.at), one.status) for one in lock.removals
    ).items():
        yield (
            f"On {date}, after the lock, {counted(people, 'participant')} {_REMOVALS[status]}. "
            "Their data are left out, which changes the locked results."
        )
