"""Who took part, and what became of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from study.analysis.flow import ArmFlow, flow
from study.common.formatting import MISSING, number
from study.reports.document import Cell, Picture, Section, Table
from study.reports.report.delays import delay_tables
from study.reports.report.endings import ending_tables
from study.reports.report.evidence import Evidence, share
from study.reports.report.flow_diagram import Box, flow_figure
from study.reports.report.outcomes import arm_groups
from study.stats.summaries import summarise

MOST_CATEGORIES = 12
_STATUSES = {
    "completed": "Completed",
    "stopped_early": "Stopped the chat early",
    "policy_failure": "The agent failed",
    "technical_failure": "Technical failure",
    "dropout": "Dropped out",
    "withdrawn": "Withdrew",
    "in_progress": "Still in progress",
    "no_consent": "Did not consent",
    "failed_comprehension": "Failed comprehension",
    "full": "The study was full",
    "kept_waiting": "Kept waiting too long",
}
_SIGNALS = {"user_messages": "Messages sent", "minutes": "Minutes taken"}

Rows = Iterator[list[Cell | str]]


def participants(evidence: Evidence) -> Section:
    flows = flow(evidence.design.arms, evidence.snapshot.participants)
    tables = [
        Table(caption, ["Participants", *arms], rows, note)
        for caption, make, note in (
            ("Attrition and exclusions by arm", _attrition, "Percentages are of those assigned."),
            ("The sample", _sample, "Means with SDs, or counts, of all who gave an answer."),
        )
        for arms in arm_groups(evidence)
        if (rows := list(make(evidence, {arm: flows[arm] for arm in arms})))
    ]
    tables += [*ending_tables(evidence), *delay_tables(evidence)]
    return Section("Participants", [_diagram(evidence, flows), *tables])


def _diagram(evidence: Evidence, flows: Mapping[str, ArmFlow]) -> Picture:
    conduct, assigned = evidence.snapshot.conduct, len(evidence.snapshot.participants)
    if conduct:
        before = Counter(conduct.unassigned)
        trunk = [Box("Opened the study", assigned + before.total()), Box("Randomised", assigned)]
        aside = Box("Not randomised", before.total(), _lines(before))
    else:
        trunk, aside = [Box("In the table", assigned)], None
    branches = []
    for arm, one in flows.items():
        analysed = [
            (f"Has {outcome.label}", evidence.results.arms[outcome.name][arm].n)
            for outcome in evidence.design.outcomes
            if outcome.primary
        ]
        analysed += [(f"Left out: {why}", count) for why, count in one.left_out.most_common()]
        boxes = [
            Box(arm, one.assigned, _lines(one.statuses)),
            Box("Analysed", one.included, analysed),
        ]
        if evidence.design.exclusions:
            broken = [
                (f"Left out: {rule}", count) for rule, count in one.broken_rules.most_common()
            ]
            boxes.append(Box("Per protocol", one.per_protocol, broken))
        branches.append(boxes)
    return Picture(
        "flow",
        flow_figure(trunk, aside, branches, evidence.mark),
        "The flow of participants, after CONSORT."
        + " Someone who broke two rules is counted under both."
        * (len(evidence.design.exclusions) > 1),
    )


def _lines(statuses: Counter[str]) -> list[tuple[str, int]]:
    return [(_STATUSES.get(status, status), count) for status, count in statuses.most_common()]


def _attrition(evidence: Evidence, flows: Mapping[str, ArmFlow]) -> Rows:
    def row(label: str, count: Callable[[ArmFlow], int]) -> list[Cell | str]:
        return [label, *(share(count(one), one.assigned) for one in flows.values())]

    def rows(prefix: str, counts: Callable[[ArmFlow], Counter[str]]) -> Rows:
        for key, _ in sum(map(counts, flows.values()), Counter[str]()).most_common():
            shares = (share(counts(one)[key], one.assigned) for one in flows.values())
            yield [prefix + _STATUSES.get(key, key), *shares]

    yield ["Assigned", *(f"{one.assigned:,}" for one in flows.values())]
    yield from rows("", lambda one: one.statuses)
    yield row("In the analysis", lambda one: one.included)
    for outcome in evidence.tested_outcomes:
        data = evidence.results.data[outcome.name]
        shares = (share(data.missing(arm), data.assigned(arm)) for arm in flows)
        yield [f"Missing {outcome.label}", *shares]
    if evidence.design.exclusions:
        yield from rows("Broke the rule: ", lambda one: one.broken_rules)
        yield row("Per protocol", lambda one: one.per_protocol)


def _sample(evidence: Evidence, flows: Mapping[str, ArmFlow]) -> Rows:
    def answers(column: str) -> list[list[object]]:
        rows = [row for row in evidence.snapshot.participants if row.get(column) is not None]
        return [[row[column] for row in rows if row["arm"] == arm] for arm in flows]

    for trait in evidence.design.traits:
        by_arm = answers(trait.name)
        if trait.numeric:
            yield [trait.label, *map(_mean, by_arm)]
            continue
        for option, _ in Counter(one for own in by_arm for one in own).most_common(MOST_CATEGORIES):
            yield [
                f"{trait.label}: {option}",
                *(share(own.count(option), len(own)) for own in by_arm),
            ]
    for column, label in _SIGNALS.items():
        if evidence.snapshot.conduct and any(by_arm := answers(column)):
            yield [label, *map(_mean, by_arm)]


def _mean(values: Sequence[object]) -> str:
    summary = summarise([float(str(one)) for one in values])
    return f"{number(summary.mean, 1)} ({number(summary.sd, 1)})" if values else MISSING
