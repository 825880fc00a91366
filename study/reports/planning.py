"""The power of a protocol's planned contrasts.

The web app imports this module for its types, and calls its functions in a child process.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction

from study.common.formatting import listed
from study.protocol.outcomes import ContrastPlan, Outcome
from study.protocol.schema import MAX_TARGET, Protocol
from study.stats.hypothesis_tests import TESTS
from study.stats.power import DEFAULT_POWER, MAX_D, MIN_N, Effect, Means, smallest_difference
from study.stats.sample_size import as_finding

_CURVE_POINTS = 60
# Cohen's small, medium and large, drawn for a protocol that assumes no effect of its own.
_CONVENTIONAL_DS = (0.2, 0.5, 0.8)


@dataclass(frozen=True)
class ContrastPower:
    """One entry of `contrasts`, whose comparisons all have the same power.

    A figure is None if it rests on a `missing` assumption, or if it is out of reach.
    """

    label: str
    contrast: ContrastPlan
    outcome: Outcome
    binary: bool
    family_size: int
    # Holm's procedure never tests more strictly than this.
    level: float
    # The outcome's keys that a figure needs.
    missing: tuple[str, ...]
    method: str = ""
    # The smallest effect of interest, as d or as the two arms' rates.
    d: float | None = None
    rates: tuple[float, float] | None = None
    power: float | None = None
    uncorrected_power: float | None = None
    needed_target: int | None = None
    # The smallest effect that has the wanted power, as d and in the outcome's units.
    detectable_d: float | None = None
    detectable: float | None = None

    @property
    def has_effect(self) -> bool:
        return self.d is not None or self.rates is not None


@dataclass(frozen=True)
class ProtocolPower:
    protocol: Protocol
    wanted: float
    n: int
    contrasts: tuple[ContrastPower, ...]


def analysed_per_arm(protocol: Protocol, target: int) -> int:
    return math.floor(target * _usable_share(protocol) / len(protocol.arms))


def protocol_power(protocol: Protocol, wanted: float = DEFAULT_POWER) -> ProtocolPower:
    n = analysed_per_arm(protocol, protocol.sample.target)
    contrasts = [
        _with_detectable(_with_power(protocol, row, n, wanted), n, wanted)
        for row in _assumptions(protocol)
    ]
    return ProtocolPower(protocol, wanted, n, tuple(contrasts))


def power_and_curve(protocol: Protocol, wanted: float) -> tuple[ProtocolPower, str]:
    """Also return an SVG of power against the target."""
    from study.reports.figures import power_figure

    figures, target = protocol_power(protocol, wanted), protocol.sample.target
    rows = [row for row in figures.contrasts if row.has_effect]
    lines = [(row.label, _effect(row), row.level) for row in rows]
    if not lines:
        level = figures.contrasts[0].level
        lines = [(f"d = {d} (t test, α = {level:.3g})", Means(d), level) for d in _CONVENTIONAL_DS]
    needed = [row.needed_target for row in rows if row.needed_target] or [2 * target]
    widest = 1.15 * min(max(target, *needed), MAX_TARGET)
    # Closer together at the left, where the curves are steepest.
    most = analysed_per_arm(protocol, math.ceil(widest))
    spread = {round(most * (step / _CURVE_POINTS) ** 2) for step in range(_CURVE_POINTS + 1)}
    targets = {n: _least_target(protocol, n) for n in spread} | {figures.n: target}
    sizes = {targets[n]: n for n in sorted(targets) if n >= MIN_N}
    curves = [
        (label, {one: effect.power(n, level) for one, n in sizes.items()})
        for label, effect, level in lines
    ]
    return figures, power_figure(curves, target=target, wanted=wanted, widest=widest)


def _least_target(protocol: Protocol, n: int) -> int:
    return math.ceil(n * len(protocol.arms) / _usable_share(protocol))


def _usable_share(protocol: Protocol) -> Fraction:
    # In floating point, 100 × (1 − 0.34) is just under 66.
    return 1 - Fraction(str(protocol.sample.attrition))


def _labels(protocol: Protocol) -> list[str]:
    """Label each contrast by its outcome, and by as much more as tells it from the others."""
    headings = {one.name: protocol.measure(one).label for one in protocol.outcomes}
    tested = Counter(one.outcome for one in protocol.contrasts)
    alike = Counter((one.outcome, one.test, one.control) for one in protocol.contrasts)
    labels = []
    for one in protocol.contrasts:
        label = headings[one.outcome]
        if sum(headings[name] == label for name in tested) > 1:
            label += f" [{one.outcome}]"
        if tested[one.outcome] > 1:
            is_ambiguous = alike[one.outcome, one.test, one.control] > 1
            arms = f" of {listed(protocol.compared_arms(one))}" if is_ambiguous else ""
            label += f", {TESTS[one.test].label}{arms} against {one.control}"
        labels.append(label)
    return labels


def _assumptions(protocol: Protocol) -> list[ContrastPower]:
    families: Counter[str] = Counter()
    for contrast in protocol.contrasts:
        families[contrast.family or contrast.outcome] += len(protocol.compared_arms(contrast))
    outcomes = {outcome.name: outcome for outcome in protocol.outcomes}

    rows = []
    for contrast, label in zip(protocol.contrasts, _labels(protocol), strict=True):
        outcome = outcomes[contrast.outcome]
        measure, size = protocol.measure(outcome), families[contrast.family or contrast.outcome]
        needs = ("smallest_effect", "control_rate" if measure.binary else "expected_sd")
        missing = tuple(key for key in needs if getattr(outcome, key) is None)
        level = protocol.analysis.alpha / size
        row = ContrastPower(label, contrast, outcome, measure.binary, size, level, missing)
        if (effect := outcome.smallest_effect) and not missing:
            if not measure.binary and outcome.expected_sd:
                row = replace(row, d=effect / outcome.expected_sd)
            elif effect <= _room(outcome.control_rate):
                row = replace(row, rates=_rates(outcome.control_rate, effect))
        rows.append(row)
    return rows


def _rates(control: float | None, difference: float) -> tuple[float, float]:
    """Move from the control towards 50%, where rates vary most and are hardest to tell apart."""
    if control is None:
        return 0.5 - difference / 2, 0.5 + difference / 2
    return control, min(control + difference, 1) if control <= 0.5 else max(control - difference, 0)


def _room(control: float | None) -> float:
    return 1 if control is None else round(max(control, 1 - control), 12)


def _effect(row: ContrastPower) -> Effect:
    test = TESTS[row.contrast.test]
    effect = test.rates(*row.rates or (0.5, 0.5)) if row.binary else test.means(row.d or 0)
    return as_finding(effect)


def _with_power(protocol: Protocol, row: ContrastPower, n: int, wanted: float) -> ContrastPower:
    effect = _effect(row)
    row = replace(row, method=effect.method(n))
    if not row.has_effect:
        return row
    return replace(
        row,
        # A smaller arm is not estimable, so it detects nothing.
        power=effect.power(n, row.level) if n >= MIN_N else 0.0,
        uncorrected_power=effect.power(n, protocol.analysis.alpha) if n >= MIN_N else 0.0,
        needed_target=_needed_target(protocol, effect, wanted, row.level),
    )


def _needed_target(protocol: Protocol, effect: Effect, wanted: float, level: float) -> int | None:
    n, block = effect.needed_n(power=wanted, alpha=level), protocol.block_size
    if n is None:
        return None
    target = block * math.ceil(_least_target(protocol, n) / block)

    def falls_short(one: int) -> bool:
        size = analysed_per_arm(protocol, one)
        return size < n or effect.power(size, level) < wanted

    # Fisher's power is a sawtooth. Step over its dips, the present target's included.
    if falls_short(present := protocol.sample.target):
        target = max(target, block * math.ceil(present / block))
    while falls_short(target):
        target += block
    return target


def _with_detectable(row: ContrastPower, n: int, wanted: float) -> ContrastPower:
    if n < MIN_N:
        return row
    if row.binary:
        control = row.outcome.control_rate
        difference = smallest_difference(
            lambda one: _effect(replace(row, rates=_rates(control, one))),
            _room(control),
            n,
            power=wanted,
            alpha=row.level,
        )
        return replace(row, detectable=difference)
    sd = row.outcome.expected_sd
    d = smallest_difference(
        lambda one: _effect(replace(row, d=one)), MAX_D, n, power=wanted, alpha=row.level
    )
    return replace(row, detectable_d=d, detectable=d * sd if d and sd else None)
