import json
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from study.common.formatting import number
from study.dialogue.episode import cut_short_counts
from study.reports.document import Block, Bullets, Cell, Paragraph, Picture, Section, Table
from study.reports.receipt.page.cells import count, explained, names, short, words
from study.reports.receipt.page.curves import curves
from study.reports.receipt.values import Json, is_unknown

_MEASURES = {
    "reward": "Reward",
    "entropy": "Entropy",
    "zero_variance_share": "Groups without variance",
    "all_fail_share": "Groups with no reward",
}
_DIAGNOSTICS = {
    "distinct_2": "Distinct word pairs",
    "self_similarity": "Self-similarity",
    "simulator_spread": "Simulator's spread",
    "agent_variance": "Agent's variance",
    "simulator_variance": "Simulator's variance",
}
_LONGEST_SETTING = 40


def training(of: Json) -> Section:
    if not (runs := of["runs"]):
        return Section("Training", [])
    trained = [run for run in runs if run["exchanges"]]
    hardware = list(dict.fromkeys(run["compute"]["hardware"] for run in runs))
    notes = [
        "An expected reward is the mean under the simulator's own probabilities."
        * any(run["reward"] in ("expected", "mixed") for run in runs),
        "A mixed reward was expected in some episodes, and sampled in others."
        * any(run["reward"] == "mixed" for run in runs),
        "Training had shorter chats than the panel and people have."
        * any(run["exchanges"]["shortened"] is True for run in trained),
        "A trained simulator's tokens count too." * any(run["simulator_reward"] for run in runs),
        f"Time leaves out the warm start and the panel. Hardware: {'; '.join(hardware)}.",
    ]
    header = ["Run", "Seed", "Steps", "Exchanges", "Reward", "Tokens trained on", "Minutes"]
    blocks: list[Block] = [
        Table("Training and compute", header, [*map(_run, runs)], " ".join(filter(None, notes)))
    ]
    models = dict.fromkeys(
        f"{policy['model']} (revision {short(policy['revision'])})"
        for policy in (run["policy"] for run in runs)
    )
    blocks.append(Paragraph(f"The policies are adapters on {names(list(models))}."))
    if rules := list(_rules(trained)):
        blocks.append(Bullets(rules))
    if unequal := of["unequal_settings"]:
        rows = [[key, _by_value(by_run)] for key, by_run in unequal.items()]
        blocks.append(Table("Settings that differ", ["Setting", "Values"], rows, wordy=True))
    if shared := list(_shared(trained)):
        blocks.append(Paragraph(f"Settings of every trained run: {'; '.join(shared)}.", "hint"))
    return Section("Training", blocks)


def _run(run: Json) -> list[Cell | str]:
    compute, exchanges, rival = run["compute"], run["exchanges"], run["simulator_reward"]
    return [
        Cell(run["run"], run["condition"] if run["condition"] != run["run"] else ""),
        words(run["seed"]),
        words(run["steps"]),
        Cell(words(exchanges["in_training"]), f"of {words(exchanges['in_the_task'])}")
        if exchanges
        else words(None),
        Cell(
            words(run["reward"]), f"simulator: {words(rival, itemgetter('kind'))}" if rival else ""
        ),
        Cell(count(compute["trained_tokens"]), f"{count(compute['rollout_tokens'])} in rollouts"),
        Cell(words(compute["seconds"], lambda seconds: number(seconds / 60, 1)), _engine(run)),
    ]


def _engine(run: Json) -> str:
    if not run["exchanges"]:
        return ""
    processes, sampler = run["compute"]["processes"], run["sampler"]
    parts = [
        "" if is_unknown(processes) else f"{processes} process{'es' * (processes != 1)}",
        "" if is_unknown(sampler) else {"vllm": "vLLM", "local": "local sampler"}[sampler],
    ]
    return ", ".join(filter(None, parts))


