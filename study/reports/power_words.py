"""A protocol's power in plain sentences, for the console and the preregistration."""

from study.common.formatting import chance, listed, percent, size
from study.protocol.schema import MAX_TARGET
from study.reports.planning import ContrastPower, ProtocolPower

_ASSUMPTIONS = {
    "smallest_effect": "smallest effect of interest",
    "expected_sd": "expected SD",
    "control_rate": "control arm's rate",
}


def sample_sentence(figures: ProtocolPower) -> str:
    sample, arms = figures.protocol.sample, len(figures.protocol.arms)
    attrition = percent(sample.attrition) if sample.attrition else "no"
    return (
        f"A target of {sample.target:,}, with {attrition} attrition, leaves {figures.n:,} to "
        f"analyse in each of the {arms} arms."
    )


def verdict(figures: ProtocolPower) -> tuple[bool, str]:
    """Tell whether the sample is known to be enough for the primary contrasts, and say so."""
    primary = [row for row in figures.contrasts if row.outcome.primary]
    rows, kind = (primary, "primary") if primary else (list(figures.contrasts), "planned")
    short = [row for row in rows if row.power is not None and row.power < figures.wanted]
    unknown = [row.label for row in rows if row.power is None]
    wanted, sentences = percent(figures.wanted), []
    if not short and not unknown:
        return True, f"The sample is large enough: each {kind} contrast has {wanted} power or more."
    if short:
        needed = max(row.needed_target or MAX_TARGET + 1 for row in short)
        sentences += [
            f"The sample is too small for {listed([row.label for row in short])}.",
            f"Even the largest target, {MAX_TARGET:,}, falls short of {wanted} power."
            if needed > MAX_TARGET
            else f"Reaching {wanted} power takes a target of {needed:,}.",
        ]
    if unknown:
        sentences.append(f"The power is not known yet for {listed(unknown)}.")
    return False, " ".join(sentences)


def contrast_sentences(figures: ProtocolPower, row: ContrastPower) -> str:
    return f"{_power_sentence(figures, row)} {_detectable_sentence(figures, row)}"


def _effect_words(row: ContrastPower) -> str:
    if row.rates:
        return f"{percent(row.rates[1])} against the control's {percent(row.rates[0])}"
    assert row.d is not None
    return (
        f"a difference of {row.outcome.smallest_effect:g} (SD {row.outcome.expected_sd:g}, "
        f"d = {size(row.d)})"
    )


def _power_sentence(figures: ProtocolPower, row: ContrastPower) -> str:
    if row.missing:
        keys = " and the ".join(_ASSUMPTIONS[key] for key in row.missing)
        return f"The power is not known without the {keys}."
    if row.power is None:
        return (
            f"The power is not known, as no rate lies {row.outcome.smallest_effect:g} from the "
            f"control's {row.outcome.control_rate:g}."
        )
    text = f"The power to detect {_effect_words(row)} is {chance(row.power)}"
    wanted = percent(figures.wanted)
    if row.power >= figures.wanted:
        return f"{text}."
    if round(row.power, 2) >= figures.wanted:
        text += f", just short of {wanted}"
    if row.needed_target is None:
        return f"{text}, and no practical sample reaches {wanted}."
    over = f", which is over the limit of {MAX_TARGET:,}" if row.needed_target > MAX_TARGET else ""
    return f"{text}. Reaching {wanted} takes a target of {row.needed_target:,}{over}."


def _detectable_sentence(figures: ProtocolPower, row: ContrastPower) -> str:
    wanted = percent(figures.wanted)
    if row.detectable_d and row.detectable:
        effect = f"{size(row.detectable)} (d = {size(row.detectable_d)})"
    elif row.detectable_d:
        effect = f"d = {size(row.detectable_d)}"
    elif row.detectable:
        effect = f"{100 * row.detectable:.3g} percentage points"
        if row.outcome.control_rate is None:
            effect += ", for rates on either side of 50%"
    elif row.level >= figures.wanted:
        return f"At this α, even equal arms are significant {percent(row.level)} of the time."
    else:
        return f"With {figures.n:,} an arm, no difference has {wanted} power."
    return f"The smallest difference that this sample detects with {wanted} power is {effect}."
