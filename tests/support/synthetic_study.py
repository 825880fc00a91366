"""Seeded studies from elsewhere, and the comparison of a script's table with the export's."""

import csv
import os
import random
import shutil
import subprocess
import sys

import pytest

from study.protocol.analysis_spec import AnalysisSpec, Comparison, Trait, Variable
from study.protocol.outcomes import AnalysisPlan
from study.reports.snapshot import NOT_PREREGISTERED, Snapshot, Source
from study.stats.hypothesis_tests import TESTS
from tests.support.needs import require

HOSTILE = (
    "=1+1",
    'say "hi", \\n\'',
    "two\nlines",
    "NA",
    "007",
    "中文 é 😀",
    "<script>alert(1)</script>",
    "\\input{x} $a$ 5% #_&",
)
FIGURES = ("estimate", "ci_low", "ci_high", "statistic", "df", "p", "p_adjusted", "hedges_g")
FIGURES += ("p_randomisation",)
LABELS = ("simulated", "pilot", "exploratory")


def study(seed, *, sizes, missing="complete-cases", lost=0.2, scenarios=3, adjusted=True):
    """Return a Snapshot with every test. `sizes` has each arm's, and the control's first."""
    draw = random.Random(seed)
    pool = [f"{domain}-{number}" for number in range(scenarios) for domain in ("=shop", "air")]
    rows = [
        _participant(draw, arm, rank, draw.choice(pool) if pool else None, lost)
        for rank, (arm, size) in enumerate(sizes.items())
        for _ in range(size)
    ]
    draw.shuffle(rows)
    rows = [{"participant": f"p{number}"} | row for number, row in enumerate(rows)]
    columns = ["participant", *_participant(draw, "", 0, None, 0)]
    return Snapshot(
        _design(tuple(sizes), missing, adjusted),
        "2030-01-01T00:00:00.000+00:00",
        columns,
        rows,
        exploratory_because=NOT_PREREGISTERED,
        source=Source("table.csv", "0" * 64),
    )


def _design(arms, missing, adjusted):
    tests = {
        "amount": [name for name, test in TESTS.items() if not test.binary_only],
        "@rating 分": ("welch", "ols", "mann-whitney"),
        "success": ("fisher", "ols"),
        "shop": ("welch", "ols"),
        "flat": ("welch", "mann-whitney"),
    }
    traits = (
        Trait(name="age", label="Age", numeric=True),
        Trait(name="région", label="Region", numeric=False),
    )
    return AnalysisSpec(
        title=" ".join(HOSTILE),
        arms=arms,
        outcomes=tuple(
            Variable(
                name=name,
                label=name,
                primary=name == "amount",
                binary=name == "success",
                scenario_prefixes=("=shop-", "none-") if name == "shop" else (),
            )
            for name in tests
        ),
        comparisons=tuple(
            # Families cross outcomes, so that those of the flat one enlarge the others'.
            Comparison(
                outcome=name,
                arm=arm,
                control=arms[0],
                test=test,
                family={"welch": "NA", "ols": "-é"}.get(test, name),
            )
            for name, own in tests.items()
            for test in own
            for arm in arms[1:]
        ),
        analysis=AnalysisPlan(missing=missing, covariates=("age", "région") * adjusted),
        traits=traits,
        exclusions=("too quick",),
    )


def _participant(draw, arm, rank, scenario, lost):
    def maybe(value):
        return None if draw.random() < lost else value

    age, withdrew = draw.randint(18, 80), draw.random() < lost / 4
    outcomes = {
        "amount": maybe(round(draw.uniform(0, 2), 2) * (draw.random() < 0.4 + 0.1 * rank)),
        "@rating 分": maybe(draw.randint(3, 21) / 3 + rank - age // 20),
        "success": maybe(float(draw.random() < 0.2 + 0.2 * rank)),
        "shop": maybe(draw.gauss(rank, 1)) if "shop" in (scenario or "") else None,
        "flat": maybe(0.1),
    }
    return {
        "arm": arm,
        "scenario": scenario,
        "status": "withdrawn" if withdrew else "completed",
        "simulated": False,
        "included": not withdrew,
        "exclusion_reason": "withdrew" if withdrew else None,
        "per_protocol": not withdrew and draw.random() < 0.8,
        "age": maybe(age),
        "région": maybe(draw.choice(["NA", "007", "7"])),
        "comment": draw.choice([*HOSTILE, "ends in \\", "a\r\nb\rc", '\\"']),
    } | outcomes


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def rerun(folder, script, *, cwd=None):
    """Run a script as a reviewer would, in the plainest locale, and return its table."""
    if script.endswith(".R"):
        program = [require(shutil.which("Rscript"), "Rscript"), "--vanilla"]
    else:
        program = [sys.executable, "-X", "utf8=0", "-W", "error"]
    done = subprocess.run(
        [*program, folder / script if cwd else script],
        cwd=cwd or folder,
        env=os.environ | {"LC_ALL": "C", "LANG": "C", "PYTHONCOERCECLOCALE": "0"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return read_rows(folder / "contrasts-reproduced.csv")


def assert_same_table(reproduced, exported):
    def split(row):
        figures = {key: float(row[key]) for key in FIGURES if row[key]}
        # In a note, a script spells an arm as the CSV files do.
        words = row | {"note": row["note"].replace("'", "")}
        return figures, [cell for cell in words.items() if cell[0] not in (*figures, *LABELS)]

    for own, row in zip(reproduced, exported, strict=True):
        (figures, words), (expected, expected_words) = split(own), split(row)
        assert words == expected_words
        assert figures == pytest.approx(expected, rel=1e-6, abs=1e-9), words
