"""Who took part in the study, and what they did."""

from collections import Counter
from collections.abc import Mapping

from study.analysis.planned import ContrastResult
from study.analysis.sample import ArmFlow, flow
from study.protocol.analysis_spec import Variable
from study.protocol.resolved import sha256
from study.reports.receipt.results import Estimate
from study.reports.snapshot import Conduct, Snapshot, finished
from study.reports.templating import render_text
from study.runs.record import Unknown
from study.stats.summaries import Summary

MASKED = Unknown("masked until the data are locked")


class Humans:
    def __init__(self, snapshot: Snapshot, conduct: Conduct, *, masked: bool) -> None:
        registration = conduct.registration
        self.study = conduct.name
        self.status = conduct.status
        self.simulated = snapshot.simulated
        self.pilot = snapshot.pilot
        self.exploratory = snapshot.exploratory_because is not None
        self.masked = masked
        self.notice = render_text("receipt/messages.html", "notice", snapshot) or None
        self.exploratory_because = snapshot.exploratory_because
        self.protocol_sha256 = sha256(conduct.versions[0])
        self.registered_at = registration.registered_at
        self.registry_link = registration.registry_link
        self.amendment_sha256 = [one.sha256 for one in registration.amendments]
        self.locked_at = conduct.lock.at if conduct.lock else None
        self.unblinded_early = registration.unblinded_at
        self.sample = Sample(snapshot, conduct, masked=masked)
        self.exclusions = MASKED if masked else Exclusions(snapshot)
        self.outcomes: list[Outcome] | Unknown = MASKED
        self.contrasts: list[Contrast] | Unknown = MASKED
        if not masked:
            found = snapshot.analyse()
            self.outcomes = [Outcome(one, found.arms[one.name]) for one in snapshot.design.outcomes]
            self.contrasts = [Contrast(one) for one in found.primary]


class Sample:
    def __init__(self, snapshot: Snapshot, conduct: Conduct, *, masked: bool) -> None:
        flows = flow(snapshot.design.arms, snapshot.participants)
        self.target = conduct.plan.protocol.sample.target
        self.assigned = len(snapshot.participants)
        self.finished = len(finished(snapshot.participants))
        self.not_assigned = sum(conduct.unassigned.values())
        self.arms = MASKED if masked else [ArmSample(arm, one) for arm, one in flows.items()]


class ArmSample:
    def __init__(self, arm: str, counts: ArmFlow) -> None:
        self.arm = arm
        self.assigned = counts.assigned
        self.statuses = counts.statuses
        self.included = counts.included
        self.per_protocol = counts.per_protocol


class Exclusions:
    def __init__(self, snapshot: Snapshot) -> None:
        def tally(column: str) -> Counter[str]:
            return Counter(row[column] for row in snapshot.participants if row.get(column))

        self.from_every_analysis = tally("exclusion_reason")
        self.per_protocol_rules = snapshot.design.exclusions
        self.rules_broken = tally("broken_rules")


class Outcome:
    def __init__(self, outcome: Variable, by_arm: Mapping[str, Summary]) -> None:
        self.outcome = outcome.name
        self.label = outcome.label
        self.primary = outcome.primary
        self.arms = [ArmEstimate(arm, one) for arm, one in by_arm.items()]


class ArmEstimate(Estimate):
    def __init__(self, arm: str, summary: Summary) -> None:
        self.arm = arm
        super().__init__(summary)


class Contrast:
    def __init__(self, result: ContrastResult) -> None:
        planned, found = result.comparison, result.contrast
        absent = Unknown(found.note) if found.note else None
        self.outcome = planned.outcome
        self.arm = planned.arm
        self.control = planned.control
        self.test = planned.test
        self.family = planned.family
        self.sample = result.sample
        self.n = found.n
        self.n_control = found.n_control
        self.estimate = absent if found.estimate is None else found.estimate
        self.interval = absent if found.ci_low is None else (found.ci_low, found.ci_high)
        self.p = absent if found.p is None else found.p
        self.p_adjusted = absent if found.p_adjusted is None else found.p_adjusted
        self.p_randomisation = found.p_randomisation
        self.significant = found.significant
