"""How the chats ended in each arm, since an ending that one arm meets more often can bias it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from study.dialogue.episode import StopReason
from study.reports.document import Cell, Table
from study.reports.report.evidence import Evidence, share
from study.reports.report.outcomes import arm_groups

_NOTE = "Percentages are of the chats that ended."


def ending_tables(evidence: Evidence) -> Iterator[Table]:
    people = ((row["arm"], row.get("stop_reason")) for row in evidence.snapshot.participants)
    yield from _tables(evidence, "How the chats ended, by arm", people)
    if conduct := evidence.snapshot.conduct:
        panel = ((one.arm, one.episode.stop_reason) for one in conduct.episodes)
        yield from _tables(evidence, "How the panel's simulated chats ended, by arm", panel)


def _tables(
    evidence: Evidence, caption: str, endings: Iterable[tuple[str, str | None]]
) -> Iterator[Table]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for arm, reason in endings:
        if reason:
            counts[arm][reason] += 1
    met = [reason for reason in StopReason if any(own[reason] for own in counts.values())]
    for arms in arm_groups(evidence) if met else ():
        rows: list[list[Cell | str]] = [
            [
                reason.meaning.capitalize(),
                *(share(counts[arm][reason], counts[arm].total()) for arm in arms),
            ]
            for reason in met
        ]
        yield Table(caption, ["Ending", *arms], rows, _NOTE)