def _rules(trained: list[Json]) -> Iterator[str]:
    for key, name in (
        ("rotation", "ensemble"),
        ("simulator_reward", "simulator's reward"),
        ("pool_rule", "pool"),
    ):
        runs: dict[str, list[str]] = {}
        for run in trained:
            if rule := run[key]:
                text = words(rule, lambda one: one if isinstance(one, str) else one["rule"])
                runs.setdefault(text, []).append(run["run"])
        yield from (f"The {name} in {names(own)}: {text}." for text, own in runs.items())


def _setting(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return words(
        value, lambda _: text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}…"
    )


def _by_value(by_run: Json) -> str:
    runs: dict[str, list[str]] = {}
    for run, value in by_run.items():
        runs.setdefault(_setting(value), []).append(run)
    return "; ".join(f"{value} in {names(own)}" for value, own in runs.items())


def _shared(trained: list[Json]) -> Iterator[str]:
    for name in ("rollouts", "update", "selection") if trained else ():
        tables = [run["hyperparameters"].get(name) for run in trained]
        if all(isinstance(table, dict) for table in tables):
            for key, value in tables[0].items():
                if not isinstance(value, dict | None) and all(
                    one.get(key) == value for one in tables
                ):
                    yield f"{name}.{key} {_setting(value)}"


def diversity(of: Json) -> Section:
    title, runs = "Diversity and failures", of["runs"]
    if not runs:
        return Section(title, [])
    others = dict.fromkeys(
        name for run in runs for name in run["measures"] if name not in _MEASURES | _DIAGNOSTICS
    )
    blocks: list[Block] = [
        Table(
            "From the first training step to the last",
            ["Run", *_MEASURES.values(), "Policy failures"],
            [
                [
                    run["run"],
                    *(_change(run, name) for name in _MEASURES),
                    _failures(run["failures"]),
                ]
                for run in runs
            ],
            note=f"Entropy is in nats a policy token. receipt.json also has {names(list(others))}.",
        )
    ]
    blocks.append(_diagnostics(runs))
    if drawn := [run for run in runs if not is_unknown(run["steps"])]:
        caption = (
            "Reward from each run's training simulators, and its entropy, at each step. A reward "
            "that rises while entropy falls suggests that the policy exploits its simulator."
        )
        blocks.append(Picture("training", curves(drawn), caption))
    return Section(title, blocks)


def _diagnostics(runs: list[Json]) -> Block:
    if all(is_unknown(one["diagnostics"]) for run in runs for one in run["checkpoints"]):
        return Paragraph("The diagnostics at each checkpoint are not known: no run recorded them.")
    rows: list[list[Cell | str]] = []
    for run in runs:
        ends = [run["checkpoints"][place] for place in (0, -1)]
        steps = ", ".join(str(one["step"]) for one in run["collapses"])
        name = Cell(run["run"], f"collapse warning at step {steps}" if steps else "")
        if absent := next(filter(is_unknown, (one["diagnostics"] for one in ends)), None):
            rows.append([name, explained(absent, span=len(_DIAGNOSTICS))])
        else:
            values = [[number(one["diagnostics"][key], 3) for one in ends] for key in _DIAGNOSTICS]
            rows.append([name, *map("\xa0→\xa0".join, values)])
    return Table(
        "Diagnostics, from step 0 to the last checkpoint",
        ["Run", *_DIAGNOSTICS.values()],
        rows,
        note="The first two describe the policy's replies. The spread is 1 less the share of the "
        "simulator's commonest reply. The variances split that of the reward within a scenario.",
    )


def _change(run: Json, measure: str) -> Cell:
    if is_unknown(ends := run["measures"][measure]):
        return Cell(words(ends))
    first, last = ends["first"], ends["last"]
    whole = first["step"] <= 1 and last["step"] == run["steps"][-1]["step"]
    return Cell(
        f"{number(first['value'])}\xa0→\xa0{number(last['value'])}",
        "" if whole else f"only steps {first['step']} to {last['step']}",
    )


def _failures(failures: Json) -> Cell:
    if is_unknown(failures):
        return Cell(words(failures))
    missing = f"{failures['missing']:,} missing" if failures["missing"] else ""
    return Cell(
        f"{failures['policy_failures']:,} of {failures['episodes']:,}",
        ", ".join(filter(None, [missing, cut_short_counts(failures["stop_reasons"])])),
    )
