"""What a report may claim from few values."""

import json
import re
import tarfile
from pathlib import Path

import pytest

from benchmarks.error_rates import SmallArms, false_claims
from study.analysis.results import Results
from study.export.result_sheets import result_sheets
from study.export.verify import verify
from tests.study.analysis.test_transfer import gain, transfer
from tests.study.reports.test_report import found, section, snapshot
from tests.support.analysis_studies import analysed, design, table
from tests.support.cli import sim2human
from tests.support.synthetic_study import read_rows

GIFTS = [0] * 30 + [0.25, 0.5, 0.5, 1, 1, 1, 1, 2, 2, 2]
DOLLARS = {"minimum": 0, "maximum": 2, "smallest_effect": 0.15, "objective": True}
IMPUTE = {"missing": "multiple-imputation"}
# Version 0.1.0 made this from a made-up table. It imputes from five zeros, and has a panel.
OLD_EXPORT = Path(__file__).with_name("small-arms-0.1.0.tar.xz")
PROTOCOL = """\
title = "T"
arms = ["old", "new"]
outcomes = [{ name = "y", primary = true, minimum = 0, maximum = 2 }]
contrasts = [{ outcome = "y", control = "old", test = "welch" }]
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (GIFTS, [0, 0, 0], {}),
        (GIFTS, [0, 0, 0], {"test": "ols"}),
        ([0] * 40, [0, 0, 0, 1], {"test": "mann-whitney"}),
        ([0] * 30 + [1] * 10, [0] * 5 + [None] * 35, {"analysis": IMPUTE}),
    ],
)
def test_what_chance_often_gives_is_no_finding(old, new, changes):
    text = found({"old": old, "new": new}, **changes)

    assert "No difference was shown" in text
    assert "a claim also needs the randomisation test" in text


def test_a_clear_difference_between_small_arms_is_still_found():
    text = found({"old": [0, 0.25, 0, 0.5, 0], "new": [1, 2, 1.5, 2, 1.75]})

    # Two of the choose(10, 5) reassignments are as far apart.
    assert re.search(r"higher with new than with old \(.*randomisation p = 0.008\)", text)


def test_the_secondary_analyses_follow_the_same_rule():
    # R: oneway.test gives 0.004, but three values this low are common.
    cells = {"old": [0, 0, 0, 1] * 10, "new": [0, 0.1, 0, 0], "same": [0, 0, 0, 1] * 10}
    taken = snapshot(cells, exclusions=["a rule"])
    for turn, row in enumerate(taken.participants):
        row["scenario"] = f"s{turn % 3}"
    results = taken.analyse()

    secondary = [results.per_protocol[0].contrast, results.adjusted[0].contrast]
    for one in [*secondary, results.anovas["y"]]:
        assert (one.p < 0.025, one.significant) == (True, False)
    tables = [one for one in section("robustness", taken).blocks if hasattr(one, "rows")]
    assert "*" not in str([one.rows for one in tables])


def test_the_anova_of_small_arms_is_significant_where_a_pair_differs():
    cells = {"a": [1, 2, 3, 4, 5], "b": [2, 3, 4, 5, 6], "c": [11, 12, 13, 14, 15]}

    assert analysed(cells).anovas["y"].significant


@pytest.mark.parametrize(
    ("seen", "sample"),
    [
        ([0, 1] * 4 + [0], "complete cases"),
        ([0] * 20, "complete cases"),
        ([0, 1] * 5, "intention to treat, imputed"),
    ],
)
@pytest.mark.parametrize("test", ["welch", "ols"])
def test_nothing_is_imputed_from_few_or_constant_values(seen, sample, test):
    results = analysed({"old": GIFTS, "new": seen + [None] * 20}, test=test, analysis=IMPUTE)

    (checked,) = results.sensitivities.values()
    assert results.primary[0].sample == sample
    assert (checked.imputed.estimate is None) is (sample == "complete cases")


def test_a_finding_says_why_nothing_was_imputed():
    text = found({"old": GIFTS, "new": [0] * 5 + [None] * 35}, analysis=IMPUTE)

    assert "It is of complete cases, as new has under 10 values to impute from." in text


def test_the_tipping_point_needs_the_randomisation_test_too():
    # Four zeros against these gifts are no finding, and nor is any fourth value.
    results = analysed({"old": GIFTS, "new": [0, 0, 0, None]}, outcome=DOLLARS)

    assert [one.tipping_point for one in results.sensitivities.values()] == [None]
    assert results.primary[0].contrast.p < 0.05


@pytest.mark.parametrize(
    ("old", "new", "excludes"),
    [
        ([0] * 9 + [0.25], [0] * 10, False),
        ([0] * 995 + [0.1] * 5, [0] * 1000, False),
        # R's interval is −0.07 to 0.04, but ten people easily miss the one in eight who gives $2.
        ([0] * 9 + [0.25], [0] * 9 + [0.1], False),
        ([0] * 199 + [0.25], [0] * 199 + [0.1], True),
    ],
)
def test_no_effect_is_ruled_out_from_values_that_hardly_vary(old, new, excludes):
    cells = {"old": old, "new": new}

    text = found(cells, outcome=DOLLARS)
    (row,) = transfer(
        cells, {"s": {"old": [0, 0.5] * 15, "new": [1, 2] * 15}}, outcome=DOLLARS
    ).contrasts

    assert ("excludes any difference" in text) is excludes
    assert ("Too few values vary to rule out" in text) is not excludes
    assert row.verdict == ("did not transfer" if excludes else "inconclusive")


def test_a_verdict_rules_out_no_effect_from_a_variance_of_zero():
    flat = {"a": [0] * 1000, "b": [0] * 999 + [0.1]}

    of_people = transfer(flat, {"s": gain(1, 2)}, outcome=DOLLARS)
    of_the_panel = transfer(gain(1, 0), {"s": flat}, outcome=DOLLARS)

    assert [one.contrasts[0].verdict for one in (of_people, of_the_panel)] == ["inconclusive"] * 2


def test_three_zeros_do_not_reverse_the_panel():
    (row,) = transfer({"a": GIFTS, "b": [0, 0, 0]}, {"s": gain(1, 2)}, outcome=DOLLARS).contrasts

    assert row.verdict == "inconclusive"


def test_one_small_gift_does_not_show_a_gap():
    cells = {"a": GIFTS, "b": [0, 0, 0, 0, 0.1]}

    gap = transfer(cells, {"s": {"a": GIFTS, "b": GIFTS * 5}}, outcome=DOLLARS).arms[1].gap

    assert gap.ci_low < 0 < gap.ci_high


def test_a_mean_has_one_interval_and_it_is_inside_the_scale():
    cells = {"old": [0] * 10 + [0.25, 2], "new": [2] * 10 + [1.75, 0]}
    taken = snapshot(cells, {"old": GIFTS, "new": GIFTS})

    sheets = {sheet.file: sheet.rows for sheet in result_sheets(taken, taken.analyse())}

    # R: t.test(old) gives −0.178 to 0.553.
    expected = [pytest.approx(ends) for ends in [(0, 0.553025872386), (2 - 0.553025872386, 2)]]
    assert [(row["ci_low"], row["ci_high"]) for row in sheets["arms.csv"]] == expected
    assert [(row["people_ci_low"], row["people_ci_high"]) for row in sheets["gaps.csv"]] == expected


def test_an_id_that_the_recruiter_does_not_know_lacks_no_outcome():
    rows = table({"old": [1, 2, 3], "new": [2, 3, 4, None]}).assign(status="completed")
    rows.loc[6, ["status", "included"]] = "unrecognised", False

    results = Results(design(["old", "new"]), rows)

    assert (results.primary[0].sample, results.sensitivities) == ("intention to treat", {})


def failures(folder):
    return {check.name: check for check in verify(folder) if check.result == "failed"}


def test_verify_checks_the_claim(tmp_path):
    lines = [f"old,{value}\n" for value in GIFTS] + ["new,0\n"] * 3
    (path := tmp_path / "table.csv").write_text("arm,y\n" + "".join(lines))
    (plan := tmp_path / "plan.toml").write_text(PROTOCOL)
    sim2human("import", path, "--protocol", plan, "--out", out := tmp_path / "out")

    (row,) = read_rows(contrasts := out / "contrasts.csv")
    assert (float(row["p_randomisation"]), row["significant"]) == (pytest.approx(0.445912), "false")
    assert failures(out) == {}

    contrasts.write_bytes(contrasts.read_bytes().replace(b"false,intention", b"true,intention"))
    assert "significant is true" in failures(out)["contrasts.csv"].differences[0]

    # Nor does it pass for an export of the first release, whose tables had no such column.
    design = json.loads((out / "analysis-plan.json").read_text())
    del design["analysis_version"]
    (out / "analysis-plan.json").write_text(json.dumps(design))
    assert "contrasts.csv" in failures(out)


def test_an_older_export_is_verified_by_the_rules_that_made_it(tmp_path):
    with tarfile.open(OLD_EXPORT) as archive:
        archive.extractall(tmp_path, filter="data")

    checks = {check.name: check for check in verify(tmp_path)}

    assert [name for name, check in checks.items() if check.result == "failed"] == []
    assert "with no rule for small samples" in checks["contrasts.csv"].detail


def test_the_benchmark_counts_the_reports_claims():
    rows = false_claims(SmallArms("mostly zero", 3, 40, imputed=False), 100)

    welch = next(row for row in rows if row["test"] == "welch")
    assert welch["p_below_alpha"] > 0.2
    assert max(row["false_claims"] for row in rows) <= 0.06
