"""Simulates whole studies with known truths, and counts how often the analysis is wrong.

    python benchmarks/error_rates.py [--studies 1000] [--json]

Each world is run that often with no effect, and as often again with one. Every number is made up.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from study.analysis.results import Results
from study.protocol.design import Comparison, Design, Simulator, Trait, Variable
from study.protocol.schema import AnalysisPlan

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


def design_of(world: World) -> Design:
    return Design(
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
                wrong = {"reversed", *["did not transfer"] * bool(effect >= SMALLEST_EFFECT)}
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
        "family_wise_error_interval": list(errors.proportion_ci()),
        "false_verdicts": 1 - np.mean(right["verdicts"]),
        "denied_effects": 1 - np.mean(right["verdicts on effects"]),
        **{
            f"{kind}_covered": np.mean(right[kind]) if right[kind] else None
            for kind in ("contrasts", "gaps", "differences")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    found = {
        name: summary(run(world, arguments.studies, seed))
        for seed, (name, world) in enumerate(WORLDS.items())
    }
    if arguments.json:
        print(json.dumps(found))
        return
    table = pd.DataFrame(found).T
    table["family_wise_error_interval"] = table["family_wise_error_interval"].map(
        lambda ends: f"{ends[0]:.3f} to {ends[1]:.3f}"
    )
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
