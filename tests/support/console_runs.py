"""Run folders as a trainer would leave them, with numbers that are easy to check."""

import json

from filelock import FileLock

from study.common.files import digest
from study.dialogue.fingerprint import describe
from study.runs.manifest import LOCK_FILE
from study.simulators.weights import ADAPTER_FILES, adapter_digest
from study.tasks import TASKS

RUNS = "/admin/runs"
SIMULATORS = {"tutor": "training", "chooser": "selection", "stranger": "held-out"}


def plant(site, name, *, steps=8, done=None, every=4, collapsing=False, task="persuasion", **panel):
    """Reward rises from 0.2 to 0.8. With `done`, the run is unfinished."""
    folder, last = site.settings.runs / name, steps if done is None else done
    slope = -0.4 if collapsing else 0.4
    checkpoints = [
        {
            "step": step,
            "weights": _adapter(folder, step),
            "selection_reward": 0.5 + slope * step / steps,
            "selection_error": 0.01,
            "held_out_reward": 0.45 + slope * step / steps,
            "diagnostics": {
                **{f"distinct_{n}": 0.2 * n for n in (1, 2, 3)},
                "self_similarity": 0.5 - slope * step / steps,
                "simulator_spread": 0.25,
                "agent_variance": 0.02,
                "simulator_variance": None,
            },
        }
        for step in sorted({*range(0, last + 1, every), *[steps] * (done is None)})
    ]
    selected = max(checkpoints[1:] or checkpoints, key=lambda one: one["selection_reward"])["step"]
    members = [
        {"name": who, "family": "fake", "use": use, "weights": {"base": who}}
        for who, use in SIMULATORS.items()
    ]
    manifest = {
        "software": {"sim2human": "0.1.0"},
        "task": task,
        "task_sha256": digest(describe(TASKS[task])),
        "condition": "single",
        "recipe": {"seed": 7, "update": {"steps": steps}},
        "reward": "expected",
        "trained_against": members[:1],
        "corpus_sha256": {},
        "training_scenarios": [],
        "panel": {"episodes": 10, "simulators": members, **panel},
        "checkpoints": checkpoints,
        "compute": {"hardware": "An abacus"},
        "selected_step": selected if done is None else None,
    }
    metrics = [
        {
            "step": step,
            "reward": 0.2 + 0.6 * step / steps,
            "entropy": 2 - (1.6 if collapsing else 0.1) * step / steps,
            "kl": step / 1000,
            "zero_variance_share": 0.125,
            "seconds": 90,
        }
        for step in range(1, last + 1)
    ]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    write_lines(folder / "metrics.jsonl", metrics)
    write_lines(folder / "samples.jsonl", [sample(step) for step in range(1, last + 1)])
    if done is None:
        scores = [
            _score(step, selected, who) for step in {selected: 0, steps: 0} for who in members
        ]
        (folder / "panel").mkdir()
        (folder / "panel/panel.json").write_text(
            json.dumps({"task": task, "scores": scores, "do_nothing": {"donation": 0.05}})
        )
    return folder


def training_in(folder):
    """Hold the folder as a trainer does."""
    return FileLock(folder / LOCK_FILE)


def sample(step, *events):
    usual = [
        {"kind": "said", "role": "agent", "text": f"Plea {step}."},
        {"kind": "said", "role": "user", "text": "Why?"},
        {"kind": "decided", "role": "user", "value": 1.5, "expected": 1.25},
    ]
    return {
        "step": step,
        "simulator": "tutor",
        "reward": 0.625,
        "scenario": "train-1",
        "events": events or usual,
        "stop_reason": "finished",
    }


def write_lines(path, lines):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def states(researcher):
    researcher.get(RUNS)
    items = researcher.page.select(".run-list > li")
    return {one.a.text: one.select_one(".status").text for one in items}


def _adapter(folder, step):
    (path := folder / f"checkpoints/{step}").mkdir(parents=True)
    for name in ADAPTER_FILES:
        (path / name).write_text(f"{folder.name} {step}")
    return {"base": "tiny", "adapter": f"checkpoints/{step}", "sha256": adapter_digest(path)}


def _score(step, selected, member):
    mean = {"tutor": 1.5, "chooser": 1.0, "stranger": 0.5}[member["name"]] + step / 100
    estimate = {"mean": mean, "sd": 0.3, "ci_low": mean - 0.2, "ci_high": mean + 0.2, "note": None}
    failed = int(member["name"] == "stranger")
    return {
        "policy": "run",
        "step": step,
        "selected": step == selected,
        "weights": f"weights-{step}",
        "decoding": {},
        "simulator": member["name"],
        "family": member["family"],
        "use": member["use"],
        "outcomes": {"donation": {"n": 10 - failed, **estimate}},
        "stop_reasons": {"finished": 10 - failed, "timeout": failed},
        "tokens": 100,
    }
