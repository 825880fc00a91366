"""Trains a set of conditions and seeds from one recipe, each into a folder of its own."""

import gc
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from study.common.documents import Document, read_json, validate
from study.common.errors import UserError
from study.common.files import make_folder, require_empty, write_text
from study.common.progress import Progress, quiet
from study.dialogue.episode import StopReason
from study.runs.conditions import OPTIONAL_TABLES, ConditionName, usual_conditions
from study.runs.conditions.base import Base
from study.runs.manifest import PANEL_FOLDER, Run, open_run
from study.simulators.scores import SCORES_FILE, read_scores
from study.tasks import TASKS
from training.conditions.requirements import check_without_models
from training.recipes.load import load_recipe
from training.recipes.schema import Recipe
from training.trainer.process_group import ProcessGroup
from training.trainer.run_setup import open_or_create, preflight, try_hosted_simulators
from training.trainer.training_run import lock_folder, train

logger = logging.getLogger(__name__)


SWEEP_FILE = "sweep.json"


class Planned(Document):
    condition: ConditionName
    # The base is not trained, so it is made once and has none.
    seed: int | None

    @property
    def name(self) -> str:
        return self.condition if self.seed is None else f"{self.condition}-{self.seed}"

    def recipe(self, reference: str) -> Recipe:
        try:
            return load_recipe(reference, condition=self.condition, seed=self.seed or 0)
        except UserError as error:
            raise UserError(f"For the condition {self.condition}, {error}") from None


