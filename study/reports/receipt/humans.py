"""Who took part in the study, and what they did."""

from collections import Counter
from collections.abc import Sequence

from study.analysis.flow import ArmFlow, flow
from study.analysis.planned import ContrastResult
from study.protocol.resolved import sha256
from study.reports.receipt.results import estimate
from study.reports.receipt.values import Json, unknown
from study.reports.snapshot import Conduct, Row, Snapshot, finished

MASKED = unknown("masked until the data are locked")
REHEARSAL = "This is a rehearsal with simulated participants. None of it is evidence about people."
PILOT = "This is a pilot, and no part of the main study."


def humans(snapshot: Snapshot, conduct: Conduct, *, masked: bool) -> Json:
    registration, rows = conduct.registration, snapshot.participants
    protocol = conduct.plan.protocol
    head = {
        "study": conduct.name,
        "status": conduct.status,
        **snapshot.labels,
        "masked": masked,
        "notice": _notice(snapshot, conduct),
        "exploratory_because": snapshot.exploratory_because,
        "protocol_sha256": sha256(conduct.versions[0]),
        "registered_at": registration.registered_at,
        "registry_link": registration.registry_link,
        "amendment_sha256": [one.sha256 for one in registration.amendments],
        "locked_at": conduct.lock and conduct.lock.at,
        "unblinded_early": list(registration.unblinded_at),
    }
    sample = {
        "target": protocol.sample.target,
        "assigned": len(rows),
        "finished": len(finished(rows)),
        "not_assigned": sum(conduct.unassigned.values()),
    }
    if masked:
        hidden = dict.fromkeys(("exclusions", "outcomes", "contrasts"), MASKED)
        return head | {"sample": sample | {"arms": MASKED}} | hidden
    results = snapshot.analyse()
    arms = [_arm(arm, found) for arm, found in flow(snapshot.design.arms, rows).items()]
    return head | {
        "sample": sample | {"arms": arms},
        "exclusions": {
            "from_every_analysis": _counted(rows, "exclusion_reason"),
            "per_protocol_rules": list(snapshot.design.exclusions),
            "rules_broken": _counted(rows, "broken_rules"),
        },
        "outcomes": [
            {
                "outcome": outcome.name,
                "label": outcome.label,
                "primary": outcome.primary,
                "arms": [
                    {"arm": arm, **estimate(one)} for arm, one in results.arms[outcome.name].items()
                ],
            }
            for outcome in snapshot.design.outcomes
        ],
        "contrasts": [_contrast(one) for one in results.primary],
    }


def _notice(snapshot: Snapshot, conduct: Conduct) -> str | None:
    if snapshot.simulated:
        return REHEARSAL + " Both sides said scripted lines, so no policy spoke." * conduct.scripted
    return PILOT if snapshot.pilot else None


def _arm(name: str, found: ArmFlow) -> Json:
    return {
        "arm": name,
        "assigned": found.assigned,
        "statuses": dict(found.statuses),
        "included": found.included,
        "per_protocol": found.per_protocol,
    }


def _counted(rows: Sequence[Row], column: str) -> dict[str, int]:
    return dict(Counter(row[column] for row in rows if row.get(column)))


def _contrast(tested: ContrastResult) -> Json:
    one = tested.contrast
    absent = unknown(one.note) if one.note else None
    figures = {
        "estimate": one.estimate,
        "interval": None if one.ci_low is None else [one.ci_low, one.ci_high],
        "p": one.p,
        "p_adjusted": one.p_adjusted,
    }
    return {
        **tested.comparison.model_dump(),
        "sample": tested.sample,
        "n": one.n,
        "n_control": one.n_control,
        **{name: absent if value is None else value for name, value in figures.items()},
        "p_randomisation": one.p_randomisation,
        "significant": one.significant,
    }
