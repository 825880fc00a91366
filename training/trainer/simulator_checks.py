"""Checks a run's simulators before its first step, and refuses a reward that teaches nothing."""

from dataclasses import replace
from pathlib import Path

from study.common.errors import UserError
from study.common.progress import Progress
from study.runs.checks import subjects_of
from study.runs.manifest import PANEL_FOLDER, Run
from study.simulators.check import Check, has_controls
from study.tasks import TASKS
from training.recipes.schema import Recipe
from training.sampling.model_router import ModelRouter
from training.toy.controls import task_for
from training.trainer.run_state import STATE_FILE


def is_due(recipe: Recipe, run: Run) -> bool:
    """A run that has begun is not checked again, or stopped for what a check found."""
    has_begun = run.manifest.compute.rollout_tokens or any(
        (run.folder / name).exists() for name in (STATE_FILE, PANEL_FOLDER)
    )
    return bool(recipe.check.episodes) and not has_begun and has_controls(TASKS[recipe.task])


async def check_simulators(
    recipe: Recipe, run: Run, models: ModelRouter, home: Path, progress: Progress
) -> None:
    """Add to the run's manifest each result that it lacks. The training simulators come first."""
    trains_with = [one.name for one in run.manifest.trained_against]
    subjects, episodes = subjects_of(run.manifest, run.folder), recipe.check.episodes
    for member, decoding in subjects.located():
        known = {one.simulator: one for one in run.manifest.checks}
        was = known.get(member.name)
        if was and was.verdict != "inconclusive" and was.episodes == episodes:
            continue
        if member.name not in trains_with and (not recipe.check.panel or refusal(recipe, run)):
            return
        task, players = task_for(member, TASKS[recipe.task]), subjects.players.get(member.name)
        check = Check(task, member, decoding, episodes, players=players)
        known[member.name] = check.judge(await check.play(models.connect, progress, home))
        run = replace(run, manifest=run.manifest.model_copy(update={"checks": (*known.values(),)}))
        run.manifest.write(run.folder)
        models.clear_caches()


def refusal(recipe: Recipe, run: Run) -> UserError | None:
    trains_with = [one.name for one in run.manifest.trained_against]
    for one in run.manifest.checks if recipe.steps and not recipe.check.allow_failure else ():
        if one.simulator in trains_with and one.verdict == "inconclusive":
            return UserError(
                f"The training simulator {one.simulator!r} could not be checked. {one.finding} "
                f"`sim2human simulator check {run.folder}` shows the cause. Put that right, then "
                "go on with --resume."
            )
        if one.simulator in trains_with and one.verdict == "failed":
            return UserError(
                f"The training simulator {one.simulator!r} failed its check. {one.finding} A "
                "policy would learn noise or bad habits from this reward, so nothing was trained. "
                f"`sim2human simulator check {run.folder}` shows the scores. Train into a new "
                "folder with a better simulator. If this is meant, set check.allow_failure = true "
                "in the recipe, and go on with --resume."
            )
    return None
