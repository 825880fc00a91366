"""The power of a protocol's planned contrasts.

The web app imports this module for its types, and calls its functions in a child process.
"""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from study.common.formatting import listed
from study.protocol.analysis_spec import comparisons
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
    method: str
    # The smallest effect of interest, and that as d or as the two arms' rates.
    effect: Effect | None
    d: float | None
    rates: tuple[float, float] | None
    power: float | None
    uncorrected_power: float | None
    needed_target: int | None
    # The smallest effect that has the wanted power, as d and in the outcome's units.
    detectable_d: float | None
    detectable: float | None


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
    labelled = zip(protocol.contrasts, _labels(protocol), strict=True)
    rows = (_contrast_power(protocol, one, label, n, wanted) for one, label in labelled)
    return ProtocolPower(protocol, wanted, n, tuple(rows))


def power_and_curve(protocol: Protocol, wanted: float) -> tuple[ProtocolPower, str]:
    """Also return an SVG of power against the target."""
    from study.reports.power_figure import power_figure

    figures, target = protocol_power(protocol, wanted), protocol.sample.target
    rows = figures.contrasts
    lines = [(row.label, row.effect, row.level) for row in rows if row.effect]
    if not lines:
        level = rows[0].level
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


def _contrast_power(
    protocol: Protocol, contrast: ContrastPlan, label: str, n: int, wanted: float
) -> ContrastPower:
    outcome = next(one for one in protocol.outcomes if one.name == contrast.outcome)
    test, binary = TESTS[contrast.test], protocol.measure(outcome).binary
    families = Counter(one.family for one in comparisons(protocol.contrasts, protocol.arm_names))
    alpha, family_size = protocol.analysis.alpha, families[contrast.family or contrast.outcome]
    level = alpha / family_size
    least, sd, control = outcome.smallest_effect, outcome.expected_sd, outcome.control_rate
    needs = ("smallest_effect", "control_rate" if binary else "expected_sd")
    missing = tuple(key for key in needs if getattr(outcome, key) is None)

    def effect_of(size: float) -> Effect:
        """`size` is a difference of rates, or else d."""
        return as_finding(test.rates(*_rates(control, size)) if binary else test.means(size))

    room = 1 if control is None else round(max(control, 1 - control), 12)
    effect = d = rates = None
    if least and sd and not binary:
        effect = effect_of(d := least / sd)
    elif least and binary and not missing and least <= room:
        effect, rates = effect_of(least), _rates(control, least)

    # An arm of under two is not estimable, so it detects nothing.
    power = uncorrected = 0.0 if effect else None
    found = None
    if n >= MIN_N:
        largest = room if binary else MAX_D
        found = smallest_difference(effect_of, largest, n, power=wanted, alpha=level)
        if effect:
            power, uncorrected = effect.power(n, level), effect.power(n, alpha)
    return ContrastPower(
        label,
        contrast,
        outcome,
        binary,
        family_size,
        level,
        missing,
        method=effect_of(0).method(n),
        effect=effect,
        d=d,
        rates=rates,
        power=power,
        uncorrected_power=uncorrected,
        needed_target=_needed_target(protocol, effect, wanted, level) if effect else None,
        detectable_d=None if binary else found,
        detectable=found if binary else (found * sd if found and sd else None),
    )


def _rates(control: float | None, difference: float) -> tuple[float, float]:
    """Move from the control towards 50%, where rates vary most and are hardest to tell apart."""
    if control is None:
        return 0.5 - difference / 2, 0.5 + difference / 2
    return control, min(control + difference, 1) if control <= 0.5 else max(control - difference, 0)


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
