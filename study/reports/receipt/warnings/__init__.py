"""What a reviewer should know before trusting the scores."""

from collections import defaultdict
from collections.abc import Sequence

from study.common.formatting import listed
from study.reports.receipt.humans import REHEARSAL
from study.reports.receipt.settings import COMPUTE_RATIO, unequal_compute, unequal_settings
from study.reports.receipt.simulators import STUDY_PANEL, Casting
from study.reports.receipt.subjects import Subject
from study.reports.receipt.uses import held_out, overlaps
from study.reports.receipt.values import Json, is_unknown
from study.reports.receipt.warnings.of_fits import of_fits
from study.reports.receipt.warnings.of_study import of_study
from study.reports.receipt.warnings.phrases import Found, about, quoted, warning
from study.reports.snapshot import Snapshot
from study.simulators.scores import PanelScore

_USED = {"training": "trained", "selection": "chose the checkpoint of"}
_COMPUTE = {
    "rollout_tokens": "rollout tokens",
    "trained_tokens": "trained tokens",
    "seconds": "time",
}


def warnings(
    subjects: Sequence[Subject], castings: Sequence[Casting], snapshot: Snapshot | None
) -> list[Json]:
    conduct = snapshot.conduct if snapshot else None
    return [
        *(_labels(snapshot) if snapshot else ()),
        *_independence(subjects, castings),
        *(of_study(subjects, castings, conduct) if conduct else ()),
        *of_fits(subjects, castings, conduct),
        *_collapses(subjects),
        *_fairness(subjects),
        *_seeds(subjects),
        *_completeness(subjects),
    ]


def _labels(snapshot: Snapshot) -> Found:
    if snapshot.simulated:
        yield warning("simulated_participants", REHEARSAL)
    if why := snapshot.exploratory_because:
        yield warning("exploratory", f"The study's results are exploratory, because {why}.")


def _independence(subjects: Sequence[Subject], castings: Sequence[Casting]) -> Found:
    tested = [one for one in overlaps(subjects, castings) if one.is_tested]
    for family in dict.fromkeys(one.earlier.family for one in tested):
        own = [one for one in tested if one.earlier.family == family]
        runs = [one.run for one in own]
        by_use = {use: [one.run for one in own if one.earlier.use == use] for use in _USED}
        if set(by_use["training"]) == set(by_use["selection"]):
            did = f"trained and chose the checkpoint of {quoted(runs)}"
        else:
            did = ", and ".join(f"{_USED[use]} {quoted(of)}" for use, of in by_use.items() if of)
        yield warning(
            "family_overlap",
            f"The family “{family}” {did}, and is also held out, as "
            f"{quoted(one.later.label for one in own)}. Those scores don't show how a policy "
            "does with an unseen family.",
            runs,
            family=family,
        )
    reused = defaultdict(list)
    for one in tested:
        if one.is_same_model:
            reused[one.earlier.use, one.later.label, one.later.stage].append(one.run)
    for (use, label, stage), runs in reused.items():
        panel = "The study's panel" if stage == STUDY_PANEL else "The panel"
        yield warning(
            "selected_on_reported" if use == "selection" else "trained_on_reported",
            f"{panel} reports “{label}” as held out, but that model {_USED[use]} {quoted(runs)}. "
            "Its scores are likely to be too high.",
            runs,
        )
    yield from about(
        "no_held_out",
        "No simulator is held out for {runs}, so every score is from one that is listed for "
        "training or for choosing checkpoints.",
        (one for one in subjects if not held_out(castings, one.name)),
    )


def _collapses(subjects: Sequence[Subject]) -> Found:
    for subject in subjects:
        if not (signs := subject.collapses):
            continue
        shown = [(f"the {which} one", one.step) for which, one in subject.reported.items()]
        shown += [(f"the one that the arm “{arm}” serves", step) for arm, step in subject.arms]
        if late := [(name, step) for name, step in shown if step >= signs[0].step]:
            which = listed([f"{name} (step {step})" for name, step in late])
            yield warning(
                "collapse",
                f"“{subject.name}” shows signs of collapse. {signs[0]} Of its checkpoints, "
                f"{which} may have learnt a simulator's habits, and not the task.",
                [subject.name],
                step=signs[0].step,
                checkpoints=sorted({step for _, step in late}),
            )


def _fairness(subjects: Sequence[Subject]) -> Found:
    if settings := unequal_settings(subjects):
        yield warning(
            "unequal_settings",
            f"The runs were trained with unequal settings: {listed(list(settings))}. A difference "
            "in their results may be due to these, and not to the condition.",
            (run for by_run in settings.values() for run in by_run),
            keys=list(settings),
        )
    if compute := unequal_compute(subjects):
        gaps = []
        for measure, by_run in compute.items():
            least, *_, most = sorted(by_run, key=by_run.__getitem__)
            ratio = by_run[most] / by_run[least]
            gaps.append(f"“{most}” had {ratio:.2f} times the {_COMPUTE[measure]} of “{least}”")
        yield warning(
            "unequal_compute",
            f"The runs were trained with unequal compute: {'; '.join(gaps)}. The threshold is "
            f"{COMPUTE_RATIO} times.",
            (run for by_run in compute.values() for run in by_run),
            keys=list(compute),
            threshold=COMPUTE_RATIO,
        )
    yield from about(
        "different_panels",
        "The panel of {runs} differs from the first run's, so their scores can't be compared.",
        (one for one in subjects if not one.panel.matches(subjects[0].panel)),
    )


def _seeds(subjects: Sequence[Subject]) -> Found:
    # A seed that no participant met does not help a study.
    groups = defaultdict(list)
    for one in subjects:
        if one.is_trained:
            groups[one.condition, bool(one.arms)].append(one)
    in_study = {condition for condition, served in groups if served}
    alone = [
        one
        for (condition, served), group in groups.items()
        if (served or condition not in in_study) and len(_known_seeds(group)) < 2
        for one in group
    ]
    if alone:
        yield warning(
            "one_seed",
            f"Only one seed stands behind {quoted(one.condition for one in alone)}. The results "
            "describe checkpoints, and can't establish a training method.",
            (one.name for one in alone),
        )


def _known_seeds(group: Sequence[Subject]) -> set[int]:
    seeds = [one.setting("seed") for one in group if one.is_finished]
    return {seed for seed in seeds if seed is not None and not is_unknown(seed)}


def _completeness(subjects: Sequence[Subject]) -> Found:
    yield from about(
        "unfinished_run",
        "Training has not finished for {runs}, so no checkpoint is selected or scored.",
        (one for one in subjects if not one.is_finished),
    )
    yield from about(
        "missing_scores",
        "A simulator's scores are missing for a selected or final checkpoint of {runs}.",
        (one for one in subjects if not _has_every_score(one)),
    )
    yield from about(
        "missing_metrics",
        "The metrics of {runs} don't have one line for each step that was trained.",
        (one for one in subjects if one.is_finished and not _has_every_step(one)),
    )


def _has_every_score(subject: Subject) -> bool:
    def is_scored(score: PanelScore | None) -> bool:
        return score is not None and any(one.n for one in score.outcomes.values())

    return all(
        is_scored(scores.get(member.name))
        for scores in map(subject.scores, subject.reported.values())
        for member in subject.panel.simulators
    )


def _has_every_step(subject: Subject) -> bool:
    steps = [line["step"] for line in subject.record.metrics if line["step"]]
    last = subject.manifest.checkpoints[-1].step
    return len(steps) == last == max(steps, default=0)
