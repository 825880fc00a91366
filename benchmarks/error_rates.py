"""Simulates whole studies with known truths, and counts how often the analysis is wrong.

    python benchmarks/error_rates.py [--only small-arms|worlds] [--studies N] [--json]

Each cell of small arms is run up to that often with no effect. Each world is run that often with
no effect, and as often again with one. Every number is made up, and a seed is a position in a list.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

from study.analysis.planned import ContrastResult, registered
from study.analysis.results import Results
from study.analysis.sample import OutcomeData, by_outcome
from study.protocol.analysis_spec import AnalysisSpec, Comparison, Simulator, Trait, Variable
from study.protocol.outcomes import AnalysisPlan
from study.stats.hypothesis_tests import TESTS
from study.stats.pairs import Pair

ARMS = ("control", "a", "b", "c")
PER_ARM = EPISODES = 40
DROPOUT = np.array([0.05, 0.10, 0.20, 0.30])
# On the probit scale. The simulators are too generous, and overstate the effects.
EFFECTS = np.array([0, 0.2, 0.4, 0.6])
SIMULATOR_BIASES, EXAGGERATION = (0.2, 0.5, 0.8), 1.5
SCENARIO_SD, TRAIT_SLOPE = 0.6, 0.6
SMALLEST_EFFECT = 0.1
GIFTS, GIFT_CHANCES = np.array([0.1, 0.25, 0.5, 1, 2]), [0.15, 0.2, 0.25, 0.25, 0.15]


@dataclass(frozen=True)
class World:
    test: str
    # 1 for people who have no pool. The panel then plays personas.
    scenarios: int
    # The control's chance of giving anything, or of success.
    rate: float
    binary: bool = False
    # People with a high trait both give more and drop out more, and the trait is adjusted for.
    imputed: bool = False


WORLDS = {
    "donations, 75% zero, Welch": World("welch", 1, 0.25),
    "donations, 10 scenarios, Mann–Whitney": World("mann-whitney", 10, 0.25),
    "donations, 10 scenarios, regression": World("ols", 10, 0.25),
    "donations, dropout by trait, imputed": World("welch", 1, 0.25, imputed=True),
    "donations, 30 scenarios, imputed": World("ols", 30, 0.25, imputed=True),
    "success, 30 scenarios, Fisher": World("fisher", 30, 0.43, binary=True),
}


def design_of(world: World) -> AnalysisSpec:
    return AnalysisSpec(
        title="A simulated study",
        arms=ARMS,
        outcomes=[
            Variable(
                name="y",
                label="y",
                binary=world.binary,
                objective=True,
                smallest_effect=SMALLEST_EFFECT,
            )
        ],
        comparisons=[
            Comparison(outcome="y", arm=arm, control=ARMS[0], test=world.test, family="y")
            for arm in ARMS[1:]
        ],
        analysis=AnalysisPlan(missing="multiple-imputation", covariates=["trait"])
        if world.imputed
        else AnalysisPlan(),
        traits=[Trait(name="trait", label="Trait", numeric=True)],
        simulators=[
            Simulator(name=f"s{bias}", family=f"f{bias}", use="held-out")
            for bias in SIMULATOR_BIASES
        ],
    )


def simulate(world: World, effects: np.ndarray, rng: np.random.Generator):
    """Return the participants, the panel's episodes, and the true means of each by arm."""
    spread = np.sqrt(1 + SCENARIO_SD**2 + TRAIT_SLOPE**2)
    base, size = special.ndtri(world.rate) * spread, 1 if world.binary else GIFTS @ GIFT_CHANCES
    pool = world.scenarios if world.scenarios > 1 else EPISODES
    difficulty = rng.normal(0, SCENARIO_SD, pool)
    arm, turn = np.tile(np.arange(len(ARMS)), PER_ARM), np.repeat(np.arange(PER_ARM), len(ARMS))

    def outcomes(shift, context):
        trait = rng.normal(size=len(arm))
        gives = base + shift[arm] + context + TRAIT_SLOPE * trait + rng.normal(size=len(arm)) > 0
        amounts = 1 if world.binary else rng.choice(GIFTS, len(arm), p=GIFT_CHANCES)
        return gives * amounts * 1.0, trait

    def truth(shift):
        return special.ndtr((base + shift) / spread) * size

    pooled = world.scenarios > 1
    own = difficulty[turn % pool] if pooled else rng.normal(0, SCENARIO_SD, len(arm))
    y, trait = outcomes(effects, own)
    leaves = DROPOUT[arm] * (2 * special.ndtr(trait) if world.imputed else 1)
    people = pd.DataFrame(
        {
            "arm": np.array(ARMS)[arm],
            "scenario": (turn % world.scenarios).astype(str),
            "included": True,
            "trait": trait,
            "y": np.where(rng.random(len(arm)) < leaves, np.nan, y),
        }
    )
    shifts = {f"s{bias}": bias + EXAGGERATION * effects for bias in SIMULATOR_BIASES}
    panel = [
        {"arm": ARMS[a], "simulator": name, "scenario": str(t % pool), "episode": t, "y": value}
        for name, shift in shifts.items()
        for a, t, value in zip(arm, turn, outcomes(shift, difficulty[turn % pool])[0], strict=True)
    ]
    return people, panel, truth(effects), np.mean([truth(one) for one in shifts.values()], axis=0)


