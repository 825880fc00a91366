"""Who looked early, what changed afterwards, and whether the results are labelled for it."""

from collections.abc import Iterator
from itertools import pairwise

from study.common.formatting import listed
from study.export.verify.checks import require_none
from study.export.verify.reader import Export
from study.export.verify.records import participant_rows
from study.export.verify.registration import versions
from study.protocol.changes import plan_changes
from study.reports.snapshot import finished


def blinding(export: Export) -> str:
    facts = export.manifest
    said = " ".join(_history(export))
    if not facts.exploratory:
        require_none(_grounds(export), f"The results should be marked as exploratory. {said}")
    return said


def _history(export: Export) -> Iterator[str]:
    if not export.ran_here:
        yield "It ran elsewhere, so who saw what is not known."
    elif looks := export.manifest.unblinded_early:
        times = listed([one.isoformat(timespec="seconds") for one in looks])
        yield f"It was unblinded early, at {times}."
    else:
        yield "No early unblinding is on record."
    if lock := export.manifest.lock:
        yield f"Its data were locked at {lock.at.isoformat(timespec='seconds')}."
    for number, affects in _late_amendments(export).items():
        what = "changed" if affects else "did not change"
        yield f"Amendment {number} came after unblinding, and {what} the design or the analysis."
        if affects and number > export.analysed:
            yield "That was after the lock, so the primary analysis leaves it out."


def _late_amendments(export: Export) -> dict[int, bool]:
    """Say of each, by its number, whether it affects the analysis."""
    facts = export.manifest
    late: dict[int, bool] = {}
    steps = pairwise(versions(export)) if export.ran_here else ()
    for number, (one, plans) in enumerate(zip(facts.amendments, steps, strict=True), 1):
        if late or one.after_unblinding or any(look < one.at for look in facts.unblinded_early):
            late[number] = any(change.affects_analysis for change in plan_changes(*plans))
    return late


def _grounds(export: Export) -> Iterator[str]:
    facts = export.manifest
    if facts.exploratory_because:
        yield f"the manifest says that {facts.exploratory_because}"
    if facts.pilot:
        yield "it is a pilot"
    if not export.ran_here:
        yield "it was not preregistered here"
        return
    if any(
        affects and number <= export.analysed
        for number, affects in _late_amendments(export).items()
    ):
        yield "the design or the analysis was amended after unblinding"
    # Only a closed study gives its seed.
    if facts.unblinded_early and (facts.status == "closed" or facts.seed):
        target = versions(export)[export.analysed].protocol.sample.target
        if (done := len(finished(participant_rows(export)))) < target:
            yield f"it was unblinded, and then closed with {done:,} of its {target:,} finished"
