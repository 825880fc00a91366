"""Every outcome by arm, with its distribution and how well it was measured."""

from collections.abc import Iterator

from study.analysis.secondary import checkpoint_spreads
from study.common.formatting import interval, number
from study.reports.agreement import agreement_rows
from study.reports.document import Block, Cell, Picture, Section, Table
from study.reports.report.evidence import Evidence, Units
from study.reports.report.histograms import histogram_figure
from study.stats.summaries import Summary

# More columns than this would not fit a printed page.
ARMS_A_TABLE = 6


def outcomes(evidence: Evidence) -> Section:
    parts = (_means, _distributions, _checkpoints, _reliability, _agreement)
    return Section("Outcomes by arm", [block for part in parts for block in part(evidence)])


def arm_groups(evidence: Evidence) -> list[tuple[str, ...]]:
    arms = evidence.design.arms
    return [arms[start : start + ARMS_A_TABLE] for start in range(0, len(arms), ARMS_A_TABLE)]


def summary_cell(units: Units, summary: Summary) -> Cell:
    sd = "" if summary.sd is None else f"SD {units(summary.sd)}, "
    lines = units.bracketed(summary) or summary.note, f"{sd}n = {summary.n}"
    return Cell(units(summary.mean), "\n".join(filter(None, lines)))


def _means(evidence: Evidence) -> Iterator[Block]:
    def label(name: str) -> Cell:
        outcome, floor = evidence.design.outcome(name), evidence.snapshot.do_nothing(name)
        idle = "" if floor is None else f"doing nothing scores {evidence.units(name)(floor)}"
        return Cell(outcome.label, "\n".join(filter(None, ["primary" * outcome.primary, idle])))

    for arms in arm_groups(evidence):
        yield Table(
            f"Observed means with {evidence.who}, and 95% intervals",
            ["Outcome", *arms],
            [
                [
                    label(one.name),
                    *(
                        summary_cell(evidence.units(one.name), evidence.results.arms[one.name][arm])
                        for arm in arms
                    ),
                ]
                for one in evidence.outcomes
            ],
            "These are t intervals, cut at the ends of the scale, or Wilson's for a rate. Reversed "
            "questions are recoded.",
        )


def _distributions(evidence: Evidence) -> Iterator[Block]:
    data = [evidence.results.data[one.name] for one in evidence.outcomes]
    if drawn := [one for one in data if not one.outcome.binary and one.observed.any()]:
        yield Picture(
            "distributions",
            histogram_figure(drawn, evidence.mark),
            "The distribution of each outcome. A bar's height is its share of the arm, on one "
            "scale within each panel, and the triangle marks the arm's mean.",
        )


def _checkpoints(evidence: Evidence) -> Iterator[Block]:
    rows: list[list[Cell | str]] = []
    for outcome in evidence.tested_outcomes:
        units = evidence.units(outcome.name)
        for spread in checkpoint_spreads(evidence.results.data[outcome.name]):
            means = "; ".join(
                f"{units(one.mean)} (n = {one.n})" for one in spread.by_checkpoint.values()
            )
            rows.append([Cell(spread.arm, outcome.label), means, units(spread.sd)])
    if rows:
        yield Table(
            "The spread between the checkpoints within an arm",
            ["Arm", "Each checkpoint's mean", "SD of the means"],
            rows,
            "The SD includes sampling error. The contrasts treat these checkpoints as fixed.",
            wordy=True,
        )


def _reliability(evidence: Evidence) -> Iterator[Block]:
    if scales := evidence.results.reliabilities:
        yield Table(
            "Reliability of the scales",
            ["Scale", "Items", "n", Cell("Cronbach's α", "Feldt's 95% interval")],
            [
                [
                    label,
                    str(one.items),
                    str(one.n),
                    one.note or Cell(number(one.alpha), interval(one.ci_low, one.ci_high)),
                ]
                for label, one in scales
            ],
        )


def _agreement(evidence: Evidence) -> Iterator[Block]:
    plan, conduct = evidence.plan, evidence.snapshot.conduct
    if plan and conduct and plan.protocol.ratings:
        yield Table(
            "Agreement between raters",
            ["Question", "Transcripts", Cell("ICC of the raters' mean", "95% interval"), "Form"],
            [
                [
                    row["question"],
                    str(row["transcripts"]),
                    Cell(
                        number(row["icc_mean"]),
                        row["note"] or interval(row["icc_mean_ci_low"], row["icc_mean_ci_high"]),
                    ),
                    row["form"] or "",
                ]
                for row in agreement_rows(plan.protocol.ratings, conduct.ratings)
            ],
            wordy=True,
        )