def run(world: World, studies: int, seed: int = 0) -> dict[str, list[bool]]:
    """Return, for each kind of claim, whether it was right each time that it was made."""
    design, right = design_of(world), defaultdict(list)
    for number in range(2 * studies):
        effects = EFFECTS * (number % 2)
        people, panel, true, simulated = simulate(
            world, effects, np.random.default_rng([seed, number])
        )
        results = Results(design, people, panel)
        transfer = results.transfers["y"]
        if not effects.any():
            right["tests"].append(not any(one.contrast.significant for one in results.primary))
            right["verdicts"].append(
                all(one.verdict == "inconclusive" for one in transfer.contrasts)
            )
        else:
            # Every true effect is a gain on the panel, and a smaller one with people.
            for one, effect in zip(transfer.contrasts, true[1:] - true[0], strict=True):
                wrong = {"reversed"}
                if effect >= SMALLEST_EFFECT:
                    wrong.add("did not transfer")
                right["verdicts on effects"].append(one.verdict not in wrong)
        gaps = true - simulated
        claims = {
            "contrasts": zip(
                [one.contrast for one in results.primary], true[1:] - true[0], strict=True
            ),
            "gaps": zip([one.gap for one in transfer.arms], gaps, strict=True),
            "differences": zip(
                [one.difference for one in transfer.contrasts], gaps[1:] - gaps[0], strict=True
            ),
        }
        for kind, pairs in claims.items():
            right[kind] += [
                bool(found.ci_low <= value <= found.ci_high)
                for found, value in pairs
                if found and found.ci_low is not None
            ]
    return right


def summary(right: dict[str, list[bool]]) -> dict:
    errors = stats.binomtest(right["tests"].count(False), len(right["tests"]))
    return {
        "family_wise_error": errors.statistic,
        "family_wise_error_interval": [round(end, 4) for end in errors.proportion_ci()],
        "false_verdicts": 1 - np.mean(right["verdicts"]),
        "denied_effects": 1 - np.mean(right["verdicts on effects"]),
        **{
            f"{kind}_covered": np.mean(right[kind]) if right[kind] else None
            for kind in ("contrasts", "gaps", "differences")
        },
    }


@dataclass(frozen=True)
class SmallArms:
    """Two arms that don't differ, met in five scenarios, with one covariate."""

    outcome: str
    # How many have the outcome. With imputation, half as many again were assigned and lack it.
    n: int
    n_control: int
    imputed: bool

    @property
    def tests(self) -> tuple[str, ...]:
        return tuple(
            name for name, one in TESTS.items() if self.outcome == "binary" or not one.binary_only
        )


SIZES = [(n, control) for n in (3, 5, 10, 15, 20, 30) for control in (40, n)] + [(30, 120)]
SMALL_ARMS = [
    SmallArms(outcome, *sizes, imputed)
    for sizes, outcome, imputed in product(
        SIZES, ("mostly zero", "binary", "Likert"), (False, True)
    )
]
# Of the answers 1 to 7, which crowd the top as ratings do.
LIKERT_CHANCES = [0.03, 0.05, 0.07, 0.10, 0.20, 0.30, 0.25]
# This many studies are the outcomes of one table, since making a table takes longer than a test.
BATCH = 25
TARGET = 0.06


