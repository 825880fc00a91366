"""A run from start to finish: its folder, its steps and its panel."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from study.common.errors import UserError
from study.common.progress import Progress, quiet
from study.dialogue.client import Connections
from study.dialogue.model import ModelError
from study.dialogue.usage import metered
from study.runs.manifest import LOCK_FILE, PANEL_FOLDER, Run, open_run
from study.runs.panel import reported_policies, score_on_panel
from study.runs.spending import PREFLIGHTS, Ledger
from study.simulators.episodes import EPISODES_FILE
from study.tasks import TASKS
from training.model.hardware import if_out_of_memory
from training.model.supervised import LOWER_THE_RATE
from training.recipes.schema import Recipe
from training.sampling.model_router import ModelRouter
from training.trainer.loop import Loop
from training.trainer.memory_remedies import for_the_rest
from training.trainer.process_group import ProcessGroup
from training.trainer.run_setup import open_or_create, reached_as_in
from training.trainer.run_state import RunState
from training.trainer.simulator_checks import check_simulators, is_due, refusal

# Called with the run so far, whenever a step has been saved.
Watcher = Callable[[RunState], object]

# Long enough to outlast someone who only looks whether the lock is held.
LOCK_SECONDS = 1


def train(
    recipe: Recipe,
    out: Path,
    *,
    resume: bool,
    home: Path,
    data: Path,
    progress: Progress,
    watch: Watcher = lambda _: None,
) -> Run:
    """With several processes, the first scores the panel, and the others return before that."""
    processes = ProcessGroup()
    if not processes.is_first:
        progress, watch = quiet, lambda _: None

    ledger = Ledger(out, recipe.budget, remedy="Raise `budget` in the recipe, and resume.")

    async def train_and_score(run: Run) -> None:
        async with Connections() as connections:
            models = ModelRouter(recipe, connections, home, ledger)
            await models.check(run.folder)
            if is_due(recipe, run):
                with processes.first_writes() as writes:
                    if writes:
                        await check_simulators(
                            recipe, reached_as_in(recipe, run), models, home, progress
                        )
                if refused := refusal(recipe, run := open_run(run.folder)):
                    raise refused
            if run.manifest.selected_step is None:
                state = RunState(reached_as_in(recipe, run))
                await _take_steps(Loop(recipe, state, models, processes), ledger, progress, watch)
            if processes.is_first:
                await _score(
                    recipe, reached_as_in(recipe, open_run(run.folder)), models, ledger, progress
                )

    with if_out_of_memory("running the models", for_the_rest(recipe)), ExitStack() as held:
        held.callback(ledger.save)
        held.enter_context(metered(partial(ledger.add, PREFLIGHTS)))
        with processes.first_writes() as writes:
            if writes:
                open_or_create(recipe, out, resume=resume, home=home, data=data, progress=progress)
                held.enter_context(lock_folder(out, wait_seconds=LOCK_SECONDS))
        asyncio.run(train_and_score(open_run(out.absolute())))
    return open_run(out)


def lock_folder(folder: Path, *, wait_seconds: float) -> AbstractContextManager[object]:
    try:
        return FileLock(folder / LOCK_FILE).acquire(wait_seconds)
    except Timeout:
        raise UserError(f"Another process is training in {folder}. Wait for it to end.") from None
    except OSError as error:
        raise UserError(
            f"Can't write in {folder}: {error.strerror}. Choose another folder."
        ) from None


async def _score(
    recipe: Recipe, run: Run, models: ModelRouter, ledger: Ledger, progress: Progress
) -> None:
    task = TASKS[recipe.task]
    models.clear_caches()
    weights = run.weights(run.selected_step)
    await task.evaluate_single_agent(
        lambda: models.sampled(weights),
        recipe.panel.policy_decoding,
        weights=weights.name,
        count=recipe.alone.questions,
        folder=run.folder,
        progress=progress,
    )
    models.clear_caches()
    scores = await score_on_panel(
        task,
        reported_policies(run, run.name),
        run.manifest.panel.located(run.folder),
        connect=models.connect,
        out=run.folder / PANEL_FOLDER,
        ledger=ledger,
        progress=progress,
    )
    if not scores.has_every_simulator:
        raise UserError(
            "Training is over, but a simulator on the panel failed every episode. The "
            f"causes are in {run.folder / PANEL_FOLDER / EPISODES_FILE}. Put them right, "
            "then go on with --resume."
        )


async def _take_steps(loop: Loop, ledger: Ledger, progress: Progress, watch: Watcher) -> None:
    steps = loop.recipe.steps
    try:
        progress(_headline(loop), loop.steps_done, steps)
        with if_out_of_memory("sampling", for_the_rest(loop.recipe)):
            await loop.evaluate_start()
            while loop.steps_done < steps:
                _require_money(ledger, loop.processes)
                await loop.step()
                watch(loop.state)
                progress(_headline(loop), loop.steps_done, steps)
    except FloatingPointError:
        raise _stopped(loop, f"A model's output is not finite. {LOWER_THE_RATE}") from None
    except (UserError, ModelError) as error:
        raise _stopped(loop, str(error)) from None
    await loop.finish()


def _require_money(ledger: Ledger, processes: ProcessGroup) -> None:
    """Only between steps, since a part of one is of no use. All processes decide alike."""
    ledger.read()
    if any(processes.gather([ledger.is_spent])):
        raise ledger.refusal()


def _stopped(loop: Loop, cause: str) -> UserError:
    return UserError(f"{cause} The run is whole up to step {loop.steps_done}.")


def _headline(loop: Loop) -> str:
    if not loop.state.metrics:
        return "Training"
    reward, entropy = (loop.state.metrics[-1][key] for key in ("reward", "entropy"))
    label = f"Training: reward {reward:.3f}"
    return label if entropy is None else f"{label}, entropy {entropy:.2f}"
