"""What a reviewer should know before trusting the scores.

This module finds the weak points. Each kind's words are a macro of `receipt/messages.html`.
"""

from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace

from study.dialogue.model import Decoding
from study.dialogue.sent import as_sent
from study.protocol.resolved import ResolvedProtocol
from study.reports.receipt.runs import ReportedRun
from study.reports.receipt.simulators import Appearance, Stage, at_stage
from study.reports.receipt.training import COMPUTE_RATIO, unequal_compute, unequal_settings
from study.reports.receipt.uses import held_out, overlaps
from study.reports.receipt.values import grouped
from study.reports.snapshot import Conduct, Snapshot
from study.reports.templating import render_text
from study.simulators.fit_record import Fit

Runs = Sequence[ReportedRun]


class Caveat(SimpleNamespace):
    """One warning. Some kinds store details too, such as the `keys` that differ."""

    def __init__(self, kind: str, message: str, runs: Iterable[str], **details: object) -> None:
        self.kind = kind
        self.message = message
        self.runs = list(dict.fromkeys(runs))
        super().__init__(**details)


def find_warnings(
    runs: Runs, appearances: Sequence[Appearance], snapshot: Snapshot | None
) -> list[Caveat]:
    conduct = snapshot.conduct if snapshot else None
    return [
        *(_labels(snapshot) if snapshot else ()),
        *_independence(runs, appearances),
        *(_study(runs, appearances, conduct) if conduct else ()),
        *_fitted_simulators(runs, appearances, conduct),
        *_failed_checks(runs),
        *_collapses(runs),
        *_fairness(runs),
        *_seeds(runs),
        *_completeness(runs),
    ]


def _warning(kind: str, *arguments: object, runs: Iterable[str] = (), **details: object) -> Caveat:
    """The arguments go to the macro that has the kind's name, and the details are stored."""
    return Caveat(kind, render_text("receipt/messages.html", kind, *arguments), runs, **details)


def _about(kind: str, runs: Iterable[ReportedRun]) -> Iterator[Caveat]:
    if names := [run.name for run in runs]:
        yield _warning(kind, names, runs=names)


def _labels(snapshot: Snapshot) -> Iterator[Caveat]:
    if snapshot.simulated:
        yield _warning("simulated_participants")
    if snapshot.exploratory_because:
        yield _warning("exploratory", snapshot.exploratory_because)


def _independence(runs: Runs, appearances: Sequence[Appearance]) -> Iterator[Caveat]:
    tested = [
        one for run in runs for one in overlaps(run, appearances) if one.uses[1] == "held-out"
    ]
    for family, own in grouped((one.family, one) for one in tested).items():
        trained = [one.run for one in own if one.uses[0] == "training"]
        chosen = [one.run for one in own if one.uses[0] == "selection"]
        labels, names = [one.simulators[1] for one in own], [one.run for one in own]
        yield _warning("family_overlap", family, trained, chosen, labels, runs=names, family=family)
    reused = grouped(
        ((one.uses[0], one.simulators[1], one.on_study_panel), one.run)
        for one in tested
        if one.same_model
    )
    for (use, label, on_study_panel), names in reused.items():
        kind = "selected_on_reported" if use == "selection" else "trained_on_reported"
        yield _warning(kind, names, label, on_study_panel, runs=names)
    yield from _about("no_held_out", (run for run in runs if not held_out(appearances, run.name)))


def _study(runs: Runs, appearances: Sequence[Appearance], conduct: Conduct) -> Iterator[Caveat]:
    plan, played = conduct.registration.plan, conduct.episodes
    panel = at_stage(appearances, None, Stage.STUDY_PANEL)
    if panel and not held_out(appearances, None):
        yield _warning("no_held_out")
    for run in runs:
        for arm, step in run.arms:
            if step != run.manifest.selected_step:
                yield _warning("step_picked_by_hand", run, arm, step, runs=[run.name])
    decodings = [as_sent(arm.decoding, arm.endpoint) for arm in plan.arms]
    compared = (*Decoding.model_fields, "reasoning_tokens", "fields")
    if keys := [
        key for key in compared if any(one.get(key) != decodings[0].get(key) for one in decodings)
    ]:
        yield _warning("unequal_decoding", keys, keys=keys)
    if conduct.registration.unblinded_at:
        yield _warning("unblinded_early", conduct.registration.unblinded_at[0])
    if conduct.withdrawn_by_an_unmasked_researcher:
        yield _warning("withdrawn_unmasked", conduct.withdrawn_by_an_unmasked_researcher)
    # The counts are pooled, since one arm's failures would show which masked arm it is.
    planned = plan.panel_episodes * len(plan.arms) * len(panel) if panel else 0
    if (scored := sum(one.episode.outcomes is not None for one in played)) < planned:
        yield _warning("unfinished_panel", scored, planned)
    if post_hoc := sum(one.post_hoc for one in played):
        yield _warning("post_hoc_panel", post_hoc, len(played))
    unrecorded = [arm.name for arm in plan.arms if not conduct.runs.get(arm.name)]
    if arms := [name for name in unrecorded if not plan.declared(name)]:
        yield _warning("training_not_known", arms, arms=arms)
    yield from _declarations(plan, panel)
    yield from _about("run_not_in_study", (run for run in runs if not run.arms))


