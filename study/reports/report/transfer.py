"""People beside the panel: their outcomes, the verdicts, and how each of them writes."""

from collections import Counter
from collections.abc import Iterator

from study.analysis.behaviour import Chat, behaviour
from study.analysis.transfer import Transfer
from study.common.formatting import MISSING, counted, listed
from study.dialogue.episode import USER, StopReason, spoken
from study.dialogue.privacy import DELETED
from study.reports.document import Block, Cell, Heading, Paragraph, Picture, Section, Table
from study.reports.report.evidence import Evidence, Units, level
from study.reports.report.findings.verdicts import why_no_transfer
from study.reports.report.plots import Plot, Series, interval_figure
from study.reports.snapshot import Conduct

# Below this, a bootstrap over scenarios has so few degrees of freedom that a reader should know.
FEW_SCENARIOS = 10
# More than this would be too many to tell apart in a figure.
MOST_DRAWN = 6


def transfer(evidence: Evidence) -> Section:
    transfers, conduct = evidence.results.transfers, evidence.snapshot.conduct
    blocks: list[Block] = [Paragraph(_panel(evidence) if transfers else why_no_transfer(evidence))]
    for outcome in evidence.outcomes:
        if found := transfers.get(outcome.name):
            blocks += [Heading(outcome.label), *_outcome(evidence, found)]
    if conduct:
        blocks += _behaviour(evidence, conduct)
    return Section(f"{evidence.who.capitalize()} against the panel", blocks)


def _panel(evidence: Evidence) -> str:
    episodes, uses = evidence.snapshot.panel, Counter(one.use for one in evidence.design.simulators)
    text = (
        f"The panel is simulated. It has {counted(uses.total(), 'simulator')}, {uses['held-out']} "
        f"of them declared to be held out from training and from choosing checkpoints, and played "
        f"{counted(len(episodes), 'episode')}."
    )
    if not uses["held-out"]:
        text += " With none held out, there are no gaps or verdicts."
    scored = [one.name for one in evidence.design.outcomes if one.objective]
    if failed := sum(all(row.get(name) is None for name in scored) for row in episodes):
        text += f" It has no score for {failed:,}, which are left out and not counted as zero."
    if evidence.snapshot.post_hoc:
        text += " It is post hoc: it was played or chosen after the outcomes could be seen."
    elif evidence.snapshot.post_hoc is None:
        text += " It is not known whether they were played before the outcomes were seen."
    return text


def _outcome(evidence: Evidence, found: Transfer) -> Iterator[Block]:
    outcome, who, units = (
        found.outcome,
        evidence.who.capitalize(),
        evidence.units(found.outcome.name),
    )
    method = "participants within arms, and the panel's personas jointly across arms"
    if found.scenarios:
        method = f"the {found.scenarios} scenarios jointly for every arm, participant and simulator"
    method = (
        f"An observed mean with {evidence.who} has its interval from Outcomes by arm. The others "
        f"come from resampling {method}. The simulators are fixed."
    )
    if found.scenarios and found.scenarios < FEW_SCENARIOS:
        method += " With so few scenarios they are wide."
    if imputed := [one.arm for one in found.arms if one.imputed]:
        method += f" Missing outcomes are imputed in {listed(imputed)}."
    yield _figure(evidence, found, method)

    floor = evidence.snapshot.do_nothing(outcome.name)
    yield Table(
        f"{outcome.label} by arm: means with 95% intervals",
        ["Arm", who, f"Held-out panel{evidence.late}", Cell("Gap", f"{evidence.who} − panel")],
        [
            [
                one.arm,
                units.cell(one.people, f"n = {one.n}", *["with imputed values"] * one.imputed),
                *map(units.cell, (one.panel, one.gap)),
            ]
            for one in found.arms
        ],
        "A gap's interval is resampled, and allows for skew and for scenarios."
        + ("" if floor is None else f" An agent that does nothing scores {units(floor)}."),
    )
    simulators = evidence.design.simulators
    yield Table(
        f"{outcome.label} on each simulator{evidence.late}: means with 95% bootstrap intervals",
        ["Arm", *(Cell(one.name, f"{one.family}, {one.use}") for one in simulators)],
        [
            [
                row.arm,
                *(
                    units.cell(row.simulators.get(one.name), f"n = {row.episodes[one.name]}")
                    for one in simulators
                ),
            ]
            for row in found.arms
        ],
        "Where a simulator's probabilities over a decision can be read, an episode scores their "
        "mean, which makes its intervals narrow."
        * bool(evidence.plan and evidence.plan.task.amount),
    )
    if found.contrasts:
        yield _verdicts(evidence, found, units)
    if found.ranks:
        yield Table(
            f"Which simulator came closest on {outcome.label}{evidence.late}",
            ["Simulator", "Use", "Error", Cell("Rank", "95% interval")],
            [
                [
                    one.simulator.name,
                    one.simulator.use,
                    units(one.error),
                    Cell(
                        str(one.rank), f"[{one.best}, {one.worst}]" if one.best else "no interval"
                    ),
                ]
                for one in found.ranks
            ],
            f"The error is the mean distance of its contrasts from those with {evidence.who}. A "
            "simulator that has not scored every arm compared is left out.",
        )