def small_studies(cell: SmallArms, rng: np.random.Generator) -> tuple[AnalysisSpec, pd.DataFrame]:
    """Return a batch of studies. Each test is a family of its own, which is the least strict."""
    sizes = cell.n_control, cell.n
    turn = np.concatenate([rng.permutation(n + n // 2 * cell.imputed) for n in sizes])
    arm = np.repeat([0, 1], [n + n // 2 * cell.imputed for n in sizes])
    scenario, trait = (np.arange(len(arm)) % 5), rng.normal(size=len(arm))
    latent = rng.normal(0, SCENARIO_SD, (BATCH, 5))[:, scenario] + TRAIT_SLOPE * trait
    latent += rng.normal(size=latent.shape)
    quantile = special.ndtr(latent / np.sqrt(1 + SCENARIO_SD**2 + TRAIT_SLOPE**2))
    if cell.outcome == "Likert":
        values = 1.0 + np.searchsorted(np.cumsum(LIKERT_CHANCES), quantile)
    else:
        binary = cell.outcome == "binary"
        values = (quantile > 0.75) * (
            1.0 if binary else rng.choice(GIFTS, latent.shape, p=GIFT_CHANCES)
        )
    values[:, turn >= np.array(sizes)[arm]] = np.nan
    names = [f"y{number}" for number in range(BATCH)]
    design = AnalysisSpec(
        title="Simulated studies",
        arms=ARMS[:2],
        outcomes=[
            Variable(name=name, label=name, binary=cell.outcome == "binary") for name in names
        ],
        comparisons=[
            Comparison(outcome=name, arm=ARMS[1], control=ARMS[0], test=test, family=name + test)
            for name, test in product(names, cell.tests)
        ],
        analysis=AnalysisPlan(
            missing="multiple-imputation" if cell.imputed else "complete-cases",
            covariates=["trait"],
        ),
        traits=[Trait(name="trait", label="Trait", numeric=True)],
    )
    people = {"arm": np.array(ARMS)[arm], "scenario": scenario.astype(str), "trait": trait}
    return design, pd.DataFrame(people | dict(zip(names, values, strict=True)) | {"included": True})


@cache
def unadjusted_p(test: str, values: tuple[float, ...], control_values: tuple[float, ...]):
    return TESTS[test].run(Pair.of({"a": values, "b": control_values}, "a", "b")).p


def registered_p(data: OutcomeData, one: Comparison) -> float | None:
    if TESTS[one.test].adjusts or data.design.analysis.imputes(one.test):
        return registered(data, one)[0].p
    cells = (tuple(sorted(data.cell(arm))) for arm in (one.arm, one.control))
    return unadjusted_p(one.test, *cells)


def claims(design: AnalysisSpec, people: pd.DataFrame) -> list[ContrastResult]:
    """Return what the report says of each test whose own p is below alpha, as a claim needs."""
    data = by_outcome(design, people)
    rejecting = [
        one
        for one in design.comparisons
        if (p := registered_p(data[one.outcome], one)) is not None and p < 0.05
    ]
    outcomes = [design.outcome(name) for name in dict.fromkeys(one.outcome for one in rejecting)]
    reduced = design.model_copy(update={"comparisons": rejecting, "outcomes": outcomes})
    return Results(reduced, people).primary


def false_claims(cell: SmallArms, most: int, seed: int = 0) -> list[dict]:
    """Return a row for each test: how often its own p was below alpha, and a claim was made.

    It stops at a whole thousand of studies once each test's 99% interval is below the target.
    """
    rejected, claimed, studies = Counter(), Counter(), 0
    while studies < most:
        tested = claims(*small_studies(cell, np.random.default_rng([seed, studies])))
        rejected.update(one.comparison.test for one in tested)
        claimed.update(one.comparison.test for one in tested if one.contrast.significant)
        studies += BATCH
        if studies % 1000 == 0:
            worst = stats.binomtest(max(claimed.values(), default=0), studies)
            if worst.proportion_ci(0.99).high < TARGET:
                break
    return [
        asdict(cell)
        | {"test": test, "studies": studies}
        | {"p_below_alpha": rejected[test] / studies, "false_claims": claimed[test] / studies}
        for test in cell.tests
    ]


def small_arms(studies: int) -> list[dict]:
    rows = []
    for seed, cell in enumerate(SMALL_ARMS):
        rows += (found := false_claims(cell, studies, seed))
        print(*map(json.dumps, found), sep="\n", file=sys.stderr, flush=True)
    return rows


def worlds(studies: int) -> list[dict]:
    return [
        {"world": name} | summary(run(world, studies, seed))
        for seed, (name, world) in enumerate(WORLDS.items())
    ]


def main() -> None:
    parts = {"small-arms": (small_arms, 8000), "worlds": (worlds, 1000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--studies", type=int, help="up to 8,000 a cell, and 1,000 a world")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    found = {
        name: part(arguments.studies or studies)
        for name, (part, studies) in parts.items()
        if arguments.only in (None, name)
    }
    if arguments.json:
        print(json.dumps(found))
        return
    for rows in found.values():
        print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
