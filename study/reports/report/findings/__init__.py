"""The findings in sentences, none of which says more than its figures."""

from collections.abc import Iterator

from study.common.formatting import counted, listed
from study.reports.document import Block, Paragraph, Section
from study.reports.report.evidence import Evidence
from study.reports.report.findings.contrasts import contrast_findings
from study.reports.report.findings.verdicts import transfer_findings


def findings(evidence: Evidence) -> Section:
    blocks: list[Block] = [Paragraph(one, "notice") for one in _cautions(evidence)]
    blocks.append(Paragraph(_sample(evidence)))
    for outcome in evidence.tested_outcomes if evidence.snapshot.participants else ():
        blocks += contrast_findings(evidence, outcome)
    return Section("Findings", [*blocks, *transfer_findings(evidence)])


def _cautions(evidence: Evidence) -> Iterator[str]:
    snapshot, conduct = evidence.snapshot, evidence.snapshot.conduct
    if snapshot.exploratory_because:
        yield f"These results are exploratory: {snapshot.exploratory_because}."
    if conduct is None:
        return
    waiting = sum(row["status"] == "in_progress" for row in snapshot.participants)
    if conduct.status != "closed":
        yield "The study is not closed, so these figures will change."
    elif not (conduct.lock or snapshot.simulated or snapshot.pilot):
        yield "The data are not locked yet, so these figures may change."
    elif waiting and snapshot.pilot:
        yield f"The study is closed, but these figures may change: {waiting} still in progress."
    if conduct.registration.unblinded_at:
        yield "The study was unblinded before the data lock. See Registration and deviations."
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
            else f" They were played by {plan.rehearsal_model.base}"
            f"{' with its warm start' * bool(plan.rehearsal_model.sha256)}, which was never taught "
            "to give ratings."
        )
    return text
