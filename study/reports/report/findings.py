"""The findings in sentences, none of which says more than its figures."""

from collections.abc import Iterator

from study.analysis.missing import Sensitivity
from study.analysis.planned import COMPLETE_CASES, INTENTION_TO_TREAT, Tested
from study.analysis.transfer import ContrastTransfer, Transfer, Verdict
from study.protocol.design import Variable
from study.reports.document import Block, Bullets, Heading, Paragraph, Section
from study.reports.report.evidence import Evidence, p_is
from study.reports.wording import counted, listed


def findings(evidence: Evidence) -> Section:
    blocks: list[Block] = [Paragraph(one, "notice") for one in _cautions(evidence)]
    blocks.append(Paragraph(_sample(evidence)))
    for outcome in evidence.tested_outcomes if evidence.snapshot.participants else ():
        tested = evidence.results.tests_of(outcome.name)
        blocks += [
            Heading(f"{outcome.label}: {'primary' if outcome.primary else 'secondary'} outcome"),
            Paragraph(_overview(evidence, outcome, tested)),
            Bullets([_contrast(evidence, outcome, one) for one in tested]),
        ]
    return Section("Findings", [*blocks, Heading("Did it transfer?"), *_transfer(evidence)])


def _cautions(evidence: Evidence) -> Iterator[str]:
    snapshot, conduct = evidence.snapshot, evidence.snapshot.conduct
    if snapshot.exploratory_because:
        yield f"These results are exploratory: {snapshot.exploratory_because}."
    if conduct is None:
        return
    waiting = sum(row["status"] == "in_progress" for row in snapshot.participants)
    if conduct.status != "closed":
        yield "The study is not closed, so these figures will change."
    elif waiting and not snapshot.simulated:
        yield f"The study is closed, but these figures may change: {waiting} still in progress."
    if conduct.registration.unblinded_at:
        yield "The study was unblinded before it closed. See Registration and deviations."
    if conduct.stopped_before_its_end:
        yield "This rehearsal stopped before its end."


def _sample(evidence: Evidence) -> str:
    snapshot, plan = evidence.snapshot, evidence.plan
    if not (total := len(snapshot.participants)):
        return "Nobody was assigned, so there is nothing to compare."
    noun = "simulated participant" if snapshot.simulated else "participant"
    arms = len(evidence.design.arms)
    if plan is None:
        text = f"The table has {counted(total, noun)} in {arms} arms."
    else:
        verb = "was" if total == 1 else "were"
        text = f"{counted(total, noun)} {verb} randomised to {arms} arms."
    present = {row["arm"] for row in snapshot.participants}
    if empty := [arm for arm in evidence.design.arms if arm not in present]:
        text += f" Nobody is in {listed(empty)}."
    if not (included := sum(row["included"] for row in snapshot.participants)):
        text += " None can be analysed: see Participants for the reasons."
    elif included < total:
        text += f" The analysis leaves out {total - included:,}: see Participants for the reasons."
    if plan and snapshot.conduct and snapshot.simulated:
        text += (
            " Both sides said canned lines and the answers are random, so the arms differ only by "
            "chance."
            if snapshot.conduct.scripted
            else f" They were played by {plan.rehearsal_model.base}, which was never taught to "
            "give ratings."
        )
    return text


def _overview(evidence: Evidence, outcome: Variable, tested: list[Tested]) -> str:
    alpha = evidence.design.analysis.alpha
    found = sum(one.is_significant(alpha) for one in tested)
    text = (
        f"{found} of {counted(len(tested), f'{evidence.kind} contrast')} "
        f"{'was' if 1 in (found, len(tested)) else 'were'} significant at α = {alpha:g} after "
        "Holm's correction."
    )
    if all(one.contrast.note for one in tested):
        text = "No contrast can be estimated."
    measured, samples = (
        evidence.results.models[outcome.name].measured,
        {one.sample for one in tested},
    )
    if missing := int((~measured.observed).sum()):
        text += f" The outcome is missing for {missing:,} of {len(measured.observed):,}."
    if samples == {INTENTION_TO_TREAT}:
        return text if evidence.plan is None else f"{text} The analysis is by intention to treat."
    if samples - {COMPLETE_CASES, INTENTION_TO_TREAT}:
        exceptions = ", except where complete cases are named" * (COMPLETE_CASES in samples)
        return f"{text} Missing values are imputed{exceptions}."
    return f"{text} The analysis is of complete cases, which is not intention to treat."


