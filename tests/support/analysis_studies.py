"""Designs and tables for the analysis, with no protocol behind them."""

import pandas as pd

from study.analysis.results import Results
from study.protocol.analysis_spec import AnalysisSpec
from tests.support.needs import shared


def design(arms, *, test="welch", outcome=None, **changes):
    """One outcome, `y`, and each later arm against the first."""
    return AnalysisSpec.model_validate(
        {
            "title": "A test",
            "arms": arms,
            "outcomes": [{"name": "y", "label": "Y", "primary": True} | (outcome or {})],
            "comparisons": [
                {"outcome": "y", "arm": arm, "control": arms[0], "test": test, "family": "y"}
                for arm in arms[1:]
            ],
        }
        | changes
    )


def table(cells, scenarios=1):
    """Every arm's nth value has the same scenario."""
    return pd.DataFrame(
        {"arm": arm, "scenario": f"s{turn % scenarios}", "included": True, "y": value}
        for arm, values in cells.items()
        for turn, value in enumerate(values)
    )


def analysed(cells, *, scenarios=1, panel=(), **changes):
    return Results(design(list(cells), **changes), table(cells, scenarios), panel)


def halie():
    rows = pd.read_csv(shared("oracles/statistics/halie.csv"))
    return rows.assign(y=rows["quality"].astype(float), included=True)


HALIE_ARMS = ["Jumbo", "Davinci", "InstructBabbage", "InstructDavinci"]
