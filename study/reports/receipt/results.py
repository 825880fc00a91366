"""The simulators' scores: each run's own panel, and the study's."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from study.dialogue.task import Task
from study.reports.receipt.simulators import PANEL, STUDY_PANEL, Casting
from study.reports.receipt.subjects import UNFINISHED, Subject
from study.reports.receipt.values import NOT_RECORDED, Json, is_unknown, unknown
from study.reports.snapshot import Conduct, PanelEpisode
from study.runs.manifest import Checkpoint
from study.simulators.scores import Estimate, PanelScore
from study.stats.summaries import Summary, summarise

INTERVALS = (
    "95% t intervals, or Wilson's for 0 or 1. They take episodes as independent, and say nothing "
    "of other seeds or simulators. Where several simulators are held out, the interval of their "
    "mean takes them to be perfectly correlated, and may be too wide."
)


def results(
    subjects: Sequence[Subject], castings: Sequence[Casting], conduct: Conduct | None
) -> Json:
    return {
        "simulated": True,
        "intervals": INTERVALS,
        "runs": [_of_run(subject, castings) for subject in subjects],
        "study_panel": conduct and _of_study(conduct, castings),
    }


def estimate(of: Estimate | Summary) -> Json:
    absent = unknown(of.note or "it was not recorded")
    return {
        "n": of.n,
        "mean": absent if of.mean is None else of.mean,
        "sd": absent if of.sd is None else of.sd,
        "interval": absent if None in (of.ci_low, of.ci_high) else [of.ci_low, of.ci_high],
    }


def _of_run(subject: Subject, castings: Sequence[Casting]) -> Json:
    panel = [one for one in castings if (one.run, one.stage) == (subject.name, PANEL)]
    scores, terms = subject.record.scores, subject.manifest.panel
    return {
        "run": subject.name,
        "task": subject.manifest.task,
        "policy_decoding": terms.policy_decoding.model_dump(),
        "do_nothing": (scores and scores.do_nothing) or NOT_RECORDED,
        "selected": UNFINISHED,
        "final": UNFINISHED,
    } | {which: _of_checkpoint(subject, one, panel) for which, one in subject.reported.items()}


def _of_checkpoint(subject: Subject, checkpoint: Checkpoint, panel: Sequence[Casting]) -> Json:
    scores = subject.scores(checkpoint)
    return {
        "step": checkpoint.step,
        "adapter_sha256": checkpoint.weights.sha256,
        **_with_aggregate([_row(one, _stored(scores.get(one.name))) for one in panel]),
    }


def _stored(score: PanelScore | None) -> Json | None:
    if score is None:
        return None
    return {
        "outcomes": {name: estimate(one) for name, one in score.outcomes.items()},
        "stop_reasons": score.stop_reasons,
        "tokens": score.tokens,
    }


def _of_study(conduct: Conduct, castings: Sequence[Casting]) -> Json | None:
    panel, plan = [one for one in castings if one.stage == STUDY_PANEL], conduct.registration.plan
    if not panel:
        return None
    if not conduct.episodes:
        return unknown("the panel has not played the study's scenarios")
    arms = []
    for arm in plan.arms:
        own = [one for one in conduct.episodes if one.arm == arm.name]
        rows = [
            _row(member, _played(plan.task, [one for one in own if one.simulator == member.name]))
            for member in panel
        ]
        post_hoc = sum(one.post_hoc for one in own)
        arms.append({"arm": arm.name, "post_hoc_episodes": post_hoc, **_with_aggregate(rows)})
    return {"episodes_planned": plan.panel_episodes, "arms": arms}


def _played(task: Task, played: Sequence[PanelEpisode]) -> Json | None:
    if not played:
        return None
    scored = [one.episode.outcomes or {} for one in played]
    return {
        "outcomes": {
            name: estimate(
                summarise(
                    [one[name] for one in scored if name in one],
                    binary=measure.binary,
                    minimum=measure.minimum,
                    maximum=measure.maximum,
                )
            )
            for name, measure in task.measures.items()
        },
        "stop_reasons": dict(Counter(one.episode.stop_reason.value for one in played)),
        "tokens": sum(one.tokens for one in played),
    }


def _row(casting: Casting, scores: Json | None) -> Json:
    absent = dict.fromkeys(("outcomes", "stop_reasons", "tokens"), unknown("it was not scored"))
    return {"simulator": casting.label, "use": casting.use, **(scores or absent)}


def _with_aggregate(rows: list[Json]) -> Json:
    held_out = [row["outcomes"] for row in rows if row["use"] == "held-out"]
    if not held_out:
        aggregate = unknown("no simulator is held out")
    elif any(map(is_unknown, held_out)):
        aggregate = unknown("a held-out simulator was not scored")
    else:
        names = dict.fromkeys(name for outcomes in held_out for name in outcomes)
        aggregate = {name: _mean([outcomes.get(name) for outcomes in held_out]) for name in names}
    return {"simulators": rows, "held_out": aggregate}


def _mean(estimates: Sequence[Json | None]) -> Json:
    """Weigh the simulators equally. A mean of only those that answered would be another one."""
    whole = [one for one in estimates if one and not is_unknown(one["mean"])]
    if len(whole) < len(estimates):
        return unknown("a held-out simulator has no scored episode")
    intervals = [one["interval"] for one in whole]
    return {
        "simulators": len(whole),
        "n": sum(one["n"] for one in whole),
        "mean": fmean(one["mean"] for one in whole),
        # The standard error of a mean is at most the mean of the standard errors.
        "interval": next(filter(is_unknown, intervals), None)
        or [fmean(ends) for ends in zip(*intervals, strict=True)],
    }
