"""Checks a recipe against the machine, and lays out a new run folder."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from study.common.corpora import CORPORA
from study.common.errors import UserError
from study.common.files import digest, new_folder, require_empty
from study.common.progress import Progress
from study.dialogue.episode import AGENT, USER
from study.dialogue.fingerprint import describe, pool_digest
from study.dialogue.loop import tools_for
from study.dialogue.model import ChatModel, Decoding, ModelError
from study.dialogue.play import Prompted
from study.dialogue.task import Task
from study.runs.manifest import (
    METRICS_FILE,
    SAMPLES_FILE,
    Checkpoint,
    Compute,
    Manifest,
    Run,
    open_run,
)
from study.simulators.members import HOW_REACHED, Member, Panel
from study.simulators.trial import Casting, require_simulators
from study.simulators.weights import Weights, adapter_digest, copy_adapter
from study.tasks import TASKS
from training.conditions.requirements import check_without_models
from training.model.hardware import describe_hardware, gpu_warning
from training.recipes.schema import Recipe
from training.recipes.tables import RecipeMember
from training.sampling.local import LocalModels
from training.sampling.vllm_check import check_reachable
from training.trainer.adapters import checkpoint_path
from training.trainer.warm_start import warm_start, warm_start_seconds


def open_or_create(
    recipe: Recipe, out: Path, *, resume: bool, home: Path, data: Path, progress: Progress
) -> Run:
    if not os.path.isfile(out / "manifest.json"):  # noqa: PTH113
        require_empty(out)
        preflight(recipe, home=home, data=data)
        _create(recipe, out, home=home, data=data, progress=progress)
    elif not resume:
        raise UserError(f"{out} already holds a run. Add --resume to go on, or use a new folder.")
    run = open_run(out)
    recorded = Recipe.model_validate(run.manifest.recipe)
    finished = run.manifest.selected_step is not None
    then, now = _binding(recorded, finished=finished), _binding(recipe, finished=finished)
    if changed := [key for key, value in now.items() if then[key] != value]:
        raise UserError(
            f"The run in {out} began with another recipe: {', '.join(changed)} changed. Resume "
            f"with the original recipe by giving {out / 'manifest.json'} as the recipe, or train "
            "into a new folder."
        )
    _require_same_adapters(recipe, run)
    if run.manifest.task_sha256 != digest(describe(TASKS[recipe.task])):
        raise UserError(
            f"The task's prompts or limits have changed since the run in {out} began. Resume with "
            f"sim2human {run.manifest.software['sim2human']}, or train into a new folder."
        )
    # A task may take its scenarios from a corpus that has been downloaded since.
    if run.manifest.training_scenarios != _training_scenarios(recipe):
        raise UserError(
            f"The task's training scenarios are not those that the run in {out} began with. Set "
            "SIM2HUMAN_DATA as it was then, or train into a new folder."
        )
    return run


def _binding(recipe: Recipe, *, finished: bool) -> dict[str, Any]:
    """A run that ran out of memory, or whose server or folder has moved, can go on."""
    # No step depends on how many are to follow it.
    free = {"micro_batch_tokens", "recompute", *([] if finished else ["steps"])}
    anywhere = HOW_REACHED | {"weights": {"adapter"}}
    each = {"__all__": anywhere}
    loose: dict[str, Any] = {
        "update": free,
        "budget": True,
        "check": True,
        # The loop keeps the one that the run began with.
        "selection": {"short_chats"},
        "simulator": anywhere,
        "ensemble": each,
        "panel": {"simulators": each},
    }
    return recipe.model_dump(exclude=loose) | {"vllm": recipe.vllm is not None}


def _require_same_adapters(recipe: Recipe, run: Run) -> None:
    """The run has its own copies, so a folder that is gone does not matter."""
    members = (*run.manifest.panel.simulators, *run.manifest.trained_against)
    recorded = {one.name: one.weights.sha256 for one in reversed(members) if one.weights}
    for one in recipe.needed_members:
        if not one.weights or one.warm_start:
            continue
        folder = Path(one.weights.adapter) if one.weights.adapter else None
        if folder and not folder.exists() and recorded.get(one.name):
            continue
        if (folder and adapter_digest(folder)) != recorded.get(one.name):
            raise UserError(
                f"The run in {run.folder} began with other weights for the simulator "
                f"{one.name!r}. Resume with the original adapter, or train into a new folder."
            )


def reached_as_in(recipe: Recipe, run: Run) -> Run:
    """Give the run's hosted simulators the timeouts and keys that the recipe has now."""
    endpoints = {one.name: one.endpoint for one in recipe.needed_members}

    def reached(members: Sequence[Member]) -> tuple[Member, ...]:
        return tuple(
            one.model_copy(update={"endpoint": endpoints.get(one.name)}) for one in members
        )

    manifest = run.manifest
    panel = manifest.panel.model_copy(update={"simulators": reached(manifest.panel.simulators)})
    changes = {"panel": panel, "trained_against": reached(manifest.trained_against)}
    return replace(run, manifest=manifest.model_copy(update=changes))


def _training_scenarios(recipe: Recipe) -> tuple[str, ...]:
    scenarios = TASKS[recipe.task].scenarios("train") if recipe.steps else ()
    return tuple(dict.fromkeys(one.id for one in scenarios))