def _contrast(evidence: Evidence, outcome: Variable, tested: Tested) -> str:
    found, units = tested.contrast, evidence.units(outcome.name)
    arms = f"{found.arm} against {found.control}"
    if len(evidence.results.tests_of(outcome.name)) > len(_pairs(evidence, outcome)):
        arms += f" ({tested.comparison.test})"
    if found.note:
        return f"{arms} is {found.note}."
    significant = tested.is_significant(evidence.design.analysis.alpha)
    p = f"adjusted {p_is(found.p_adjusted)}"
    if found.estimate is None:
        way = "higher" if (found.statistic or 0) > found.n * found.n_control / 2 else "lower"
        claim = f"values tended to be {way} with {found.arm}"
        return f"{arms}: {claim if significant else 'no difference was established'} ({p})."
    figures = f"95% interval {units.span(found)}, {p}"
    if significant:
        way = "higher" if found.estimate > 0 else "lower"
        claim = (
            f"{way} by {units(abs(found.estimate))} (difference {units(found.estimate)}, {figures})"
        )
    else:
        claim = f"no difference was established (difference {units(found.estimate)}, {figures})"
    fragility = _fragility(evidence.results.sensitivities.get(tested.comparison), significant)
    parts = [f"{arms}: {claim}.", _size(outcome, tested, significant), fragility]
    return " ".join(filter(None, parts))


def _pairs(evidence: Evidence, outcome: Variable) -> set[tuple[str, str]]:
    tested = evidence.results.tests_of(outcome.name)
    return {(one.contrast.arm, one.contrast.control) for one in tested}


def _size(outcome: Variable, tested: Tested, significant: bool) -> str:
    low, high, least = tested.contrast.ci_low, tested.contrast.ci_high, outcome.smallest_effect
    if least is None or low is None or high is None:
        return "" if significant else "That is not evidence that they are equal."
    wanted = f"the smallest effect of interest, {least:g}"
    if -least < low and high < least:
        return f"The interval lies within {wanted}."
    if not significant:
        return f"A difference as large as {wanted}, is not ruled out."
    if low > least or high < -least:
        return f"The interval lies beyond {wanted}."
    return f"It may be smaller than {wanted}."


def _fragility(checked: Sensitivity | None, significant: bool) -> str:
    if checked is None or checked.tipping_point is None:
        return ""
    verb = "overturn this" if significant else "change this"
    missing = counted(checked.missing + checked.missing_control, "missing outcome")
    return f"The {missing} could {verb}: see Robustness."


def _transfer(evidence: Evidence) -> Iterator[Block]:
    transfers = [one for one in evidence.results.transfers.values() if one.contrasts]
    if not transfers:
        yield Paragraph(f"There is no verdict. {why_no_transfer(evidence)}")
    if transfers and evidence.post_hoc_episodes:
        yield Paragraph(
            "The panel is post hoc: it played after the outcomes could be seen, so its scores "
            "are not predictions.",
            "notice",
        )
    for one in transfers:
        yield Paragraph(
            f"{one.outcome.label}. {_gaps(evidence, one)} {_closest(evidence, one)}".strip()
        )
        yield Bullets([_verdict(evidence, one.outcome, row) for row in one.contrasts])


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
    lead, panel, people = f"{arm} against {control}", row.panel, row.people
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
            f"{ahead} scored higher on the held-out panel. The data from {who} neither confirm "
            "that nor rule it out."
        )
    else:
        text = "The held-out panel showed no clear difference to confirm."
    units = evidence.units(outcome.name)
    return (
        f"{lead}: {row.verdict}. {text} Panel {units.inline(panel)}; {who} {units.inline(people)}."
    )


def _gaps(evidence: Evidence, transfer: Transfer) -> str:
    gaps = [one.gap for one in transfer.arms if one.gap and one.gap.ci_low is not None]
    if not gaps:
        return ""
    above = sum((one.ci_low or 0) > 0 for one in gaps)
    below = sum((one.ci_high or 0) < 0 for one in gaps)
    who, arms = evidence.who, counted(len(gaps), "arm")
    if not above + below:
        return f"In none of {arms} did the level with {who} differ clearly from the panel's."
    ways = [f"{way} it in {count}" for way, count in (("above", above), ("below", below)) if count]
    return (
        f"The held-out panel missed the level: by uncorrected 95% intervals, {who} scored "
        f"{' and '.join(ways)} of {arms}."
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
