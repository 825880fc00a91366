"""Made-up run folders, in the trainer's format, into which a test plants a fault."""

import json

from study.common.files import digest
from study.dialogue.episode import Episode, StopReason
from study.dialogue.fingerprint import describe, pool_digest
from study.reports.receipt.contents import Contents
from study.reports.receipt.values import as_json
from study.runs.manifest import Diagnostics, Manifest, open_run
from study.runs.panel import _score, reported_policies
from study.runs.record import RunRecord
from study.simulators.episodes import StoredEpisode, draw_scenarios, schedule
from study.simulators.scores import PanelScores
from study.simulators.weights import ADAPTER_FILES, adapter_digest
from study.tasks import TASKS

TRAINING, SELECTION, HELD_OUT = "trained_against.0", "panel.simulators.1", "panel.simulators.2"
REMOVED = object()
POLICY, CHOOSER = "maker/small", "maker/large"
REWARDS = (0.0, 0.25, 0.5, 1.0)
# The training reward rises and entropy falls, so this fall in selection reward is a collapse.
COLLAPSED_AT_16 = {"checkpoints.2.selection_reward": 0.1}


def edit(path, changes):
    """Set values in a JSON file, by dotted keys in which a number is a place in a list."""
    data = json.loads(path.read_text())
    for dotted, value in changes.items():
        *parents, last = (int(key) if key.isdigit() else key for key in dotted.split("."))
        place = data
        for key in parents:
            place = place[key]
        if value is REMOVED:
            del place[last]
        else:
            place[last] = value
    path.write_text(json.dumps(data))


def planted(folder, changes=None, *, like="single", seed=0, selected=REWARDS, final=REWARDS):
    """`selected` and `final` are the held-out rewards. A single run selects its final step."""
    _manifest(folder, like, seed).write(folder)
    lines = [
        {
            "step": step,
            "reward": step / 20,
            "entropy": 2 - step / 10 + seed / 10,
            "kl": 0.01,
            "zero_variance_share": 0.25,
            "all_fail_share": 0.0,
            "stop_reasons": {"finished": 15, "timeout": 1},
        }
        for step in range(1, 1 if like == "base" else 17)
    ]
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    _score_on_panel(open_run(folder), selected, final)
    edit(folder / "manifest.json", changes or {})
    return folder


def made_up_check(simulator, use, *, competent, idle):
    """One entry of a manifest's `checks`, from two rewards."""

    def estimate(mean):
        return {"n": 16, "mean": mean, "sd": 0.1, "note": None} | {
            "ci_low": mean - 0.08,
            "ci_high": mean + 0.08,
        }

    def control(agent, reward, **verdict):
        scores = {"reward": estimate(reward), "outcomes": {"donation": estimate(2 * reward)}}
        return {"agent": agent, "missing": 0} | scores | verdict

    passes, bad = competent - idle > 0.08, ("loops", "one-slogan", "never-asks", "rude")
    return {
        "simulator": simulator,
        "use": use,
        "verdict": "passed" if passes else "failed",
        "episodes": 16,
        "seed": 0,
        "decoding": {},
        "unit": "wordings",
        "controls_sha256": "0" * 64,
        "controls": [
            control("competent", competent),
            *(control(name, 0.1, lead=estimate(competent - 0.1), is_beaten=True) for name in bad),
            control("does-nothing", idle, lead=estimate(competent - idle), is_beaten=passes),
        ],
        "following": {"amounts": [], "slope": estimate(0.9 * passes), "follows": passes},
        "failures": {},
        "tokens": 9,
    }


def bare(folder):
    """Remove all that a manifest may leave out."""
    gone = ["simulator_reward", "snapshots", "compute.processes", "recipe.vllm"]
    gone += ["recipe.selection.watch_held_out", "checkpoints.0.selection_reward"]
    for key in ("simulator", "selection_error", "held_out_reward", "diagnostics"):
        gone += [f"checkpoints.{place}.{key}" for place in range(3)]
    edit(folder / "manifest.json", dict.fromkeys(gone, REMOVED))
    return folder


