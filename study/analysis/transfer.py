"""Whether what the panel predicted held with people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy import stats

from study.analysis.bootstrap import Interval, Resampler, Statistic, average, mean, normal_noise
from study.analysis.planned import ContrastResult, allowing_for_unseen, lacks_variance
from study.analysis.sample import OutcomeData, applies, as_names, known_names
from study.protocol.analysis_spec import Comparison, Simulator, Variable
from study.stats.hypothesis_tests import TESTS
from study.stats.summaries import CONFIDENCE, is_constant, within_scale

ByArm = dict[str, Statistic]


class Verdict(StrEnum):
    REVERSED = "reversed"
    DID_NOT_TRANSFER = "did not transfer"
    TRANSFERRED = "transferred"
    PEOPLE_ONLY = "people only"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class ArmScores:
    arm: str
    people: Interval | None
    n: int
    # Whether people's mean includes imputed values.
    imputed: bool
    # The mean of the held-out simulators.
    panel: Interval | None
    # People minus panel.
    gap: Interval | None
    simulators: dict[str, Interval]
    episodes: dict[str, int]


@dataclass(frozen=True)
class ContrastTransfer:
    comparison: Comparison
    # That of `people` and `panel`, adjusted for the family. All are arm minus control.
    confidence: float
    people: Interval | None
    panel: Interval | None
    # People minus panel, with a 95% interval.
    difference: Interval | None
    # None if the held-out simulators have not scored both arms.
    verdict: Verdict | None


@dataclass(frozen=True)
class Rank:
    simulator: Simulator
    # The mean absolute difference between its contrasts and people's.
    error: float
    rank: int
    best: int | None
    worst: int | None


@dataclass(frozen=True)
class Transfer:
    outcome: Variable
    # How many scenarios were resampled. None where people have no pool of them.
    scenarios: int | None
    arms: list[ArmScores]
    contrasts: list[ContrastTransfer]
    ranks: list[Rank]


def verdict(panel: Interval, people: Interval | None, smallest_effect: float | None) -> Verdict:
    if panel.ci_low is None or panel.ci_high is None:
        return Verdict.INCONCLUSIVE
    if people is None or people.ci_low is None or people.ci_high is None:
        return Verdict.INCONCLUSIVE
    sign = -1 if panel.estimate < 0 else 1
    panel_low, panel_high = sorted([sign * panel.ci_low, sign * panel.ci_high])
    low, high = sorted([sign * people.ci_low, sign * people.ci_high])
    if panel_low > 0:
        if high < 0:
            return Verdict.REVERSED
        if smallest_effect and high < smallest_effect:
            return Verdict.DID_NOT_TRANSFER
        if low > 0:
            return Verdict.TRANSFERRED
    if smallest_effect and (low > 0 or high < 0) and panel_high < smallest_effect:
        return Verdict.PEOPLE_ONLY
    return Verdict.INCONCLUSIVE


def transfer(
    data: OutcomeData, tested: Sequence[ContrastResult], panel: pd.DataFrame
) -> Transfer | None:
    """`panel` is laid out like `panel.csv`. Return None if it does not score this outcome."""
    design, outcome = data.design, data.outcome
    if not outcome.objective or outcome.name not in panel:
        return None
    panel = panel[panel[outcome.name].notna() & applies(outcome, panel["scenario"])]
    if panel.empty:
        return None
    arms = known_names(panel["arm"], design.arms).to_numpy(str)
    names = known_names(panel["simulator"], [one.name for one in design.simulators]).to_numpy(str)
    values, units = panel[outcome.name].to_numpy(float), as_names(panel["scenario"]).to_numpy(str)

    shared = len(set(data.scenarios)) > 1
    if not shared and len(set(units)) == 1:
        units = as_names(panel["episode"]).to_numpy(str)
    joint = Resampler(np.append(units, data.scenarios) if shared else units, "scenarios")
    people = _people(data, joint if shared else None)
    imputed = [arm for arm in people if _is_imputed(data, arm)]
    people |= {arm: _imputed(data, arm, people[arm]) for arm in imputed}
    cells = {
        one.name: {arm: (names == one.name) & (arms == arm) for arm in design.arms}
        for one in design.simulators
    }
    simulators = {
        name: {
            arm: mean(values[rows], units[rows], joint, binary=outcome.binary)
            for arm, rows in by_arm.items()
            if rows.any()
        }
        for name, by_arm in cells.items()
    }
    unseen = [simulators[one.name] for one in design.simulators if one.use == "held-out"]
    held_out = {
        arm: average([one[arm] for one in unseen])
        for arm in design.arms
        if unseen and all(arm in one for one in unseen)
    }

    scores = [
        ArmScores(
            arm=arm,
            people=_peoples_mean(data, arm, people[arm]) if arm in people else None,
            n=len(data.cell(arm)),
            imputed=arm in imputed,
            panel=_on_scale(held_out[arm], outcome) if arm in held_out else None,
            gap=_gap(data, people.get(arm), held_out.get(arm), arm),
            simulators={
                name: _on_scale(one[arm], outcome) for name, one in simulators.items() if arm in one
            },
            episodes={name: int(by_arm[arm].sum()) for name, by_arm in cells.items()},
        )
        for arm in design.arms
    ]
    found = {one: _as_registered(one, people) for one in tested}
    return Transfer(
        outcome,
        len(joint.units) if shared else None,
        scores,
        [_judged(data, one, found[one], held_out) for one in tested],
        _rank_simulators(design.simulators, simulators, found),
    )


def _people(data: OutcomeData, scenarios: Resampler | None) -> ByArm:
    means = {}
    for number, arm in enumerate(data.design.arms):
        if (rows := data.observed & data.in_arm[arm]).any():
            units = data.scenarios[rows] if scenarios else np.arange(rows.sum()).astype(str)
            resampler = scenarios or Resampler(units, f"arm {number}")
            means[arm] = mean(data.values[rows], units, resampler, binary=data.outcome.binary)
    return means


def _is_imputed(data: OutcomeData, arm: str) -> bool:
    own = data.included & data.in_arm[arm]
    return (
        data.design.analysis.missing == "multiple-imputation"
        and 1 < (own & data.observed).sum() < own.sum()
        and arm not in data.refusals
    )


def _imputed(data: OutcomeData, arm: str, observed: Statistic) -> Statistic:
    """The observed values' noise stays, and gains what more the imputations leave uncertain."""
    values, seen = data.completed[:, data.included & data.in_arm[arm]], data.cell(arm)
    means = values.mean(axis=1)
    variance = values.var(axis=1, ddof=1).mean() / values.shape[1] + means.var(ddof=1)
    more = max(variance - np.var(seen, ddof=1) / len(seen), 0)
    moved = replace(observed, value=float(means.mean()))
    return (
        moved if is_constant(seen) else moved + normal_noise(f"imputed {arm}", more, len(seen) - 1)
    )


