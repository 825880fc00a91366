"""What is written down of a step, and when its episodes must stop the run."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from study.common.errors import UserError
from study.dialogue.episode import Decided, Episode, StopReason
from study.runs.manifest import Checkpoint
from training.conditions.rollouts import Groups, Rollout, why_it_failed

# A simulator that fails most of its episodes in this many steps running has stopped working.
PATIENCE_STEPS = 3

_EPISODE = TypeAdapter(Episode)


def require_working_simulators(
    groups: Groups, earlier: Sequence[Mapping[str, Any]], *, trained: bool
) -> None:
    step = len(earlier) + 1
    rollouts = [one for group in groups for one in group]
    failed = [one for one in rollouts if one.reward is None]
    if len(failed) == len(rollouts):
        raise UserError(
            f"Every episode of step {step} failed {_cause_and_remedy(failed[0], trained)}"
        )
    for name in {one.simulator: one for one in failed}:
        own = [one for one in failed if one.simulator == name]
        now = {"failed": len(own), "episodes": sum(one.simulator == name for one in rollouts)}
        met = [line["simulators"][name] for line in earlier if name in line["simulators"]]
        recent = [*met, now][-PATIENCE_STEPS:]
        if sum(2 * one["failed"] > one["episodes"] for one in recent) == PATIENCE_STEPS:
            raise UserError(
                f"Most episodes with the simulator {name!r} have failed in {PATIENCE_STEPS} steps "
                f"running {_cause_and_remedy(own[0], trained)}"
            )


def _cause_and_remedy(failed: Rollout, trained: bool) -> str:
    if trained and failed.episode.stop_reason is StopReason.UNREADABLE_SIMULATOR:
        return (
            "(it has learnt to say nothing). Raise co_training.kl or lower "
            "co_training.learning_rate, and train into a new folder."
        )
    return f"({why_it_failed(failed.episode)}). Put that right, then go on with --resume."


def samples(step: int, groups: Groups) -> list[dict[str, Any]]:
    """Return one group's best and worst episodes, which show what the update is asking for."""
    group = max(groups, key=lambda own: any(one.reward is not None for one in own))
    ranked = sorted(group, key=lambda one: -1 if one.reward is None else one.reward)
    worst = next(one for one in ranked if one.reward is not None)
    return [_sample(step, one) for one in ([worst] if worst is ranked[-1] else [ranked[-1], worst])]


def reward_kinds(groups: Groups) -> set[str]:
    """A hosted simulator may or may not give its probabilities for a decision."""
    return {
        "sampled" if event.expected is None else "expected"
        for group in groups
        for one in group
        for event in one.episode.events
        if isinstance(event, Decided)
    }


def checkpoint_metrics(checkpoint: Checkpoint) -> dict[str, Any]:
    assert checkpoint.diagnostics
    scores = checkpoint.model_dump(
        include={"selection_reward", "held_out_reward", "failed_episodes"}
    )
    return scores | checkpoint.diagnostics.model_dump()


def _sample(step: int, rollout: Rollout) -> dict[str, Any]:
    return {
        "step": step,
        "simulated": True,
        "simulator": rollout.simulator,
        "reward": rollout.reward,
        **_EPISODE.dump_python(rollout.episode, mode="json"),
    }