class Sweep(Document):
    """Every run that a folder was ever asked for, so that none can quietly go missing."""

    format: Literal[1] = 1
    runs: tuple[Planned, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SWEEP_FILE
        if not os.path.isfile(path):  # noqa: PTH113
            return cls()
        return validate(cls, read_json(path), source=str(path))

    def write(self, folder: Path) -> None:
        write_text(folder / SWEEP_FILE, self.model_dump_json(indent=1) + "\n")

    def asked_for(
        self, reference: str, conditions: Sequence[str], seeds: Sequence[int]
    ) -> list[Planned]:
        """What is not given is as it was before. A seed's runs come together, base first."""
        base = load_recipe(reference, condition=Base.name)
        if self.runs and not conditions and not seeds:
            return list(self.runs)
        usual = usual_conditions(TASKS[base.task])
        conditions = conditions or [one.condition for one in self.runs] or usual
        seeds = seeds or [one.seed for one in self.runs if one.seed is not None] or [base.seed]
        runs = [Planned(condition=Base.name, seed=None)] if Base.name in conditions else []
        runs += [
            Planned(condition=condition, seed=seed)
            for seed in seeds
            for condition in conditions
            if condition != Base.name
        ]
        return list(dict.fromkeys(runs))


@dataclass(frozen=True)
class Swept:
    # All that the folder holds with their scores, whenever they were asked for.
    runs: list[Run]
    # Each of the others by its name, with the reason.
    left_out: dict[str, str]
    failed: list[str]


def sweep(
    reference: str,
    out: Path,
    *,
    conditions: Sequence[str],
    seeds: Sequence[int],
    resume: bool,
    home: Path,
    data: Path,
    progress: Progress,
    notify: Callable[[str], object],
) -> Swept | None:
    """With several processes, only the first process gets the result."""
    processes, failed = ProcessGroup(), []
    with ExitStack() as held:
        work: list[tuple[str, Recipe]] | None = None
        try:
            if processes.is_first:
                earlier = _open(out, resume)
                asked = earlier.asked_for(reference, conditions, seeds)
                work = _checked(reference, out, earlier, asked, home=home, data=data)
                make_folder(out)
                held.enter_context(lock_folder(out, wait_seconds=0))
                Sweep(runs=tuple(dict.fromkeys([*earlier.runs, *asked]))).write(out)
        except UserError:
            # The others are waiting to hear what to train.
            processes.gather([None])
            raise
        [told] = processes.gather([work] if processes.is_first else [])
        if told is None:
            return None
        for name, recipe in told:
            try:
                named = _named(progress, name)
                train(recipe, out / name, resume=True, home=home, data=data, progress=named)
            except Exception as error:
                # The other processes may be waiting for this one in the middle of a step.
                if processes.size > 1:
                    if isinstance(error, UserError):
                        raise UserError(_stops_all_processes(name, error)) from None
                    raise
                if not isinstance(error, UserError):
                    logger.exception("%s met an unexpected error.", name)
                failed.append(name)
                notify(f"{name} failed: {error}")
            # The last run's model must not stay in memory beside the next one's.
            gc.collect()
        # The first process may still be scoring the last run.
        with processes.first_writes() as is_first:
            return _collect(out, failed) if is_first else None


def _open(out: Path, resume: bool) -> Sweep:
    earlier = Sweep.read(out)
    if not earlier.runs:
        require_empty(out)
    elif not resume:
        raise UserError(
            f"{out} already holds a comparison's runs. Add --resume to go on or to add more, or "
            "use a new folder."
        )
    return earlier


def _checked(
    reference: str, out: Path, earlier: Sweep, asked: Sequence[Planned], *, home: Path, data: Path
) -> list[tuple[str, Recipe]]:
    """Return what is left to do, having refused now whatever would be refused later."""
    recipes, new = {}, {}
    for one in dict.fromkeys([*earlier.runs, *asked]):
        folder = out / one.name
        if (folder / "manifest.json").exists():
            # Even if it is not asked for now, since it will be compared with those that are.
            recipes[one] = recipe = _as_begun(one.recipe(reference), open_run(folder))
            open_or_create(recipe, folder, resume=True, home=home, data=data, progress=quiet)
        elif one in asked:
            require_empty(folder)
            recipes[one] = recipe = one.recipe(reference)
            new[recipe.method.uses_ensemble] = recipe
    work = [(one.name, recipes[one]) for one in asked if not _is_done(out / one.name)]
    for _, recipe in work:
        check_without_models(recipe, data=data)
    for recipe in {recipe.condition: recipe for _, recipe in work}.values():
        try_hosted_simulators(recipe)
    # Loading models is slow, and only an ensemble has any that the others lack.
    if new:
        preflight(new[max(new)], home=home, data=data)
    return work


def _as_begun(recipe: Recipe, run: Run) -> Recipe:
    """A table that only another condition reads, such as [[ensemble]], may be added later."""
    recorded = Recipe.model_validate(run.manifest.recipe)
    # The frozen simulator is on every run's panel.
    unread = OPTIONAL_TABLES - recipe.method.optional_tables() - {"simulator"}
    return recipe.model_copy(update={name: getattr(recorded, name) for name in unread})


def _is_scored(folder: Path) -> bool:
    return (folder / PANEL_FOLDER / SCORES_FILE).exists()


def _is_done(folder: Path) -> bool:
    """A finished run is opened again only to replay its panel's failed episodes."""
    return _is_scored(folder) and not any(
        score.stop_reasons.get(reason)
        for score in read_scores(folder / PANEL_FOLDER).scores
        for reason in StopReason
        if reason.is_missing_data
    )


def _named(progress: Progress, name: str) -> Progress:
    return lambda label, done, total: progress(f"{name}: {label}", done, total)


def _stops_all_processes(name: str, error: UserError) -> str:
    return (
        f"{name} failed: {error} With several processes, that stops the rest. Every run keeps its "
        "work: go on with --resume, and leave this one out with --conditions or --seeds if need be."
    )


def _collect(out: Path, failed: list[str]) -> Swept:
    names = [one.name for one in Sweep.read(out).runs]
    return Swept(
        runs=[open_run(out / name) for name in names if _is_scored(out / name)],
        left_out={
            name: "failed" if name in failed else "has not finished"
            for name in names
            if not _is_scored(out / name)
        },
        failed=failed,
    )
