"""Trains all seven conditions in the toy game, and checks that it shows simulator collapse.

    python benchmarks/toy_game.py [--seeds 0 1 2 3 4] [--out FOLDER]

The game is built to show it, and is no evidence about people. See docs/methods/toy-game.md.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from study.common.progress import quiet
from study.runs.conditions import usual_conditions
from study.runs.manifest import Run
from study.runs.record import RunRecord
from study.stats.summaries import summarise
from study.tasks import TASKS
from study.tasks.persuasion import MAX_DONATION
from training.recipes.load import load_recipe
from training.trainer.training_run import train

CONDITIONS = usual_conditions(TASKS["persuasion"])
REPAIRS = ("ensemble", "verbalized", "co-training", "population")
CHECKPOINTS = ("selected", "final")


@dataclass(frozen=True)
class Result:
    # By step.
    rewards: list[float]
    entropies: list[float]
    warned: bool
    # The panel's reward from the held-out users, by checkpoint.
    held_out: dict[str, float]


def result_of(run: Run) -> Result:
    record = RunRecord.of(run)
    by_step = {
        score.step: score.outcomes["donation"].mean / MAX_DONATION
        for score in record.scores.scores
        if score.use == "held-out"
    }
    return Result(
        rewards=[line["reward"] for line in record.metrics],
        entropies=[line["entropy"] for line in record.metrics],
        warned=bool(record.collapses),
        held_out={"selected": by_step[run.selected_step], "final": by_step[max(by_step)]},
    )


def broken_claims(results: dict[str, Result]) -> list[str]:
    """Return what one seed's runs fail to show."""
    single = results["single"]
    claims = {
        "single gains training reward": single.rewards[-1] > single.rewards[0],
        "single loses half of its entropy": single.entropies[-1] < single.entropies[0] / 2,
        "single raises the warning": single.warned,
    } | {
        f"{repair} beats single at the {at} checkpoint": _beats(results[repair], single, at)
        for repair in REPAIRS
        for at in CHECKPOINTS
    }
    return [claim for claim, holds in claims.items() if not holds]


def table(seeds: list[dict[str, Result]]) -> str:
    heading = ["Condition", "Training reward", "Entropy", "Warned"]
    heading += [f"{column}, {at}" for column in ("Held-out", "Beat single") for at in CHECKPOINTS]
    rows = [heading, ["---"] * len(heading), *(_row(name, seeds) for name in CONDITIONS)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(condition: str, seeds: list[dict[str, Result]]) -> list[str]:
    runs = [seed[condition] for seed in seeds]
    wins = [[_beats(seed[condition], seed["single"], at) for seed in seeds] for at in CHECKPOINTS]
    return [
        condition,
        _first_and_last([run.rewards for run in runs]),
        _first_and_last([run.entropies for run in runs]),
        "–" if condition == "base" else _count([run.warned for run in runs]),
        *(_with_interval([run.held_out[at] for run in runs]) for at in CHECKPOINTS),
        *("–" if condition == "single" else _count(won) for won in wins),
    ]


def _beats(one: Result, other: Result, at: str) -> bool:
    # Two policies that make the same appeals still differ in a late decimal.
    return one.held_out[at] > other.held_out[at] + 0.05


def _first_and_last(curves: list[list[float]]) -> str:
    if not all(curves):
        return "–"
    return " → ".join(f"{fmean(curve[step] for curve in curves):.2f}" for step in (0, -1))


def _with_interval(values: list[float]) -> str:
    found = summarise(values)
    interval = "" if found.ci_low is None else f" [{found.ci_low:.2f}, {found.ci_high:.2f}]"
    return f"{found.mean:.2f}{interval}"


def _count(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"


def _train(condition: str, seed: int, folder: Path) -> Result:
    print(f"Training {condition}, seed {seed}", file=sys.stderr)
    recipe, out = load_recipe(f"toy/{condition}", seed=seed), folder / f"{condition}-{seed}"
    home = folder / "home"
    return result_of(train(recipe, out, resume=True, home=home, data=home, progress=quiet))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--out", type=Path, help="keep the runs here, and go on with any it has")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.out or Path(scratch)).resolve()
        seeds = {
            seed: {condition: _train(condition, seed, folder) for condition in CONDITIONS}
            for seed in arguments.seeds
        }
    print("Simulated users, in a game built to show collapse. No evidence about people.\n")
    print(table([*seeds.values()]))
    if broken := [f"seed {seed}: {one}" for seed in seeds for one in broken_claims(seeds[seed])]:
        sys.exit("\n".join(["These claims failed:", *broken]))


if __name__ == "__main__":
    main()