def _peoples_mean(data: OutcomeData, arm: str, mean: Statistic) -> Interval:
    """An observed mean has one interval in the report, so only an imputed one is resampled."""
    if _is_imputed(data, arm) or not data.design.guards_small_samples:
        return _on_scale(mean, data.outcome)
    observed = data.summaries[arm]
    assert observed.mean is not None
    return Interval(observed.mean, observed.ci_low, observed.ci_high)


def _on_scale(mean: Statistic, outcome: Variable) -> Interval:
    found = mean.interval()
    if found.ci_low is None or found.ci_high is None:
        return found
    ends = within_scale(mean.value, found.ci_low, found.ci_high, outcome.minimum, outcome.maximum)
    return Interval(found.estimate, *ends)


def _as_registered(tested: ContrastResult, people: ByArm) -> Statistic | None:
    """People's difference, centred on the registered estimate, which may be adjusted or imputed."""
    difference, estimate = _contrast_of(people, tested.comparison), tested.contrast.estimate
    if difference is None or tested.contrast.note:
        return None
    return difference if estimate is None else replace(difference, value=estimate)


def _gap(
    data: OutcomeData,
    people: Statistic | None,
    panel: Statistic | None,
    arm: str,
    control: str | None = None,
) -> Interval | None:
    if people is None or panel is None:
        return None
    # The panel's noise alone would make people who never varied look exactly known.
    if people.interval().ci_low is None:
        return Interval(people.value - panel.value)
    found = (people - panel).interval()
    return allowing_for_unseen(found, data, arm, control) if _may_hide(data) else found


def _may_hide(data: OutcomeData) -> bool:
    """Tell whether the bootstrap's intervals lack a margin for the unseen, which a rate's have."""
    return data.design.guards_small_samples and not data.outcome.binary


