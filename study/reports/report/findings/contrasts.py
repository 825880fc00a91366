"""What can be said of one outcome's contrasts."""

from collections.abc import Iterator

from study.analysis.planned import (
    COMPLETE_CASES,
    IMPUTED_BUT_NOT_ALL,
    INTENTION_TO_TREAT,
    ContrastResult,
)
from study.analysis.ruling_out import not_ruled_out
from study.common.formatting import counted
from study.protocol.analysis_spec import Variable
from study.reports.document import Block, Bullets, Heading, Paragraph
from study.reports.report.evidence import Evidence


def contrast_findings(evidence: Evidence, outcome: Variable) -> Iterator[Block]:
    tested = evidence.results.tests_of(outcome.name)
    yield Heading(f"{outcome.label}: {'primary' if outcome.primary else 'secondary'} outcome")
    yield Paragraph(f"{_count(evidence, tested)} {_sample(evidence, outcome, tested)}".strip())
    sentences = (
        [_claim(evidence, one), _size(evidence, outcome, one), *_doubts(evidence, one)]
        for one in tested
    )
    yield Bullets([" ".join(filter(None, parts)) for parts in sentences])


def _count(evidence: Evidence, tested: list[ContrastResult]) -> str:
    if all(one.contrast.note for one in tested):
        return "No contrast can be estimated."
    alpha = evidence.design.analysis.alpha
    found, noun = sum(one.contrast.significant for one in tested), f"{evidence.kind} contrast"
    if len(tested) == 1:
        lead = f"The {noun} was{'' if found else ' not'}"
    else:
        lead = f"{found or 'None'} of the {len(tested)} {noun}s {'were' if found > 1 else 'was'}"
    corrected = any(evidence.design.family_sizes[one.comparison.family] > 1 for one in tested)
    return (
        f"{lead} significant at α = {alpha:g}{corrected * ', after correction for multiple tests'}."
    )


def _sample(evidence: Evidence, outcome: Variable, tested: list[ContrastResult]) -> str:
    observed = evidence.results.data[outcome.name].observed
    samples, text = {one.sample for one in tested}, ""
    if missing := int((~observed).sum()):
        text = f"The outcome is missing for {missing:,} of {len(observed):,}. "
    if samples == {INTENTION_TO_TREAT}:
        return text + "The analysis is by intention to treat." * bool(evidence.plan)
    if samples - {COMPLETE_CASES, INTENTION_TO_TREAT}:
        exceptions = ", except where a table says complete cases" * (COMPLETE_CASES in samples)
        out = " Those who withdrew are left out, so it is a modified intention to treat."
        return f"{text}Missing values are imputed{exceptions}." + out * (
            IMPUTED_BUT_NOT_ALL in samples
        )
    return f"{text}The analysis is of complete cases, which is not intention to treat."


def _not_imputed(evidence: Evidence, tested: ContrastResult) -> str:
    comparison = tested.comparison
    if tested.contrast.note or not evidence.design.analysis.imputes(comparison.test):
        return ""
    reason = evidence.results.data[comparison.outcome].imputation_refusal(comparison)
    return f"It is of complete cases, as {reason}." if reason else ""


def _claim(evidence: Evidence, tested: ContrastResult) -> str:
    found, units = tested.contrast, evidence.units(tested.comparison.outcome)
    arm, control = found.arm, found.control + evidence.by_test(tested.comparison)
    if found.note:
        return f"The contrast of {arm} with {control} is {found.note}."
    figures, verb = "; ".join(evidence.p_values(found)), "tended to be"
    if found.estimate is not None:
        figures = f"difference {units(found.estimate)}, 95% interval {units.span(found)}; {figures}"
        verb = "was"
    if not (conclusion := found.conclusion):
        # Its own interval may exclude zero, which would read as a contradiction.
        alpha, text = evidence.design.analysis.alpha, f"between {arm} and {control} ({figures})."
        lead = "After correction, no" if (found.p_claim or 0) < alpha else "No"
        if (found.p_adjusted or 0) < alpha:
            text += (
                " With so few values, or so few that vary, a claim also needs the randomisation "
                "test."
                if found.p_randomisation is not None
                else " The correction also counts the randomisation tests in its family."
            )
        return f"{lead} difference was shown {text}"
    way = "higher" if conclusion > 0 else "lower"
    label = evidence.design.outcome(tested.comparison.outcome).label
    return f"{label} {verb} {way} with {arm} than with {control} ({figures})."


def _size(evidence: Evidence, outcome: Variable, tested: ContrastResult) -> str:
    low, high, least = tested.contrast.ci_low, tested.contrast.ci_high, outcome.smallest_effect
    significant = tested.contrast.significant
    if least is None or low is None or high is None:
        return "" if significant or tested.contrast.note else "That does not show them to be equal."
    lowest, highest = not_ruled_out(evidence.results.data[outcome.name], tested)
    if -least < lowest and highest < least:
        return f"That interval excludes any difference large enough to matter (±{least:g})."
    if -least < low and high < least:
        return f"Too few values vary to rule out one large enough to matter (±{least:g})."
    if not significant:
        return f"One large enough to matter (±{least:g}) is not ruled out."
    if lowest > least or highest < -least:
        return f"The whole interval is large enough to matter (±{least:g})."
    if low > least or high < -least:
        return f"Too few values vary to rule out one too small to matter (±{least:g})."
    return f"The difference may be too small to matter (±{least:g})."


def _doubts(evidence: Evidence, tested: ContrastResult) -> Iterator[str]:
    results = evidence.results
    yield _not_imputed(evidence, tested)
    checked = results.sensitivities.get(tested.comparison)
    if checked and checked.tipping_point:
        missing = counted(checked.missing + checked.missing_control, "missing outcome")
        yield f"The {missing} could change this."
    found = tested.contrast.conclusion
    pair = tested.comparison.model_dump(exclude={"test", "family"})
    others = {
        "per protocol": (
            one for one in results.per_protocol if one.comparison == tested.comparison
        ),
        "when adjusted": (
            one
            for one in results.adjusted
            if one.comparison.model_dump(exclude={"test", "family"}) == pair
        ),
    }
    for name, matches in others.items():
        other = next(matches, tested).contrast
        if found and not other.note and other.conclusion != found:
            yield f"It is {'reversed' if other.conclusion else 'not significant'} {name}."