def _figure(evidence: Evidence, found: Transfer, method: str) -> Picture:
    simulators = evidence.design.simulators
    series = [Series(evidence.who.capitalize(), [one.people for one in found.arms])]
    if sum(one.use == "held-out" for one in simulators) > 1 or len(simulators) > MOST_DRAWN:
        series.append(
            Series(f"Mean of the held-out panel{evidence.late}", [one.panel for one in found.arms])
        )
    for simulator in simulators if len(simulators) <= MOST_DRAWN else ():
        counts = sorted({one.episodes[simulator.name] for one in found.arms})
        n = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        series.append(
            Series(
                f"{simulator.name} ({simulator.use}{evidence.late}; n = {n} an arm)",
                [one.simulators.get(simulator.name) for one in found.arms],
                simulator=True,
            )
        )
    rows = [(one.arm, f"n = {one.n}") for one in found.arms]
    plot = Plot(found.outcome.label, "Mean, with 95% interval", rows, series)
    return Picture(
        f"panel-{found.outcome.name}",
        interval_figure([plot], evidence.mark),
        f"{found.outcome.label} with {evidence.who} and with the panel. {method}",
    )


def _verdicts(evidence: Evidence, found: Transfer, units: Units) -> Table:
    levels = " or ".join(sorted({level(one.confidence) for one in found.contrasts}))
    least = found.outcome.smallest_effect
    return Table(
        f"Verdicts on {found.outcome.label}",
        [
            "Contrast",
            Cell(f"Held-out panel{evidence.late}", f"{levels} interval"),
            Cell(evidence.who.capitalize(), f"{levels} interval"),
            Cell("Difference", f"{evidence.who} − panel\n95% interval"),
            "Verdict",
        ],
        [
            [
                evidence.pair(one.comparison),
                *map(units.cell, (one.panel, one.people, one.difference)),
                one.verdict or "none",
            ]
            for one in found.contrasts
        ],
        "The verdict rests on the first two intervals, which are widened for the size of the "
        "family. "
        + (
            f"The smallest effect of interest is {least:g}."
            if least
            else "With no smallest effect of interest, “did not transfer” and “people only” can't "
            "be concluded."
        ),
    )


def _behaviour(evidence: Evidence, conduct: Conduct) -> Iterator[Block]:
    chats: dict[str, list[Chat]] = {one.name: [] for one in evidence.design.simulators}
    for played in conduct.episodes:
        if not played.episode.stop_reason.is_missing_data:
            said = spoken(played.episode.events)
            chats[played.simulator].append([one.text for one in said if one.role == USER])
    ended = [
        [one["text"] for one in row["events"] if one["kind"] == "said" and one["role"] == USER]
        for row in conduct.transcripts
        if row["stop_reason"] and not StopReason(row["stop_reason"]).is_missing_data
    ]
    # No simulator can have an empty name.
    chats = {"": [chat for chat in ended if DELETED not in chat], **chats}
    found = {name: one for name, one in behaviour(chats).items() if one.messages.n}
    if not found:
        return
    units, pairs = Units(1), max(one.pairs for one in found.values())
    note = (
        f"Over all arms. Variety is the share of distinct word pairs in a random {pairs:,} of "
        "them. The last column is the chance that two chats open with the same words."
    )
    if evidence.plan and conduct.episodes and not evidence.plan.task.stop_markers:
        note += " In this task a simulator leaves as soon as it may, so its turns are set by rule."
    yield Heading("Behaviour")
    yield Table(
        "How users write: means with 95% t intervals",
        ["User", "Chats", "Messages a chat", "Words a message", "Variety", "Same opening"],
        [
            [
                Cell(name, "simulator") if name else evidence.who.capitalize(),
                f"{one.messages.n:,}",
                units.cell(one.messages),
                units.cell(one.words),
                *(
                    MISSING if part is None else f"{part:.0%}"
                    for part in (one.variety, one.same_opening)
                ),
            ]
            for name, one in found.items()
        ],
        note,
    )
