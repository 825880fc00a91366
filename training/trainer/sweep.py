"""Trains a set of conditions and seeds from one recipe, each into a folder of its own."""

import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from study.common.errors import UserError
from study.common.files import make_folder, require_empty
from study.common.progress import Progress, quiet
from study.dialogue.episode import StopReason
from study.runs.conditions import OPTIONAL_TABLES
from study.runs.manifest import LOCK_FILE, PANEL_FOLDER, Run, open_run
from study.simulators.scores import SCORES_FILE, read_scores
from training.conditions.requirements import check_without_models
from training.recipes.schema import Recipe
from training.trainer.preflight import check
from training.trainer.process_group import ProcessGroup
from training.trainer.run_setup import open_or_create
from training.trainer.sweep_plan import Planned, Sweep
from training.trainer.training_run import train

logger = logging.getLogger(__name__)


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
    """In a team, only the first process gets the result."""
    team, failed = ProcessGroup(), []
    with ExitStack() as held:
        work: list[tuple[str, Recipe]] | None = None
        try:
            if team.is_first:
                earlier = _open(out, resume)
                asked = earlier.asked_for(reference, conditions, seeds)
                work = _checked(reference, out, earlier, asked, home=home, data=data)
                _claim(out, earlier, asked, held)
        except UserError:
            # The others are waiting to hear what to train.
            team.gather([None])
            raise
        [told] = team.gather([work] * team.is_first)
        if told is None:
            return None
        for name, recipe in told:
            try:
                named = _named(progress, name)
                train(recipe, out / name, resume=True, home=home, data=data, progress=named)
            except Exception as error:
                # The other processes may be waiting for this one in the middle of a step.
                if team.size > 1:
                    if isinstance(error, UserError):
                        raise UserError(_ends_the_team(name, error)) from None
                    raise
                if not isinstance(error, UserError):
                    logger.exception("%s met an unexpected error.", name)
                failed.append(name)
                notify(f"{name} failed: {error}")
            # The last run's model must not stay in memory beside the next one's.
            gc.collect()
        # The first process may still be scoring the last run.
        with team.first_alone() as is_first:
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
    # Loading models is slow, and only an ensemble has any that the others lack.
    if new:
        check(new[max(new)], home=home, data=data)
    return work


def _as_begun(recipe: Recipe, run: Run) -> Recipe:
    """A table that only another condition reads, such as [[ensemble]], may be added later."""
    recorded = Recipe.model_validate(run.manifest.recipe)
    # The frozen simulator is on every run's panel.
    unread = OPTIONAL_TABLES - recipe.method.optional_tables() - {"simulator"}
    return recipe.model_copy(update={name: getattr(recorded, name) for name in unread})


def _claim(out: Path, earlier: Sweep, asked: Sequence[Planned], held: ExitStack) -> None:
    make_folder(out)
    try:
        held.enter_context(FileLock(out / LOCK_FILE, timeout=0))
    except Timeout:
        raise UserError(f"Another process is training in {out}. Wait for it to end.") from None
    except OSError as error:
        raise UserError(f"Can't write in {out}: {error.strerror}. Choose another folder.") from None
    Sweep(runs=tuple(dict.fromkeys([*earlier.runs, *asked]))).write(out)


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


def _ends_the_team(name: str, error: UserError) -> str:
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