def _manifest(folder, condition, seed):
    def adapter(path, *content, base=POLICY):
        (folder / path).mkdir(parents=True, exist_ok=True)
        for name in ADAPTER_FILES:
            (folder / path / name).write_text(json.dumps(content))
        sha256 = adapter_digest(folder / path)
        return {"base": base, "revision": "r1", "adapter": path, "sha256": sha256}

    def trained(path, step):
        return adapter(path, *([path, condition, seed] if step else []))

    def member(name, family, use, weights):
        return {"name": name, "family": family, "use": use, "weights": weights}

    is_base, has_rival = condition == "base", condition in ("co-training", "population")
    own = member("warm-start", "smollm2", "training", trained("checkpoints/0", 0))
    second = member("second", "qwen", "training", {"base": "other/second"})
    checkpoints = [
        {
            "step": step,
            "weights": trained(f"checkpoints/{step}", step),
            "simulator": trained(f"rival/{step}", step) if has_rival and step else None,
            "selection_reward": 0.4 + step / 100,
            "selection_error": 0.02,
            "held_out_reward": 0.3 + step / 100,
            "diagnostics": dict.fromkeys(Diagnostics.model_fields, 0.9 - step / 20)
            | dict.fromkeys(("looping", "repeating", "repetitive"), step / 100),
        }
        for step in (0, 8, 16)
    ]
    decoding = {"temperature": 0.7, "top_p": 1.0, "max_tokens": 24}
    return Manifest(
        software={"sim2human": "0.1.0"},
        task="persuasion",
        task_sha256=digest(describe(TASKS["persuasion"])),
        condition=condition,
        recipe={
            "condition": condition,
            "seed": seed,
            "model": {"base": POLICY, "family": "smollm2"},
            "warm_start": {"corpus": "p4g", "lora": {"rank": 8}},
            "simulator": None,
            "rollouts": {"exchanges": 2, "simulator_decoding": decoding},
            "update": {"steps": 16, "learning_rate": 5e-4, "kl": 0.005, "recompute": False},
            "persona": {"personas": ["You are <b>blunt</b>.", "You are shy."]},
            "ensemble": [second],
            "verbalized": {"candidates": 5, "draw": "prob"},
            "co_training": {"reward": None, "kl": None},
            "population": {"size": 2, "every": 6},
            "selection": {"every": 8, "watch_held_out": True},
            "diagnostics": {"scenarios": 4},
            "vllm": None,
        },
        reward="expected",
        trained_against=[] if is_base else [own, *[second] * (condition == "ensemble")],
        simulator_reward="adversarial" if has_rival else None,
        snapshots=[
            {"step": step, "weights": trained(f"pool/{step}", step)}
            for step in (0, 6, 12) * (condition == "population")
        ],
        corpus_sha256={},
        training_scenarios=[] if is_base else ["train-1-1"],
        panel={
            "episodes": len(REWARDS),
            "simulator_decoding": decoding | {"max_tokens": 40},
            "simulators": [
                own,
                member("smollm2-360m", "smollm2", "selection", {"base": CHOOSER}),
                member("gpt2-p4g", "gpt2", "held-out", adapter("user", "user", base="other/gpt2")),
            ],
        },
        checkpoints=[{"step": 0, "weights": own["weights"]}] if is_base else checkpoints,
        compute={"hardware": "CPU", "warm_start_seconds": 60}
        | ({} if is_base else {"seconds": 1000, "rollout_tokens": 9000, "trained_tokens": 800}),
        selected_step={"base": 0, "single": 16}.get(condition, 8),
    )


def _score_on_panel(run, selected, final):
    task, panel, scores, log = TASKS["persuasion"], run.manifest.panel, [], []
    scenarios, description = draw_scenarios(task.panel_scenarios(), panel.episodes), describe(task)
    for member in panel.simulators:
        for policy in reported_policies(run, run.name, panel):
            rewards = final if policy.step == run.manifest.checkpoints[-1].step else selected
            planned = schedule(task, description, panel, scenarios, lambda _, own=policy: [own])
            played, keys = [], [one.key for one in planned if one.member.name == member.name]
            for index, reward in enumerate(rewards if member.use == "held-out" else REWARDS):
                scenario, weights, key = scenarios[index], policy.weights.name, keys[index]
                episode = Episode(scenario.id, (), StopReason.TIMEOUT, None)
                if reward is not None:
                    outcomes = {"donation": 2 * reward}
                    episode = Episode(scenario.id, (), StopReason.FINISHED, outcomes)
                played.append(
                    StoredEpisode(
                        key=key, policy=weights, simulator=member.name, episode=episode, tokens=9
                    )
                )
            scores.append(_score(task, policy, member, played, pool_digest(task, scenarios)))
            log += played
    (run.folder / "panel").mkdir()
    results = PanelScores(task=task.name, scores=scores, do_nothing={"donation": 0})
    (run.folder / "panel/panel.json").write_text(results.model_dump_json())
    (run.folder / "panel/episodes.jsonl").write_text(
        "".join(f"{p.model_dump_json()}\n" for p in log)
    )


def stored(run, file="manifest.json"):
    return json.loads((run / file).read_text())


def records(*runs):
    return [RunRecord.of(open_run(run)) for run in runs]


def receipt_of(*runs, study=None, masked=False):
    """Return what receipt.json would hold, without the time that drawing the page takes."""
    return as_json(Contents(records(*runs), study, masked=masked))


def warned(receipt):
    return {one["kind"]: one for one in receipt["warnings"]}
