"""The planned contrasts, and the analyses that test how far they can be trusted."""

from collections.abc import Iterator, Sequence

from study.analysis.missing import Sensitivity
from study.analysis.planned import ContrastResult
from study.common.formatting import MISSING, listed, number, p_value
from study.reports.document import Block, Cell, Paragraph, Picture, Section, Table
from study.reports.report.evidence import Evidence
from study.reports.report.plots import Plot, Series, interval_figure
from study.stats.hypothesis_tests import TESTS
from study.stats.small_samples import FEWEST_TO_IMPUTE_FROM


def contrasts(evidence: Evidence) -> Section:
    title = f"{evidence.kind.capitalize()} contrasts"
    note = "Differences are arm minus control, and their intervals are not corrected."
    tables = [
        contrast_table(
            evidence, f"{title} on {one.label}", evidence.results.tests_of(one.name), note
        )
        for one in evidence.tested_outcomes
    ]
    return Section(title, [*_forest(evidence), *tables])


def robustness(evidence: Evidence) -> Section:
    results, design = evidence.results, evidence.design
    blocks: list[Block] = [
        Paragraph("These analyses are secondary. None of them replaces the contrasts above."),
        *_missing_data(evidence),
    ]
    if results.per_protocol:
        note = (
            f"Without those with {', or '.join(design.exclusions)}. Randomisation does not "
            "protect this comparison."
        )
        blocks.append(
            contrast_table(evidence, "Per-protocol contrasts", results.per_protocol, note)
        )
    else:
        blocks.append(Paragraph("There are no exclusion rules, so no per-protocol analysis."))
    if results.adjusted and any(not TESTS[one.test].adjusts for one in design.comparisons):
        terms = ["scenario"] * (results.table["scenario"].nunique() > 1)
        terms += [one.label.lower() for one in design.covariates]
        note = "Least squares on all arms, with HC2 standard errors."
        blocks.append(
            contrast_table(evidence, f"Adjusted for {listed(terms)}", results.adjusted, note)
        )
    return Section("Robustness", [*blocks, _anovas(evidence)])


def _forest(evidence: Evidence) -> Iterator[Picture]:
    plots = []
    for outcome in evidence.tested_outcomes:
        tested = evidence.results.tests_of(outcome.name)
        if any(one.contrast.estimate is not None for one in tested):
            plots.append(
                Plot(
                    title=outcome.label,
                    axis="Arm minus control, with 95% interval",
                    rows=[
                        (
                            evidence.pair(one.comparison),
                            f"n = {one.contrast.n} and {one.contrast.n_control}",
                        )
                        for one in tested
                    ],
                    series=[Series(evidence.who, [one.contrast for one in tested])],
                    remarks=[_remark(evidence, one) for one in tested],
                    zero=True,
                    smallest_effect=outcome.smallest_effect,
                )
            )
    if plots:
        band = any(one.smallest_effect for one in plots)
        yield Picture(
            "contrasts",
            interval_figure(plots, evidence.mark),
            f"The {evidence.kind} contrasts with {evidence.who}. Bars are uncorrected 95% "
            "intervals, the adjusted p is Holm's, and * marks a significant difference."
            + " The shaded band holds differences too small to be of interest."
            * band,
        )


def _remark(evidence: Evidence, tested: ContrastResult) -> str:
    found, units = tested.contrast, evidence.units(tested.comparison.outcome)
    if found.note:
        return "not estimable"
    estimate = "ranks only" if found.estimate is None else units.inline(found)
    return "\n".join([estimate + " *" * found.significant, *evidence.p_values(found)])


