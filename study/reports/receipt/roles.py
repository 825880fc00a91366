"""How each condition changes a simulator from the frozen, plainly prompted one."""

from dataclasses import asdict
from typing import Any

from study.reports.receipt.subjects import UNFINISHED, Subject
from study.reports.receipt.values import NOT_RECORDED, Json, is_unknown, public, unknown
from study.runs.conditions import condition_of, describe_training
from study.runs.conditions.condition import UnknownCondition

_REWARD_RULES = {
    "adversarial": "1 − the policy's reward",
    "cooperative": "the policy's reward",
    "curriculum": "highest where the policy succeeds in half of a scenario's episodes",
}


def changes_in_training(subject: Subject, frozen: Json) -> Json:
    told, changes = _described(subject), dict[str, Any]()
    if line := told["prompt_line"]:
        changes["prompt"] = line if is_unknown(line) else _with_line(frozen["prompt"], line)
    if (personas := public(told["personas"])) is not None:
        changes |= {"persona_source": _persona_source(personas, frozen), "personas": personas}
    changes |= {key: told[key] for key in ("sampling", "update_schedule") if told[key]}
    if condition_of(subject.manifest).user == "co-trained":
        changes["snapshot"] = _trained(subject, frozen)
    return changes


def rotation(subject: Subject) -> Any:
    return _described(subject)["rotation"]


def pool_rule(subject: Subject) -> Any:
    return _described(subject)["pool_rule"]


def simulator_reward(subject: Subject) -> Json | None:
    if kind := subject.manifest.simulator_reward:
        return {"kind": kind, "rule": _REWARD_RULES[kind]}
    if (condition := condition_of(subject.manifest)) is UnknownCondition:
        return unknown(f"this sim2human does not know the condition {subject.condition!r}")
    return NOT_RECORDED if condition.user == "co-trained" else None


def _described(subject: Subject) -> Json:
    return asdict(describe_training(subject.manifest))


def _persona_source(personas: Any, frozen: Json) -> Any:
    if is_unknown(personas):
        return personas
    drawn = f"one of the recipe's {len(personas)}, drawn uniformly for each episode"
    source = frozen["persona_source"]
    return f"{source}, and {drawn}" if isinstance(source, str) else drawn


def _trained(subject: Subject, frozen: Json) -> Json:
    manifest = subject.manifest
    hashes = {
        one.step: one.simulator.sha256 if one.simulator else None
        for one in manifest.checkpoints[1:]
    }
    last = hashes.get(manifest.checkpoints[-1].step) or NOT_RECORDED
    # Its weights move, so no two runs have the same one.
    snapshot = {
        "at_the_start": frozen["snapshot"],
        "trained_in": subject.name,
        "at_the_end": last if subject.is_finished else UNFINISHED,
        "at_checkpoints": [_hashed(step, sha256) for step, sha256 in hashes.items()],
    }
    if not condition_of(manifest).has_pool:
        return snapshot
    pool = [_hashed(one.step, one.weights.sha256) for one in manifest.snapshots]
    return snapshot | {"pool": pool or NOT_RECORDED}


def _hashed(step: int, sha256: str | None) -> Json:
    return {"step": step, "adapter_sha256": sha256 or NOT_RECORDED}


def _with_line(prompt: Any, line: str) -> Any:
    return prompt if is_unknown(prompt) else f"{prompt}\n{line}"
