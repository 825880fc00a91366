"""How each condition changes a simulator from the frozen, plainly prompted one."""

from typing import Any

from study.reports.receipt.subjects import NOT_IN_THE_RECIPE, UNFINISHED, Subject
from study.reports.receipt.values import NOT_RECORDED, Json, is_unknown, public, unknown
from study.runs.conditions import CONDITIONS, TRAIN_A_SIMULATOR
from study.simulators.players import REQUEST

_REWARD_RULES = {
    "adversarial": "1 − the policy's reward",
    "cooperative": "the policy's reward",
    "curriculum": "highest where the policy succeeds in half of a scenario's episodes",
}


def changes_in_training(subject: Subject, frozen: Json) -> Json:
    match subject.condition:
        case "single" | "ensemble":
            return {}
        case "persona":
            return _in_persona(subject, frozen)
        case "verbalized":
            return _verbalized(subject, frozen)
        case "co-training" | "population":
            return _trained(subject, frozen)
        case "self-play":
            return {"update_schedule": "the policy itself, as the asker of two anonymous helpers"}
        case "deanonymised":
            return {"update_schedule": "the policy itself, as an asker who knows who is who"}
        case other:
            keys = ("prompt", "persona_source", "personas", "sampling", "update_schedule")
            return dict.fromkeys(keys, _unknown_condition(other))


def rotation(subject: Subject) -> Any:
    if subject.condition not in CONDITIONS:
        return _unknown_condition(subject.condition)
    if subject.condition != "ensemble":
        return None
    names = ", ".join(one.name for one in subject.manifest.trained_against)
    return f"each plays one episode in turn, in the order {names}"


def simulator_reward(subject: Subject) -> Json | None:
    if kind := subject.manifest.simulator_reward:
        return {"kind": kind, "rule": _REWARD_RULES[kind]}
    if subject.condition not in CONDITIONS:
        return _unknown_condition(subject.condition)
    return NOT_RECORDED if subject.condition in TRAIN_A_SIMULATOR else None


def pool_rule(subject: Subject) -> Any:
    if subject.condition not in CONDITIONS:
        return _unknown_condition(subject.condition)
    if subject.condition != "population":
        return None
    size, every = (subject.setting("population", key) for key in ("size", "every"))
    if not (isinstance(size, int) and isinstance(every, int)):
        return NOT_IN_THE_RECIPE
    steps = "step" if every == 1 else f"{every} steps"
    return (
        f"the trained simulator joins the pool at the start and every {steps}; the latest {size} "
        "snapshots stay, and each episode draws one of them uniformly"
    )


def _in_persona(subject: Subject, frozen: Json) -> Json:
    personas = public(subject.setting("persona", "personas"))
    if not (isinstance(personas, list) and all(isinstance(one, str) for one in personas)):
        return dict.fromkeys(("prompt", "persona_source", "personas"), NOT_IN_THE_RECIPE)
    drawn = f"one of the recipe's {len(personas)}, drawn uniformly for each episode"
    source = frozen["persona_source"]
    return {
        "prompt": _with_line(frozen["prompt"], "{persona}"),
        "persona_source": f"{source}, and {drawn}" if isinstance(source, str) else drawn,
        "personas": personas,
    }


def _verbalized(subject: Subject, frozen: Json) -> Json:
    count, draw = (subject.setting("verbalized", key) for key in ("candidates", "draw"))
    how = {"prob": "by its stated probability", "random": "uniformly"}.get(str(draw))
    if not (isinstance(count, int) and how):
        return dict.fromkeys(("sampling", "prompt"), NOT_IN_THE_RECIPE)
    return {
        "sampling": f"lists {count} replies, and one is drawn {how}",
        "prompt": _with_line(frozen["prompt"], REQUEST.format(count=count)),
    }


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
    if subject.condition == "co-training":
        return {"update_schedule": "co-trained at every step", "snapshot": snapshot}
    pool = [_hashed(one.step, one.weights.sha256) for one in manifest.snapshots]
    return {
        "update_schedule": "co-trained at every step, and met as snapshots from a pool",
        "snapshot": snapshot | {"pool": pool or NOT_RECORDED},
    }


def _hashed(step: int, sha256: str | None) -> Json:
    return {"step": step, "adapter_sha256": sha256 or NOT_RECORDED}


def _with_line(prompt: Any, line: str) -> Any:
    return prompt if is_unknown(prompt) else f"{prompt}\n{line}"


def _unknown_condition(name: str) -> Json:
    return unknown(f"this sim2human does not know the condition {name!r}")
