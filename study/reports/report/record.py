"""What was registered and how the study departed from it, its methods, and its limits."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

from study.analysis.bootstrap import REPLICATES
from study.analysis.planned import COMPLETE_CASES, IMPUTED_BUT_NOT_ALL, INTENTION_TO_TREAT
from study.common.formatting import counted, listed
from study.protocol.resolved import ResolvedProtocol, ServedArm
from study.protocol.schema import STORED
from study.reports.analysis_words import small_samples
from study.reports.document import Block, Bullets, Cell, Heading, Paragraph, Section, Table
from study.reports.preregistration import LATER_RULES
from study.reports.report import after_lock
from study.reports.report.evidence import Evidence, day
from study.reports.snapshot import Conduct, Snapshot, finished
from study.stats.hypothesis_tests import TESTS
from study.stats.small_samples import IMPUTATIONS


def registration(evidence: Evidence) -> Section:
    conduct = evidence.snapshot.conduct
    blocks: list[Block] = [Paragraph(_registered(evidence))]
    if conduct and (deviations := list(_deviations(evidence, conduct))):
        blocks.append(Bullets(deviations))
    elif conduct and conduct.registration.sha256:
        blocks.append(Paragraph("The software recorded no amendment and no other deviation."))
    if hypotheses := evidence.design.hypotheses:
        blocks += [Heading("Hypotheses"), Bullets(hypotheses)]
    if plan := evidence.plan:
        header = ["Arm", "Model", "Training", "Decoding"]
        blocks.append(Table("The arms", header, [_arm(one) for one in plan.arms], wordy=True))
    return Section("Registration and deviations", blocks)


def methods(evidence: Evidence) -> Section:
    sentences = [*_design(evidence), *_analysis(evidence), *_panel(evidence)]
    sentences.append(f"The analysis used sim2human {version('sim2human')}.")
    hint = "To paste and adapt. Add your ethics approval, and how people were screened."
    return Section(
        "Methods", [Paragraph(hint, "hint"), Paragraph(" ".join(sentences), "quotation")]
    )


def limits(evidence: Evidence) -> Section:
    plan = evidence.plan
    population = (
        "The participants are those in the table, and may not resemble other people. Nothing here "
        "shows that the table is complete, or that its arms were randomised."
    )
    if evidence.snapshot.simulated:
        population = "No person took part. None of this is evidence about people."
    elif plan:
        source = "on Prolific" if plan.protocol.sample.recruitment == "prolific" else "by link"
        population = f"The participants volunteered {source}, and may not resemble other people."
    checkpoints = "Each arm is one checkpoint or model, so a contrast speaks of these"
    if plan and any(len(arm.checkpoints) > 1 for arm in plan.arms):
        checkpoints = "A contrast speaks of the few checkpoints in its arms"
    elif not plan:
        checkpoints = "A contrast speaks of the agents in its arms"
    return Section(
        "Limits",
        [
            Bullets(
                [
                    population,
                    "The results hold for the study's own language, and for text chat between two "
                    "parties.",
                    f"{checkpoints}, and does not establish the methods that trained them.",
                    "The panel's models may share biases, so their agreement is not independent "
                    "evidence.",
                    "Conditions trained for equal steps have not had equal compute."
                    + " The receipt gives both." * bool(plan),
                ]
            )
        ],
    )


def _registered(evidence: Evidence) -> str:
    snapshot = evidence.snapshot
    if snapshot.source:
        return (
            f"The study was not preregistered here. Its data were read from {snapshot.source.name} "
            f"(SHA-256 {snapshot.source.sha256}), and its analysis plan was given with them."
        )
    assert snapshot.conduct
    record = snapshot.conduct.registration
    if not (record.sha256 and record.registered_at):
        what = "rehearsal" if snapshot.simulated else "pilot" if snapshot.pilot else "draft"
        return f"A {what} is not registered."
    text = f"The protocol was locked on {day(record.registered_at)} (SHA-256 {record.sha256})."
    if record.registry_link:
        text += f" The researchers give its registry entry as {record.registry_link}."
    else:
        text += " It was locked locally, with no entry in a public registry."
    lock = snapshot.conduct.lock
    return f"{text} The data were locked on {day(lock.at)}." if lock else text


def _arm(arm: ServedArm) -> list[Cell | str]:
    first, decoding = arm.checkpoints[0], arm.decoding
    requested = arm.endpoint.model if arm.endpoint else ""
    model = first.weights.base if first.weights else first.reported_model or requested
    steps = "; ".join(f"step {one.step}" for one in arm.checkpoints)
    return [
        arm.name,
        Cell(model, "with a prompt of its own" * bool(arm.prompt)),
        Cell(arm.condition, steps) if arm.condition else "not known",
        Cell(
            f"temperature {decoding.temperature:g}",
            f"top-p {decoding.top_p:g}, up to {decoding.max_tokens} tokens",
        ),
    ]


def _deviations(evidence: Evidence, conduct: Conduct) -> Iterator[str]:
    record, snapshot = conduct.registration, evidence.snapshot
    if record.predates_rules:
        yield LATER_RULES
    for one in record.amendments:
        yield (
            f"Amendment {one.number}, on {day(one.at)}, with {one.enrolled:,} "
            f"enrolled{', after unblinding' * one.after_unblinding}: “{one.reason}” "
            + " ".join(one.changes)
        )
    if record.unblinded_at:
        yield f"Unblinded early, first on {day(record.unblinded_at[0])}" + (
            f": “{conduct.unblinded_because}”" if conduct.unblinded_because else "."
        )
    yield from _partial_unblindings(conduct)
    for at in conduct.restored_at:
        yield (
            f"It was restored from a backup on {day(at)}. If anyone took part after that backup "
            "was taken, they are missing, and their slots were given out again."
        )
    if record.sha256 and conduct.status == "closed":
        yield from _against_target(snapshot, conduct.plan.protocol.sample.target)
    if conduct.lock:
        yield from filter(None, [conduct.lock.deviation, *after_lock.removals(conduct.lock)])
    if snapshot.after_lock:
        yield " ".join([*after_lock.additions(snapshot.after_lock), f"See {after_lock.TITLE}."])
    if withdrawn := conduct.withdrawn_by_an_unmasked_researcher:
        yield f"A researcher who could see the results withdrew the data of {withdrawn:,}."
    if late := sum(one.post_hoc for one in conduct.episodes):
        yield f"Post hoc: {late:,} of the panel's episodes were played or chosen after unblinding."
    if evidence.unplayed:
        yield f"The panel lacks {counted(evidence.unplayed, 'planned episode')}."
    yield from _models_that_changed(conduct)


def _partial_unblindings(conduct: Conduct) -> Iterator[str]:
    looks = conduct.unblinded_in_part
    times = Counter(one.what for one in looks)
    seen = {
        "chat": f"read the chat of {counted(times['chat'], 'participant')}",
        "failures": "saw which arms were failing",
        "ratings": "downloaded the raters' scores",
    }
    if looks:
        yield (
            f"While it was masked, researchers {listed([seen[what] for what in times])}, first on "
            f"{day(looks[0].at)}. That can show a person's arm or outcome."
        )


def _against_target(snapshot: Snapshot, target: int) -> Iterator[str]:
    done = finished(snapshot.participants)
    withdrew = sum(row["status"] == "withdrawn" for row in done)
    if len(done) != target or withdrew:
        way = "short of" if len(done) < target else "more than" if len(done) > target else "meeting"
        text = f"{len(done):,} finished, {way} the registered {target:,}."
        yield f"{text} Of those, {withdrew:,} later withdrew." if withdrew else text


def _models_that_changed(conduct: Conduct) -> Iterator[str]:
    """A hosted alias can move to another model in mid-study."""
    plans = [
        ResolvedProtocol.model_validate_json(text, context=STORED) for text in conduct.versions
    ]
    registered = {
        (arm.name, checkpoint.reported_model)
        for plan in plans
        for arm in plan.arms
        for checkpoint in arm.checkpoints
        if checkpoint.reported_model
    }
    answered = Counter(
        (row["arm"], event["model"])
        for row in conduct.transcripts
        for event in row["events"]
        if registered and event.get("model")
    )
    strangers = {key: count for key, count in answered.items() if key not in registered}
    for (arm, model), count in strangers.items():
        yield f"In {arm}, the server named another model, {model}, for {count:,} of its replies."


def _design(evidence: Evidence) -> Iterator[str]:
    snapshot, plan, arms = evidence.snapshot, evidence.plan, evidence.design.arms
    total, named = len(snapshot.participants), f"{len(arms)} arms ({listed(arms)})"
    if plan is None:
        noun = "simulated participant" if snapshot.simulated else "participant"
        yield f"We reanalysed the data of {counted(total, noun)} in {named}."
        yield "This analysis was not preregistered with sim2human."
        return
    protocol = plan.protocol
    source = "on Prolific" if protocol.sample.recruitment == "prolific" else "by link"
    who = f"{counted(total, 'participant')}, recruited {source},"
    if snapshot.simulated:
        who = counted(total, "simulated participant")
    strata = protocol.randomisation.strata
    we = (
        "In a rehearsal, we" if snapshot.simulated else "In a pilot, we" if snapshot.pilot else "We"
    )
    yield (
        f"{we} randomised {who} to {named}, in permuted blocks of {protocol.block_size}"
        f"{f' stratified by {listed(strata)}' if strata else ''}."
    )
    pool = f", on one of {len(plan.pool)} scenarios" * (len(plan.pool) > 1)
    yield f"Each had one text chat in the {protocol.task} task{pool}, and was not told their arm."
    assert snapshot.conduct
    record = snapshot.conduct.registration
    if record.sha256:
        changed = f", and had {counted(len(record.amendments), 'amendment')}"
        yield f"The protocol was locked before the study opened{changed * bool(record.amendments)}."
        # A link can be recorded at any time, so nothing is said of when it was made.
        link = record.registry_link
        yield f"Its registry entry is {link}." if link else "It was not put in a public registry."
    if record.unblinded_at:
        yield "The researchers were unblinded before its data were locked."
    elif snapshot.conduct.lock and not snapshot.conduct.lock.deviation:
        yield "The data were locked before the researchers saw outcomes by arm."
    if snapshot.exploratory_because:
        yield f"The results are exploratory, since {snapshot.exploratory_because}."


def _analysis(evidence: Evidence) -> Iterator[str]:
    design, tested = evidence.design, evidence.results.primary
    if primary := [one.label for one in design.outcomes if one.primary]:
        were = "outcome was" if len(primary) == 1 else "outcomes were"
        yield f"The primary {were} {listed(primary)}."
    by_test = {
        TESTS[test].methods_label: [
            outcome.label
            for outcome in evidence.tested_outcomes
            if any(one.test == test and one.outcome == outcome.name for one in design.comparisons)
        ]
        for test in dict.fromkeys(one.test for one in design.comparisons)
    }
    controls = list(dict.fromkeys(one.control for one in design.comparisons))
    yield (
        f"We compared arms with {listed(controls)} by "
        + ", and by ".join(f"{test} for {listed(labels)}" for test, labels in by_test.items())
        + f", two-sided at α = {design.analysis.alpha:g}, with Holm's correction within "
        + (
            "one family."
            if len(design.family_sizes) == 1
            else f"each of {len(design.family_sizes)} families."
        )
    )
    if any(one.contrast.p_randomisation is not None for one in tested):
        yield small_samples({one.test for one in design.comparisons})
    samples = {one.sample for one in tested}
    if samples == {INTENTION_TO_TREAT}:
        yield "No contrast lacked an outcome" + (
            ", so all are by intention to treat." if evidence.plan else "."
        )
    if samples - {INTENTION_TO_TREAT, COMPLETE_CASES}:
        yield (
            f"Missing outcomes were imputed {IMPUTATIONS} times by Bayesian linear regression on "
            "arm and, where the data allowed, scenario and covariates, and pooled by Rubin's rules."
        )
    if IMPUTED_BUT_NOT_ALL in samples:
        yield "Those who withdrew were left out (modified intention to treat)."
    if COMPLETE_CASES in samples:
        labels = dict.fromkeys(
            design.outcome(one.comparison.outcome).label
            for one in tested
            if one.sample == COMPLETE_CASES
        )
        yield f"For {listed(list(labels))}, we analysed complete cases."


def _panel(evidence: Evidence) -> Iterator[str]:
    unseen = [one.name for one in evidence.design.simulators if one.use == "held-out"]
    transfers = list(evidence.results.transfers.values())
    if any(row.verdict for one in transfers for row in one.contrasts):
        units = "scenarios" if transfers[0].scenarios else "participants and personas"
        yield (
            f"The same arms were scored{', post hoc,' * bool(evidence.late)} against "
            f"{counted(len(unseen), 'held-out user simulator')} ({listed(unseen)}). We judged "
            f"transfer from Bonferroni-adjusted intervals, by a bootstrap over {units} with "
            f"{REPLICATES:,} replicates."
        )