def _judged(
    data: OutcomeData, tested: ContrastResult, people: Statistic | None, held_out: ByArm
) -> ContrastTransfer:
    design, comparison, least = data.design, tested.comparison, data.outcome.smallest_effect
    confidence = 1 - design.analysis.alpha / design.family_sizes[comparison.family]
    arms, panel = (comparison.arm, comparison.control), _contrast_of(held_out, comparison)
    theirs = predicted = judged = None
    if people:
        theirs = _no_narrower(people.interval(confidence), data, tested, confidence)
        if _may_hide(data):
            theirs = _left_open(theirs, data, tested, confidence)
    if panel:
        predicted = panel.interval(confidence)
        if _may_hide(data) and any(held_out[arm].interval().ci_low is None for arm in arms):
            predicted = _reaching(predicted, least)
        judged = verdict(predicted, theirs, least)
    difference = _gap(data, people, panel, *arms)
    return ContrastTransfer(comparison, confidence, theirs, predicted, difference, judged)


def _left_open(
    found: Interval, data: OutcomeData, tested: ContrastResult, confidence: float
) -> Interval:
    """Rule out no more than the values bear out. What the tests showed of the sign stands."""
    contrast = tested.contrast
    wider = allowing_for_unseen(found, data, contrast.arm, contrast.control, confidence)
    if found.ci_low is not None and found.ci_low > 0:
        wider = replace(wider, ci_low=found.ci_low)
    if found.ci_high is not None and found.ci_high < 0:
        wider = replace(wider, ci_high=found.ci_high)
    least = data.outcome.smallest_effect
    return _reaching(wider, least) if lacks_variance(data, contrast) else wider


def _reaching(found: Interval, smallest_effect: float | None) -> Interval:
    """A variance of zero rules out no effect of interest, unless its sign is excluded."""
    if found.ci_low is None or found.ci_high is None or not smallest_effect:
        return found
    return Interval(
        found.estimate,
        found.ci_low if found.ci_low > 0 else min(found.ci_low, -smallest_effect),
        found.ci_high if found.ci_high < 0 else max(found.ci_high, smallest_effect),
    )


def _no_narrower(
    resampled: Interval, data: OutcomeData, tested: ContrastResult, confidence: float
) -> Interval:
    """A verdict must not claim more of people than the registered test would."""
    contrast = tested.contrast
    if resampled.ci_low is None or resampled.ci_high is None:
        return resampled
    if contrast.ci_high is None:
        low = high = resampled.estimate
    else:
        pair = data.pair(tested.comparison)
        low, high = TESTS[tested.comparison.test].interval(pair, contrast, confidence)
    conclusion = contrast.conclusion
    low, high = low if conclusion > 0 else min(low, 0.0), high if conclusion < 0 else max(high, 0.0)
    return Interval(resampled.estimate, min(low, resampled.ci_low), max(high, resampled.ci_high))


def _contrast_of(means: ByArm, comparison: Comparison) -> Statistic | None:
    scored = comparison.arm in means and comparison.control in means
    return means[comparison.arm] - means[comparison.control] if scored else None


def _rank_simulators(
    simulators: Sequence[Simulator],
    means: Mapping[str, ByArm],
    found: Mapping[ContrastResult, Statistic | None],
) -> list[Rank]:
    targets = {
        frozenset([one.comparison.arm, one.comparison.control]): (one.comparison, people)
        for one, people in found.items()
        if people
    }
    misses = {}
    for simulator in simulators:
        own = [
            predicted - people
            for comparison, people in targets.values()
            if (predicted := _contrast_of(means[simulator.name], comparison))
        ]
        if own and len(own) == len(targets):
            misses[simulator] = own
    if not misses:
        return []
    errors = [float(np.mean([abs(one.value) for one in own])) for own in misses.values()]
    drawn = np.array([np.mean([abs(one.replicates) for one in own], 0) for own in misses.values()])
    drawn = drawn[:, ~np.isnan(drawn).any(axis=0)]
    tail = (1 - CONFIDENCE) / 2
    best = np.quantile(stats.rankdata(drawn, "min", axis=0), tail, axis=1, method="lower")
    worst = np.quantile(stats.rankdata(drawn, "max", axis=0), 1 - tail, axis=1, method="higher")
    certain = all(one.interval().ci_low is not None for own in misses.values() for one in own)
    ranks = [
        Rank(simulator, error, rank, min(int(low), rank), max(int(high), rank))
        if certain
        else Rank(simulator, error, rank, None, None)
        for simulator, error, rank, low, high in zip(
            misses, errors, map(int, stats.rankdata(errors, "min")), best, worst, strict=True
        )
    ]
    return sorted(ranks, key=lambda one: one.rank)
