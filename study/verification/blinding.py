"""Who looked early, what changed afterwards, and whether the results are labelled for it."""

from collections.abc import Iterator
from itertools import pairwise

from study.protocol.changes import plan_changes
from study.protocol.columns import FINISHED
from study.reports.wording import listed
from study.verification.checks import require_none
from study.verification.export import Export
from study.verification.records import WITHDRAWN, participant_rows
from study.verification.registration import versions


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
    for number, affects in _late_amendments(export).items():
        what = "changed" if affects else "did not change"
        yield f"Amendment {number} came after unblinding, and {what} the design or the analysis."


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
    if any(_late_amendments(export).values()):
        yield "the design or the analysis was amended after unblinding"
    # Only a closed study gives its seed.
    if facts.unblinded_early and (facts.status == "closed" or facts.seed):
        target = versions(export)[-1].protocol.sample.target
        # Someone who finished and then withdrew still fills their place.
        finished = sum(
            row["status"] in FINISHED or (row["status"] == WITHDRAWN and bool(row["fills_place"]))
            for row in participant_rows(export)
        )
        if finished < target:
            yield f"it was unblinded, and then closed with {finished:,} of its {target:,} finished"