def _declarations(plan: ResolvedProtocol, panel: Sequence[Appearance]) -> Iterator[Caveat]:
    """The same kinds as for runs, so that a script which looks for a leak finds these too."""
    declared = {arm.name: arm.declared for arm in plan.protocol.arms if arm.declared}
    if declared:
        yield _warning("training_declared", list(declared), arms=list(declared))
    for tester in panel:
        member = tester.member
        assert member
        met = [(arm, one) for arm, own in declared.items() for one in own.relatives_of(member)]
        for (use, is_same), arms in grouped(
            ((one.use, one.is_model_of(member)), arm) for arm, one in met
        ).items():
            kind = "trained_on_reported" if use == "training" else "selected_on_reported"
            message = render_text(
                "receipt/messages.html", "declared_overlap", arms, tester.label, use, is_same
            )
            details = {"arms": arms, "family": tester.family, "declared": True}
            yield Caveat(kind if is_same else "family_overlap", message, (), **details)


def _fitted_simulators(
    runs: Runs, appearances: Sequence[Appearance], conduct: Conduct | None
) -> Iterator[Caveat]:
    fitted = [(one, one.member.fit) for one in appearances if one.member and one.member.fit]
    seed = conduct.registration.plan.seed_sha256 if conduct else ""

    def shares_data(tester: Appearance, fit: Fit) -> bool:
        tested = [run for run in runs if tester.run == run.name or (run.arms and not tester.run)]
        names = {run.name for run in tested}
        met = [other for one, other in fitted if one.run in names and one.use != "held-out"]
        corpora = [run.setting("warm_start", "corpus") for run in tested]
        return any(fit.source.overlaps(other.source) for other in met) or (
            bool(fit.source.credit) and fit.source.name in corpora
        )

    by_kind = {
        "fitted_to_this_study": [one for one, fit in fitted if fit.is_of(seed)],
        "fitted_to_training_data": [
            one for one, fit in fitted if one.use == "held-out" and shares_data(one, fit)
        ],
        "looks_ahead": [one for one, fit in fitted if fit.control == "trajectory"],
        "outcome_from_description": [one for one, fit in fitted if fit.control == "policy"],
        "fitted_to_simulated": [one for one, fit in fitted if fit.source.simulated],
    }
    for kind, found in by_kind.items():
        if found:
            labels = [one.label for one in found]
            yield _warning(kind, labels, runs=[one.run for one in found if one.run])


def _failed_checks(runs: Runs) -> Iterator[Caveat]:
    failed = [(run, one) for run in runs for one in run.manifest.checks if one.verdict == "failed"]
    for (name, use), own in grouped(((one.simulator, one.use), run) for run, one in failed).items():
        trained = [
            run.name
            for run in own
            if run.is_trained and any(one.name == name for one in run.manifest.trained_against)
        ]
        names = [run.name for run in own]
        yield _warning("failed_check", name, use, trained, runs=names, simulator=name)


def _collapses(runs: Runs) -> Iterator[Caveat]:
    for run in runs:
        if not (signs := run.collapses):
            continue
        since = signs[0].step
        reported = {which: one.step for which, one in run.reported.items() if one.step >= since}
        served = {arm: step for arm, step in run.arms if step >= since}
        if steps := sorted({*reported.values(), *served.values()}):
            yield _warning(
                "collapse", run, reported, served, runs=[run.name], step=since, checkpoints=steps
            )


def _fairness(runs: Runs) -> Iterator[Caveat]:
    if settings := unequal_settings(runs):
        names = [run for by_run in settings.values() for run in by_run]
        yield _warning("unequal_settings", list(settings), runs=names, keys=list(settings))
    if compute := unequal_compute(runs):
        names, limit = [run for by_run in compute.values() for run in by_run], COMPUTE_RATIO
        yield _warning(
            "unequal_compute", compute, limit, runs=names, keys=list(compute), threshold=limit
        )
    apart = (run for run in runs if not run.panel.matches(runs[0].panel))
    yield from _about("different_panels", apart)


def _seeds(runs: Runs) -> Iterator[Caveat]:
    groups = grouped(((run.condition, bool(run.arms)), run) for run in runs if run.is_trained)
    alone: list[ReportedRun] = []
    for (condition, is_served), group in groups.items():
        seeds = [run.setting("seed") for run in group if run.is_finished]
        # A seed that no participant met does not help a study.
        is_spare = not is_served and (condition, True) in groups
        if not is_spare and len({seed for seed in seeds if isinstance(seed, int)}) < 2:
            alone += group
    if alone:
        conditions = [run.condition for run in alone]
        yield _warning("one_seed", conditions, runs=[run.name for run in alone])


def _completeness(runs: Runs) -> Iterator[Caveat]:
    finished = [run for run in runs if run.is_finished]
    yield from _about("unfinished_run", (run for run in runs if not run.is_finished))
    yield from _about("missing_scores", (run for run in finished if not _has_every_score(run)))
    yield from _about("missing_metrics", (run for run in finished if not _has_every_step(run)))


def _has_every_score(run: ReportedRun) -> bool:
    return all(
        member.name in scores and any(one.n for one in scores[member.name].outcomes.values())
        for scores in map(run.scores, run.reported.values())
        for member in run.panel.simulators
    )


def _has_every_step(run: ReportedRun) -> bool:
    steps = [line["step"] for line in run.record.metrics if line["step"]]
    return len(steps) == run.manifest.checkpoints[-1].step == max(steps, default=0)