def contrast_table(
    evidence: Evidence, caption: str, tested: Sequence[ContrastResult], note: str
) -> Table:
    mixed = len({one.comparison.outcome for one in tested}) > 1
    sized = any(one.contrast.hedges_g is not None for one in tested)
    randomised = any(one.contrast.p_randomisation is not None for one in tested)
    alpha, rows = evidence.design.analysis.alpha, []
    for one in tested:
        found, units = one.contrast, evidence.units(one.comparison.outcome)
        figures: list[Cell | str] = [
            units.cell(found),
            evidence.p(found.p_adjusted) + " *" * found.significant,
            evidence.p(found.p),
            *[evidence.p(found.p_randomisation)] * randomised,
            Cell(*TESTS[one.comparison.test].table_cell(found)),
            *[number(found.hedges_g)] * sized,
        ]
        rows.append(
            [
                evidence.label(one.comparison) if mixed else evidence.pair(one.comparison),
                *([Cell(found.note, span=len(figures))] if found.note else figures),
                Cell(f"{found.n}, {found.n_control}", evidence.sample_name(one)),
            ]
        )
    header: list[Cell | str] = [
        "Contrast",
        Cell("Difference", "95% interval"),
        Cell("p", "Holm-adjusted"),
        Cell("p", "unadjusted"),
        *[Cell("p", "randomisation")] * randomised,
        "Test",
        *["Hedges' g"] * sized,
        Cell("n", "arm, control"),
    ]
    if randomised:
        note += (
            " Where values are few, or few vary, a claim also needs the randomisation test. "
            f"* marks a contrast whose larger p, adjusted by Holm's method, is below {alpha:g}."
        )
    elif any(one.contrast.significant for one in tested):
        note += f" * marks a significant difference at α = {alpha:g}."
    return Table(caption, header, rows, note)


def _anovas(evidence: Evidence) -> Table:
    rows = []
    for name, one in evidence.results.anovas.items():
        dfs = f"{number(one.df, 0)}, {number(one.df_error, 1)}"
        figures: list[Cell | str] = [
            number(one.statistic),
            dfs,
            p_value(one.p) + " *" * one.significant,
        ]
        figures = [Cell(one.note, span=3)] if one.note else figures
        rows.append([evidence.design.outcome(name).label, *figures, str(one.n)])
    note = (
        "Of the observed values, with no correction across outcomes. * marks a significant "
        "difference. Where an arm is small, that also needs a pair of arms that differ by Welch's "
        "test and the randomisation test, with Bonferroni's correction."
    )
    return Table("Welch's ANOVA over all arms", ["Outcome", "F", "df", "p", "n"], rows, note)


def _missing_data(evidence: Evidence) -> Iterator[Block]:
    if not (checked := list(evidence.results.sensitivities.values())):
        yield Paragraph("No contrast lacks an outcome, so missing data change nothing.")
        return
    rows: list[list[Cell | str]] = []
    for one in checked:
        units = evidence.units(one.comparison.outcome)
        figures = map(units.cell, (one.complete_cases, one.imputed, one.lowest, one.highest))
        counts = f"{one.missing}, {one.missing_control}"
        rows.append(
            [evidence.label(one.comparison), counts, *figures, _tipping_point(evidence, one)]
        )
    yield Table(
        "What the missing outcomes could change: differences of means, with 95% intervals",
        [
            "Contrast",
            Cell("Missing", "arm, control"),
            "Complete cases",
            "Imputed",
            "Lowest",
            "Highest",
            "Tipping point",
        ],
        rows,
        "Imputation assumes that the missing resemble those in their arm with the same scenario "
        f"and covariates. Nothing is imputed from under {FEWEST_TO_IMPUTE_FROM} values, or from "
        "values that are all the same. Lowest and highest are the worst and best cases, with "
        "every missing value at an end of the scale. The tipping point is how far the missing "
        "values must move, in opposite directions in the two arms, to change the conclusion; "
        "beneath it is what they would then average.",
    )


def _tipping_point(evidence: Evidence, checked: Sensitivity) -> Cell:
    units = evidence.units(checked.comparison.outcome)
    if (point := checked.tipping_point) is None:
        tested = next(
            one for one in evidence.results.primary if one.comparison == checked.comparison
        )
        searched = "within the scale" if checked.lowest else "within the range seen"
        return Cell(MISSING) if tested.contrast.note else Cell("none", searched)
    if not point.shift:
        return Cell("0", "filling in is enough")
    means = {"arm": point.arm_mean, "control": point.control_mean}
    detail = "\n".join(f"{name} {units(mean)}" for name, mean in means.items() if mean is not None)
    return Cell(units(point.shift), detail)
