"""The one training loop, for every condition."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER
from study.runs.conditions.self_training import ITSELF, SelfTraining
from study.runs.diagnostics import collapses, selected
from study.runs.manifest import Checkpoint, Snapshot
from study.simulators.weights import Weights
from training.conditions.rewards import (
    Advantages,
    advantages,
    simulator_advantages,
    simulator_rewards,
)
from training.conditions.rollouts import (
    Groups,
    SimulatorSampler,
    measure,
    rewards_of,
    roll_out,
    scored,
)
from training.model.backbone import NO_ADAPTER
from training.model.hardware import describe_hardware, gpu_warning, if_out_of_memory
from training.recipes.schema import Recipe
from training.sampling.model_router import ModelRouter
from training.trainer import step_log
from training.trainer.adapters import SCRATCH, Adapters, checkpoint_path, snapshot_path
from training.trainer.evaluation import Evaluation
from training.trainer.grpo import Learner, Trajectory
from training.trainer.imitation import imitate
from training.trainer.memory_remedies import for_the_update
from training.trainer.process_group import ProcessGroup
from training.trainer.run_state import RunState

REFERENCE = "reference"
THEN = "; then "


class Loop:
    """Every process runs it in step with the others, and only the first writes."""

    def __init__(
        self, recipe: Recipe, state: RunState, models: ModelRouter, processes: ProcessGroup
    ) -> None:
        # Checkpoints that were judged on chats of different lengths could not be compared.
        judged = recipe.selection.model_copy(update={"short_chats": state.manifest.has_short_chats})
        recipe = recipe.model_copy(update={"selection": judged})
        self.recipe, self.state, self.models, self.processes = recipe, state, models, processes
        self.method = recipe.method
        folder, manifest = state.folder, state.manifest
        self.start = manifest.checkpoints[0].weights.located(folder)
        self.panel = manifest.panel.located(folder)
        met = [one.located(folder).facing(recipe.condition) for one in manifest.trained_against]
        self.frozen = {one.name: one.source for one in met}
        self.trained_user = met[0] if recipe.simulator_reward else None
        self.adapters = Adapters(folder, recipe.model.weights, models, processes)
        models.backbone.load_adapter(REFERENCE, folder / checkpoint_path(0))
        roles = (AGENT, USER) if recipe.simulator_reward else (AGENT,)
        self.learners = {role: self._learner(role) for role in roles}
        state.restore(self.learners)
        self._adopt_recipe()
        self._require_same_commit()
        self._note_hardware()
        if self.method.has_pool and not state.manifest.snapshots:
            self._add_snapshot(0)
        self.sampler = self._next_sampler(self.steps_done)

    @property
    def steps_done(self) -> int:
        return len(self.state.metrics)

    @property
    def pool(self) -> tuple[Snapshot, ...]:
        return self.state.manifest.snapshots[-self.method.pool_size :]

    async def evaluate_start(self) -> None:
        first = self.state.manifest.checkpoints[0]
        if first.selection_reward is None:
            self.state.change(checkpoints=(first.model_copy(update=await self._evaluate()),))
            await self._commit()

    async def step(self) -> None:
        recipe, state, step = self.recipe, self.state, self.steps_done + 1
        phases: dict[str, float] = {}
        with _timed(phases, "rollouts"):
            self.models.clear_caches()
            share = self.processes.share(recipe.rollouts.scenarios)
            own = await roll_out(self.sampler, share)
            groups = self.processes.gather(
                [[one.without_prompts() for one in group] for group in own]
            )
        step_log.require_working_simulators(groups, state.metrics, trained=USER in self.learners)
        line = {"step": step, **measure(groups, recipe.update.noise)}
        # The update needs the memory, and the sampler's caches are of no more use.
        self.models.clear_caches()
        with _timed(phases, "update"), if_out_of_memory("updating", for_the_update(recipe)):
            if isinstance(self.method, SelfTraining):
                line |= imitate(recipe, self.method, self.learners[AGENT], groups, step)
            else:
                line |= self._learn(own, groups)
            if self.pool:
                line["pool_size"] = len(self.pool)
                if self.method.joins_pool(step) and step < recipe.steps:
                    self._add_snapshot(step)
            self.sampler = self._next_sampler(step)
        if step % recipe.selection.every == 0 or step == recipe.steps:
            with _timed(phases, "evaluation"):
                line |= await self._checkpoint(step, line)
        line |= {"seconds": round(sum(phases.values()), 3), "phase_seconds": phases}
        self._record(line, groups)
        await self._commit()

    async def finish(self) -> None:
        self.state.change(selected_step=selected(self.state.manifest.checkpoints).step)
        await self.adapters.free_all_but(one.weights for one in self.pool)
        if self.processes.is_first:
            self.adapters.tidy(one.weights for one in self.pool)
            self.state.close()

    def _adopt_recipe(self) -> None:
        planned = self.state.manifest.recipe["update"]["steps"]
        if self.recipe.steps != planned and self.steps_done >= min(planned, self.recipe.steps):
            raise UserError(
                f"update.steps: the run has taken {self.steps_done} of its {planned} steps, so it "
                f"can't change to {self.recipe.steps}. Resume with {planned}."
            )
        self.state.change(recipe=self.recipe.model_dump(mode="json"))

    def _require_same_commit(self) -> None:
        found = None if self.recipe.model.revision else self.models.backbone.commit
        if (recorded := self.state.manifest.unpinned_commit) not in (None, found):
            raise UserError(
                f"The run began with commit {recorded} of {self.recipe.model.base}, and this "
                f"machine has {found}. Resume where it began, or pin model.revision and train "
                "into a new folder."
            )
        self.state.change(unpinned_commit=found)

    def _note_hardware(self) -> None:
        spent = self.state.manifest.compute
        used = dict.fromkeys([*spent.hardware.split(THEN), describe_hardware()])
        now = {"hardware": THEN.join(used), "gpu_warning": gpu_warning()}
        self.state.change(compute=spent.model_copy(update=now))

    def _learner(self, role: str) -> Learner:
        recipe, backbone, name = self.recipe, self.models.backbone, f"trained-{role}"
        update, decoding, reference = recipe.update, recipe.rollouts.policy_decoding, REFERENCE
        if role == USER:
            own = recipe.co_training.model_dump(include={"learning_rate", "kl"}, exclude_none=True)
            update, decoding = update.model_copy(update=own), recipe.rollouts.simulator_decoding
        start = self.trained_user.weights if self.trained_user and role == USER else self.start
        if start is None or start.adapter is None:
            # The warm start has learnt the agent's part alone.
            backbone.new_adapter(name, recipe.warm_start.lora, seed=recipe.seed % 2**32)
            reference = NO_ADAPTER
        else:
            backbone.load_adapter(name, Path(start.adapter))
            if start.name != self.start.name:
                backbone.load_adapter(reference := f"{REFERENCE}-{role}", Path(start.adapter))
        return Learner(
            backbone,
            name,
            reference=reference,
            temperature=decoding.temperature,
            update=update,
            processes=self.processes,
        )

    def _learn(self, own: Groups, groups: Groups) -> dict[str, Any]:
        def learn(role: str, scores: Advantages, prefix: str = "") -> dict[str, Any]:
            trajectories: list[Trajectory] = []
            for group, number in zip(scored(own), self.processes.share(len(groups)), strict=True):
                turns = [one.turns[role] for one in group]
                own_scores: Sequence[float | None] = scores[number] or [None] * len(group)
                trajectories += map(Trajectory, turns, own_scores)
            stats = self.learners[role].learn(trajectories)
            return {
                f"{prefix}kl": stats and stats.kl,
                f"{prefix}sampler_gap": stats and stats.sampler_gap,
            }

        rewards, noise = rewards_of(groups), self.recipe.update.noise
        line = learn(AGENT, [advantages(group, noise) for group in rewards])
        if kind := self.recipe.simulator_reward:
            theirs = simulator_rewards(kind, rewards)
            line["simulator_reward"] = fmean(reward for group in theirs for reward in group)
            line |= learn(USER, simulator_advantages(kind, rewards, noise), "simulator_")
        return line

    def _write(self, role: str, path: str) -> Weights:
        fit = self.trained_user.fit if self.trained_user and role == USER else None
        return self.adapters.write(self.learners[role], path, fit)

    def _add_snapshot(self, step: int) -> None:
        weights = self._write(USER, snapshot_path(step))
        snapshots = (*self.state.manifest.snapshots, Snapshot(step=step, weights=weights))
        self.state.change(snapshots=snapshots)

    def _next_sampler(self, step: int) -> SimulatorSampler:
        def as_it_is_now(role: str) -> Weights:
            return self.adapters.in_use(self._write(role, f"{SCRATCH}/{role}-{step:04}"))

        policy, simulators = as_it_is_now(AGENT), self.frozen
        if self.pool:
            simulators = {
                f"snapshot-{one.step}": self.adapters.in_use(one.weights) for one in self.pool
            }
        elif self.method.user == "co-trained":
            simulators = {"co-trained": as_it_is_now(USER)}
        elif self.method.user == "policy":
            simulators = {ITSELF: policy}
        return SimulatorSampler(self.recipe, self.models, step + 1, policy, simulators)

    async def _checkpoint(self, step: int, line: dict[str, Any]) -> dict[str, Any]:
        path, measured = checkpoint_path(step), await self._evaluate()
        added = Checkpoint(
            step=step,
            weights=self._write(AGENT, path),
            simulator=self._write(USER, f"{path}/simulator") if self.trained_user else None,
            **measured,
        )
        checkpoints = (*self.state.manifest.checkpoints, added)
        self.state.change(checkpoints=checkpoints)
        found = collapses(checkpoints, [*self.state.metrics, line])
        warned = any(one.step == step for one in found)
        return step_log.checkpoint_metrics(added) | {"collapse_warning": warned}

    async def _evaluate(self) -> dict[str, Any]:
        self.models.clear_caches()
        return await Evaluation(self.sampler, self.processes).measure(self.panel, self.start)

    def _record(self, line: dict[str, Any], groups: Groups) -> None:
        state, spent = self.state, self.state.manifest.compute
        kinds = step_log.reward_kinds(groups)
        if state.metrics or not kinds:
            kinds.add(state.manifest.reward)
        state.metrics.append(line)
        state.samples += step_log.samples(line["step"], groups)
        learnt = [
            one.turns[role] for own in scored(groups) for one in own for role in self.learners
        ]
        totals = {
            "processes": max(spent.processes, self.processes.size),
            "seconds": round(spent.seconds + line["seconds"], 3),
            "rollout_tokens": spent.rollout_tokens + sum(o.tokens for own in groups for o in own),
            "trained_tokens": spent.trained_tokens
            + line.get(
                "imitated_tokens", sum(len(turn.completion) for own in learnt for turn in own)
            ),
        }
        reward = kinds.pop() if len(kinds) == 1 else "mixed"
        state.change(reward=reward, compute=spent.model_copy(update=totals))

    async def _commit(self) -> None:
        if self.processes.is_first:
            self.state.save(self.learners)
        # Only now, since a run killed before the save would resume with the earlier pool.
        sources = [self.start, self.sampler.policy, *self.sampler.simulators.values()]
        await self.adapters.free_all_but(one for one in sources if isinstance(one, Weights))


@contextmanager
def _timed(phases: dict[str, float], name: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    phases[name] = round(time.monotonic() - started, 3)
