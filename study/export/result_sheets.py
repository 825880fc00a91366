"""The export's tables of results."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple

from study.analysis.bootstrap import Interval
from study.analysis.planned import ContrastResult
from study.analysis.results import Results
from study.analysis.transfer import Verdict
from study.common.spreadsheets import Column, Sheet
from study.export.codebook import labelled
from study.reports.snapshot import Row, Snapshot
from study.stats.contrasts import Contrast
from study.stats.hypothesis_tests import TESTS


def _with_interval(name: str, meaning: str, kind: str = "95%") -> list[Column]:
    return [
        Column(name, "number", meaning),
        Column(f"{name}_ci_low", "number", f"The lower end of its {kind} interval"),
        Column(f"{name}_ci_high", "number", f"The upper end of its {kind} interval"),
    ]


_OUTCOME = Column("outcome", "text", "The outcome's column in participants.csv")
_ARM = Column("arm", "text", "The arm")
_CONTROL = Column("control", "text", "The arm that it is compared with")
_TEST = Column("test", "text", "The test", ", ".join(TESTS))
_STATISTICS = dict.fromkeys(test.statistic for test in TESTS.values() if test.statistic)
_N = Column("n", "integer", "Participants analysed")
_NOTE = Column("note", "text", "Why figures are missing")
_P = Column("p", "number", "The p-value, unadjusted", "0 to 1")
_POST_HOC = Column("post_hoc", "boolean", "Whether the panel was played or chosen after unblinding")
_ENDS = [
    Column("ci_low", "number", "The lower end of its 95% interval"),
    Column("ci_high", "number", "The upper end of its 95% interval"),
]
_CONTRAST = [
    _OUTCOME,
    _TEST,
    Column("family", "text", "The contrasts that Holm's correction is applied to together"),
    _ARM,
    _CONTROL,
    Column("n", "integer", "Participants analysed in the arm"),
    Column("n_control", "integer", "Participants analysed in the control"),
    Column("estimate", "number", "Arm minus control"),
    *_ENDS,
    Column("statistic", "number", ", or ".join(_STATISTICS)),
    Column("df", "number", "The degrees of freedom of t"),
    Column("p", "number", "Two-sided, unadjusted", "0 to 1"),
    Column("p_adjusted", "number", "By Holm's method, within the family", "0 to 1"),
    Column("hedges_g", "number", "The difference in pooled SDs, corrected for small samples"),
    _NOTE,
    Column(
        "p_randomisation",
        "number",
        "The studentised randomisation test's p, two-sided and unadjusted, on the observed values. "
        "Empty where the arms are large enough to do without it.",
        "0 to 1",
    ),
    Column(
        "significant",
        "boolean",
        "Whether a difference is claimed: the larger of p and p_randomisation, adjusted by Holm's "
        "method within the family, is below alpha",
    ),
    Column("sample", "text", "Who is analysed, such as intention to treat or complete cases"),
]
_ARMS = [
    _OUTCOME,
    _ARM,
    Column("n", "integer", "Participants who have the outcome"),
    Column("mean", "number", "Their mean"),
    *_ENDS,
    Column("sd", "number", "Their standard deviation"),
    _NOTE,
    Column("missing", "integer", "Participants who were assigned and lack the outcome"),
    Column("do_nothing", "number", "What an idle agent scores on the scenarios that the arm met"),
]
_ANOVA = [
    _OUTCOME,
    _N,
    Column("statistic", "number", "Welch's F, over all arms"),
    Column("df", "number", "Its first degrees of freedom"),
    Column("df_error", "number", "Its second degrees of freedom"),
    _P,
    _NOTE,
    Column(
        "significant",
        "boolean",
        "Whether p is below alpha and, if an arm is small, some pair of arms differs significantly "
        "with Bonferroni's correction",
    ),
]
_RELIABILITY = [
    Column("scale", "text", "The scale"),
    Column("items", "integer", "How many questions it averages"),
    _N,
    Column("alpha", "number", "Cronbach's alpha", "at most 1"),
    *_ENDS,
    _NOTE,
]
_MISSING = [
    _OUTCOME,
    _ARM,
    _CONTROL,
    _TEST,
    Column("missing", "integer", "Participants in the arm who lack the outcome"),
    Column("missing_control", "integer", "Participants in the control who lack it"),
    *_with_interval("complete_cases", "The difference of the observed means"),
    *_with_interval("imputed", "The difference of means over everyone, by multiple imputation"),
    *_with_interval(
        "lowest", "With the arm's missing at the minimum, the control's at the maximum"
    ),
    *_with_interval(
        "highest", "With the arm's missing at the maximum, the control's at the minimum"
    ),
    Column("tipping_point", "number", "The shift of imputed values that changes the conclusion"),
    Column("tipping_mean", "number", "What the arm's missing average at that point"),
    Column("tipping_mean_control", "number", "What the control's missing average at that point"),
]
_GAPS = [
    _OUTCOME,
    _ARM,
    *_with_interval("people", "The participants' mean, as in arms.csv unless it is imputed"),
    *_with_interval("panel", "The mean of the held-out simulators' means", "95% bootstrap"),
    *_with_interval("gap", "Participants minus panel", "95% bootstrap"),
]
_TRANSFER = [
    _OUTCOME,
    _ARM,
    _CONTROL,
    _TEST,
    Column("confidence", "number", "The level of the family-adjusted intervals", "0 to 1"),
    *_with_interval("people", "Arm minus control, with participants", "family-adjusted"),
    *_with_interval("panel", "Arm minus control, on held-out simulators", "family-adjusted"),
    *_with_interval("difference", "Participants minus panel"),
    Column("verdict", "text", "Whether the panel's prediction held", ", ".join(Verdict)),
]
_RANKS = [
    _OUTCOME,
    Column("simulator", "text", "The simulator"),
    Column("use", "text", "What it was used for", "training, selection, held-out"),
    Column("error", "number", "The mean distance of its contrasts from the participants'"),
    Column("rank", "integer", "1 is the closest"),
    Column("rank_ci_low", "integer", "The lower end of the rank's 95% bootstrap interval"),
    Column("rank_ci_high", "integer", "The upper end of the rank's 95% bootstrap interval"),
]


def result_sheets(snapshot: Snapshot, results: Results) -> list[Sheet]:
    """A table that would have no rows is left out."""
    arms = [
        row
        | {
            "missing": results.data[row["outcome"]].missing(row["arm"]),
            "do_nothing": snapshot.do_nothing(row["outcome"], row["arm"]),
        }
        for row in results.arm_rows
    ]
    anovas = [{"outcome": name} | asdict(one) for name, one in results.anovas.items()]
    scales = [{"scale": name} | asdict(one) for name, one in results.reliabilities]
    sheets = [
        _contrasts_sheet("contrasts.csv", results.primary),
        _contrasts_sheet("contrasts-per-protocol.csv", results.per_protocol),
        _contrasts_sheet("contrasts-adjusted.csv", results.adjusted),
        Sheet("arms.csv", _ARMS, arms),
        Sheet("anova.csv", _ANOVA, anovas),
        Sheet("reliability.csv", _RELIABILITY, scales),
        Sheet("missing-data.csv", _MISSING, list(_missing_rows(results))),
        *_transfer_sheets(results, snapshot.post_hoc),
    ]
    return [sheet for sheet in sheets if sheet.rows]


def later_contrasts_sheet(later: Snapshot) -> Sheet:
    """The exploratory contrasts that take in what came after the data lock."""
    return labelled(_contrasts_sheet("contrasts.csv", later.analyse().primary), later.labels)


def _contrasts_sheet(file: str, tested: Sequence[ContrastResult]) -> Sheet:
    return Sheet(file, _CONTRAST, [one.row for one in tested])


def _missing_rows(results: Results) -> Iterator[Row]:
    for one in results.sensitivities.values():
        tipping = ("tipping_point", "tipping_mean", "tipping_mean_control")
        yield (
            one.comparison.model_dump()
            | {"missing": one.missing, "missing_control": one.missing_control}
            | _flat(one, "complete_cases", "imputed", "lowest", "highest")
            | dict(
                zip(tipping, astuple(one.tipping_point), strict=True) if one.tipping_point else ()
            )
        )


def _transfer_sheets(results: Results, post_hoc: bool | None) -> list[Sheet]:
    transfers = results.transfers.items()
    gaps = [
        {"outcome": name, "arm": arm.arm} | _flat(arm, "people", "panel", "gap")
        for name, one in transfers
        for arm in one.arms
    ]
    verdicts = [
        row.comparison.model_dump()
        | {"confidence": row.confidence, "verdict": row.verdict}
        | _flat(row, "people", "panel", "difference")
        for _, one in transfers
        for row in one.contrasts
    ]
    ranks = [
        {
            "outcome": name,
            "simulator": rank.simulator.name,
            "use": rank.simulator.use,
            "error": rank.error,
            "rank": rank.rank,
            "rank_ci_low": rank.best,
            "rank_ci_high": rank.worst,
        }
        for name, one in transfers
        for rank in one.ranks
    ]
    tables = {
        "gaps.csv": (_GAPS, gaps),
        "transfer.csv": (_TRANSFER, verdicts),
        "simulator-ranks.csv": (_RANKS, ranks),
    }
    return [
        Sheet(file, [*columns, _POST_HOC], [row | {"post_hoc": post_hoc} for row in rows])
        for file, (columns, rows) in tables.items()
    ]


def _flat(owner: object, *names: str) -> Row:
    row: Row = {}
    for name in names:
        found: Interval | Contrast | None = getattr(owner, name)
        if found:
            ends = {f"{name}_ci_low": found.ci_low, f"{name}_ci_high": found.ci_high}
            row |= {name: found.estimate, **ends}
    return row
