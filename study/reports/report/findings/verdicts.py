"""What can be said of transfer."""

from collections.abc import Iterator

from study.analysis.transfer import ContrastTransfer, Transfer, Verdict
from study.common.formatting import counted
from study.protocol.analysis_spec import Variable
from study.reports.document import Block, Bullets, Heading, Paragraph
from study.reports.report.evidence import Evidence, level


def transfer_findings(evidence: Evidence) -> Iterator[Block]:
    yield Heading("Did it transfer?")
    transfers = [one for one in evidence.results.transfers.values() if one.contrasts]
    if not transfers:
        yield Paragraph(f"There is no verdict. {why_no_transfer(evidence)}")
    if transfers and evidence.snapshot.post_hoc:
        yield Paragraph(
            "The panel is post hoc: it was played or chosen after the outcomes could be seen, so "
            "its scores are not predictions.",
            "notice",
        )
    if transfers and evidence.unplayed:
        lacking = counted(evidence.unplayed, "episode")
        yield Paragraph(f"The panel is unfinished: it lacks {lacking}.", "notice")
    for one in transfers:
        yield Paragraph(
            f"{one.outcome.label}. {_gaps(evidence, one)} {_closest(evidence, one)}".strip()
        )
        yield Bullets([_verdict(evidence, one.outcome, row) for row in one.contrasts])
    if transfers:
        yield Paragraph(
            "A verdict is about means. Its intervals are widened for the size of the family, so "
            "it asks for more evidence than the test above.",
            "hint",
        )


def why_no_transfer(evidence: Evidence) -> str:
    if not evidence.design.simulators:
        return "The study has no panel of simulators."
    if not any(one.objective for one in evidence.tested_outcomes):
        return "The panel scores only what the task measures, and no contrast is about that."
    if evidence.snapshot.panel:
        return "None of the panel's episodes has a score on an outcome that is tested."
    return "The panel has not played this study's arms."


def _verdict(evidence: Evidence, outcome: Variable, row: ContrastTransfer) -> str:
    arm, control, who = row.comparison.arm, row.comparison.control, evidence.who
    lead, panel, people = (
        f"{arm} against {control}{evidence.by_test(row.comparison)}",
        row.panel,
        row.people,
    )
    if panel is None:
        return f"{lead}: no verdict, as the held-out simulators have not scored both."
    if people is None or people.ci_low is None or panel.ci_low is None or panel.ci_high is None:
        lacking = "the panel" if people and people.ci_low is not None else who
        return f"{lead}: inconclusive. There is no interval for {lacking}."
    ahead, behind = (arm, control) if panel.estimate >= 0 else (control, arm)
    if row.verdict == Verdict.TRANSFERRED:
        text = f"{ahead} scored higher on the held-out panel, and with {who} too."
    elif row.verdict == Verdict.REVERSED:
        text = f"{ahead} scored higher on the held-out panel, and {behind} with {who}."
    elif row.verdict == Verdict.DID_NOT_TRANSFER:
        text = (
            f"{ahead} scored higher on the held-out panel. With {who}, any such gain is less than "
            f"{outcome.smallest_effect:g}."
        )
    elif row.verdict == Verdict.PEOPLE_ONLY:
        text = (
            f"The arms differed with {who}. On the held-out panel, any difference is less than "
            f"{outcome.smallest_effect:g}."
        )
    elif panel.ci_low > 0 or panel.ci_high < 0:
        text = (
            f"{ahead} scored higher on the held-out panel. With {who}, the interval is too wide "
            "for a verdict."
        )
    else:
        text = "The held-out panel showed no clear difference to confirm."
    units = evidence.units(outcome.name)
    figures = f"panel {units.inline(panel)}, {who} {units.inline(people)}"
    return f"{lead}: {row.verdict}. {text} With {level(row.confidence)} intervals: {figures}."


def _gaps(evidence: Evidence, transfer: Transfer) -> str:
    gaps = [one.gap for one in transfer.arms if one.gap]
    if not gaps:
        return ""
    units = evidence.units(transfer.outcome.name)
    least, most = (units(end(one.estimate for one in gaps)) for end in (min, max))
    span = f"was {least}" if least == most else f"ranged from {least} to {most} over the arms"
    clear = sum((one.ci_low or 0) > 0 or (one.ci_high or 0) < 0 for one in gaps)
    return (
        f"The gap, {evidence.who} minus the held-out panel, {span}. Its uncorrected 95% "
        f"interval excludes zero in {clear} of {counted(len(gaps), 'arm')}."
    )


def _closest(evidence: Evidence, transfer: Transfer) -> str:
    if len(transfer.ranks) < 2:
        return ""
    first, *others = transfer.ranks
    if others[0].rank == 1:
        return "No one simulator came closest."
    name = first.simulator.name
    text = f"Of the simulators, {name} came closest to the contrasts with {evidence.who}"
    return f"{text}." if first.worst == 1 else f"{text}, but that could be chance."
