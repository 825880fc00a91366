import json

import pandas as pd
import pingouin
import pytest

from study.analysis.results import Results
from study.analysis.secondary import checkpoint_spreads, reliability
from study.protocol.analysis_spec import ScaleItems
from tests.support.analysis_studies import HALIE_ARMS, analysed, design, halie, table
from tests.support.needs import shared


def oracle(key):
    return json.loads(shared("oracles/statistics/expected.json").read_text())[key]


def test_welchs_anova_agrees_with_r():
    found = Results(design(HALIE_ARMS), halie()).anovas["y"]

    figures = {"F": found.statistic, "df1": found.df, "df2": found.df_error, "p": found.p}
    assert figures == pytest.approx(oracle("welch_anova_quality"), abs=1e-9)


@pytest.mark.parametrize("lonely", [False, True])
def test_the_regression_agrees_with_r_also_beside_a_scenario_of_one(lonely):
    rows = halie()
    if lonely:
        rows = pd.concat([rows, rows[:1].assign(scenario=999, y=5)], ignore_index=True)

    adjusted = [one.contrast for one in Results(design(HALIE_ARMS), rows).adjusted]

    for found, expected in zip(
        adjusted, oracle("ols_quality_with_scenario_effects_hc2"), strict=True
    ):
        se = found.estimate / found.statistic
        figures = {"arm": found.arm, "estimate": found.estimate, "se": se, "df": found.df}
        assert figures == pytest.approx(expected, abs=1e-9)


def test_a_covariate_takes_up_what_it_explains_and_may_be_missing():
    # R: coef(lm(y ~ arm + age + lacks + kind)), with the missing age as 0 and lacks = 1.
    rows = table({"a": [1, 2.5, 2.9, 4.2, 5, 3], "b": [3.1, 4, 5.2, 6, 6.8, 9]}).assign(
        age=[20, 30, 40, 50, 60, None, 25, 35, 45, 55, 65, None], kind=[*"xyxyxy", *"yyxxyx"]
    )
    traits = [
        {"name": "age", "label": "Age", "numeric": True},
        {"name": "kind", "label": "Kind", "numeric": False},
    ]
    plan = design(["a", "b"], test="ols", traits=traits, analysis={"covariates": ["age", "kind"]})

    found = Results(plan, rows).primary[0].contrast

    assert (found.estimate, found.df) == pytest.approx((2.2160041841, 7))


@pytest.mark.parametrize(
    ("scenarios", "reason"),
    [
        ("pppqqq", "can't be told apart"),
        ("pqrstu", "too few participants"),
        ("pqrpqr", "no variance is left"),
    ],
)
def test_a_regression_that_can_not_be_fitted_says_why(scenarios, reason):
    rows = table({"a": [1, 2, 4], "b": [2, 3, 5]}).assign(scenario=list(scenarios))

    found = Results(design(["a", "b"], test="ols"), rows).primary[0].contrast

    assert reason in found.note
    assert found.p is None


@pytest.mark.parametrize("flat", [[3, 3], [1e-200, 2e-200]])
def test_an_anova_names_the_arm_that_stops_it(flat):
    assert analysed({"a": [1, 2], "b": flat}).anovas["y"].note == "not estimable: b has no variance"


def test_cronbachs_alpha_recodes_reversed_items_and_agrees_with_r():
    # R: psych::alpha(data.frame(a, b, 8 - c))$feldt
    answers = pd.DataFrame(
        {
            "a": [1, 2, 3, 4, 5, 6, 7, 4, 1, 7],
            "b": [2, 1, 4, 4, 6, 5, 7, 3, None, 1],
            "c": [6, 7, 5, 3, 4, 1, 2, 4, 1, 7],
            "included": [True] * 9 + [False],
        }
    )

    found = reliability(ScaleItems(label="S", items=["a", "b", "c"], reversed=["c"]), answers)

    assert (found.n, found.ci_low, found.alpha, found.ci_high) == pytest.approx(
        (8, 0.822108795913, 0.947368421053, 0.988548629765)
    )
    # The interval is our own, since pingouin's is rounded.
    _, rounded = pingouin.cronbach_alpha(answers[:8][["a", "b", "c"]] * [1, 1, -1])
    assert list(rounded) == [0.822, 0.989]


def test_the_spread_is_between_an_arms_checkpoints():
    rows = table({"a": [1, 1, 2, 2], "b": [1, 3, 5, 7]}).assign(checkpoint=[1] * 6 + [2, 2])

    (spread,) = checkpoint_spreads(Results(design(["a", "b"]), rows).data["y"])

    assert (spread.arm, [one.mean for one in spread.by_checkpoint.values()]) == ("b", [2, 6])
    assert spread.sd == pytest.approx(8**0.5)