def _create(recipe: Recipe, out: Path, *, home: Path, data: Path, progress: Progress) -> None:
    task = TASKS[recipe.task]
    base = recipe.model.weights
    taught = partial(warm_start, task=task, home=home, data=data, progress=progress)

    def adapter_of(member: RecipeMember) -> Path | None:
        weights, plan = member.weights, member.warm_start
        if weights and plan:
            return taught(weights, plan, roles=[USER], lists=member is recipe.simulator)
        return Path(weights.adapter) if weights and weights.adapter else None

    warmed = [
        taught(base, recipe.warm_start, roles=roles, lists=True)
        for roles in recipe.warm_start_roles
    ]
    adapters = [*map(adapter_of, recipe.needed_members)]
    with new_folder(out) as draft:

        def adopt(weights: Weights, source: Path, path: str) -> Weights:
            (draft / path).mkdir(parents=True)
            copy_adapter(source, draft / path)
            return weights.model_copy(update={"adapter": path, "sha256": adapter_digest(source)})

        start = as_user = adopt(base, warmed[0], checkpoint_path(0))
        if len(warmed) > 1:
            as_user = adopt(base, warmed[1], "simulators/0")
        members: dict[str, Member] = {}
        for one, adapter in zip(recipe.needed_members, adapters, strict=True):
            if one.name not in members:
                fields = one.model_dump(exclude={"warm_start"})
                if one.weights and adapter:
                    path = f"simulators/{len(members) + 1}"
                    fields["weights"] = adopt(one.weights.located(Path()), adapter, path)
                members[one.name] = Member(**fields)
        own = Member(
            name=recipe.own_simulator_name,
            family=recipe.model.family,
            use="training",
            weights=as_user if recipe.teaches_the_user else base,
        )
        frozen = members[recipe.simulator.name] if recipe.simulator else own
        on_panel = (frozen, *(members[one.name] for one in recipe.panel.simulators))
        against = [own if recipe.trains_its_own_user else frozen]
        against += [members[one.name] for one in recipe.ensemble_in_use]
        if not recipe.method.has_user():
            against = []
        _require_different([*against, *on_panel])
        corpus = CORPORA.get(recipe.warm_start.corpus)
        data_sha256 = pool_digest(task, task.scenarios("train"))
        Manifest(
            software={
                name: version(name) for name in ("sim2human", "torch", "transformers", "peft")
            },
            task=task.name,
            task_sha256=digest(describe(task)),
            condition=recipe.condition,
            recipe=recipe.model_dump(mode="json"),
            # The episodes correct this, if a hosted simulator gives no probabilities.
            reward="expected" if task.amount else "sampled",
            trained_against=tuple(against),
            simulator_reward=recipe.simulator_reward,
            corpus_sha256=(corpus.sha256 if corpus else {})
            | ({"training scenarios": data_sha256} if data_sha256 else {}),
            training_scenarios=_training_scenarios(recipe),
            panel=Panel(**recipe.panel.model_dump(exclude={"simulators"}), simulators=on_panel),
            selected_step=None if recipe.steps else 0,
            checkpoints=(Checkpoint(step=0, weights=start),),
            compute=Compute(
                hardware=describe_hardware(),
                gpu_warning=gpu_warning(),
                warm_start_seconds=sum(map(warm_start_seconds, warmed)),
            ),
        ).write(draft)
        for name in (METRICS_FILE, SAMPLES_FILE):
            (draft / name).touch()


def _require_different(members: Sequence[Member]) -> None:
    """A recipe can't show that an adapter on disk is a copy of one of its warm starts."""
    first: dict[str, Member] = {}
    for member in members:
        if (other := first.setdefault(member.lineage_key, member)).use != member.use:
            raise UserError(
                f"The {member.use} simulator {member.name!r} has the weights of the {other.use} "
                f"simulator {other.name!r}. Training, selection and held-out simulators must be "
                "different models."
            )


def preflight(recipe: Recipe, *, home: Path, data: Path) -> None:
    """Refuse now what would otherwise fail after minutes of training."""
    check_without_models(recipe, data=data)
    check_reachable(recipe)
    try_hosted_simulators(recipe)
    task, plans = TASKS[recipe.task], (recipe.rollouts, recipe.panel)
    simulated = {USER: [plan.simulator_decoding for plan in plans]}
    for member in recipe.needed_members:
        if member.weights:
            own = {USER: [member.decoding]} if member.decoding else simulated
            _check_model(task, member.weights.located(Path()), own, home)
    both = simulated | {AGENT: [plan.policy_decoding for plan in plans]}
    _check_model(task, recipe.model.weights, both, home)


def try_hosted_simulators(recipe: Recipe) -> None:
    """Ask each as training or the panel will."""
    task, rollouts = TASKS[recipe.task], recipe.rollouts

    def as_in_training(model: ChatModel, decoding: Decoding) -> Prompted:
        return recipe.method.players(model, decoding)[0]

    # The frozen simulator also sits on the panel, where it is asked for plain replies.
    frozen = [recipe.simulator] if recipe.simulator else []
    trained_with, on_panel = [*frozen, *recipe.ensemble_in_use], [*frozen, *recipe.panel.simulators]
    cast = [
        *(Casting(one, rollouts.simulator_decoding, as_in_training) for one in trained_with),
        *(Casting(one, recipe.panel.simulator_decoding) for one in on_panel),
    ]
    asyncio.run(require_simulators(task, task.panel_scenarios(), cast))


def _check_model(
    task: Task, weights: Weights, decodings: dict[str, list[Decoding]], home: Path
) -> None:
    model = LocalModels(home).model(weights)
    for role, own in decodings.items():
        room = max(decoding.max_tokens for decoding in own)
        for scenario in task.scenarios("train"):
            opening, tools = task.view(scenario, [], role), tools_for(task, scenario, role)
            try:
                model.require_room(model.tokens.prompt(opening, tools), room)
            except ModelError as error:
                raise UserError(
                    f"{weights.base} can't play the {role} in scenario {scenario.id!r}. {error} "
                    "Choose another model, or lower `max_tokens`."
                ) from None
