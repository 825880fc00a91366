"""Scores policies against a panel. Every policy meets the same scenarios and seeds."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

from study.common.files import make_folder, write_text
from study.common.progress import Progress
from study.dialogue.endpoint import Endpoint
from study.dialogue.fingerprint import describe, pool_digest
from study.dialogue.model import ChatModel
from study.dialogue.task import Measure, Scenario, Task
from study.runs.manifest import Run
from study.simulators.episodes import (
    EARLIER_FILE,
    EPISODES_AT_ONCE,
    EPISODES_FILE,
    Played,
    episode_key,
    is_outdated,
    play_episode,
    read_logs,
)
from study.simulators.members import Member, Panel
from study.simulators.players import Prompted
from study.simulators.scores import SCORES_FILE, Estimate, PanelScore, PanelScores, read_scores
from study.simulators.weights import Weights
from study.stats.summaries import summarise

Connect = Callable[[Weights | Endpoint], ChatModel]


@dataclass(frozen=True)
class Policy:
    name: str
    step: int
    selected: bool
    weights: Weights
    condition: str = ""


def reported_policies(run: Run, name: str) -> list[Policy]:
    """Return the selected checkpoint, and the final one if that is another."""
    steps = dict.fromkeys([run.selected_step, run.manifest.checkpoints[-1].step])
    return [
        Policy(name, step, step == run.selected_step, run.weights(step), run.manifest.condition)
        for step in steps
    ]


def draw_scenarios(scenarios: Sequence[Scenario], count: int) -> list[Scenario]:
    return list(islice(cycle(scenarios), count))


def do_nothing_outcomes(task: Task, scenarios: Sequence[Scenario]) -> dict[str, float]:
    """Return the mean score of an agent that does nothing: the floor for any result."""
    by_measure = _by_measure(task, [task.do_nothing(scenario) for scenario in scenarios])
    return {name: fmean(values) for name, values in by_measure.items() if values}


def _by_measure(task: Task, scored: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    return {name: [row[name] for row in scored if name in row] for name in task.measures}


async def score_on_panel(
    task: Task,
    policies: Sequence[Policy],
    panel: Panel,
    *,
    connect: Connect,
    out: Path,
    progress: Progress,
    reuse: Sequence[Path] = (),
) -> PanelScores:
    """Play the episodes that `out` and the `reuse` folders lack, and write the scores to `out`."""
    make_folder(out)
    if (out / SCORES_FILE).exists():
        # A newer version's scores are refused, and not replaced.
        read_scores(out)
    own = read_logs([out])
    known = read_logs(reuse) | own
    scenarios = draw_scenarios(task.panel_scenarios(), panel.episodes)
    description, grounds = describe(task), [task.grounds(scenario) for scenario in scenarios]
    room = asyncio.Semaphore(EPISODES_AT_ONCE)
    done, total = 0, len(policies) * len(panel.simulators) * len(scenarios)

    async def one(policy: Policy, member: Member, index: int) -> Played:
        nonlocal done
        member = member.facing(policy.condition)
        key = episode_key(
            description=description,
            panel=panel,
            policy=policy.weights.name,
            member=member,
            index=index,
            scenario=scenarios[index],
            grounds=grounds[index],
        )
        old = known[key].episode if key in known else None
        if old is None or old.outcomes is None or is_outdated(task, old):
            async with room:
                episode, tokens = await play_episode(
                    task,
                    scenarios[index],
                    Prompted(connect(policy.weights), panel.policy_decoding),
                    connect(member.source),
                    panel=panel,
                    member=member,
                    index=index,
                    limits=task.limits,
                )
            known[key] = Played(
                key=key,
                policy=policy.weights.name,
                simulator=member.name,
                episode=episode,
                tokens=tokens,
            )
            _append(out, known[key])
        done += 1
        progress("Panel", done, total)
        return known[key].model_copy(update={"simulator": member.name})

    progress("Panel", 0, total)
    scores, every, pool = [], [], pool_digest(task, scenarios)
    for member in panel.simulators:
        for policy in policies:
            played = await asyncio.gather(*(one(policy, member, i) for i in range(len(scenarios))))
            scores.append(_score(task, policy, member, panel, played, pool))
            every += played
    results = PanelScores(
        task=task.name, scores=tuple(scores), do_nothing=do_nothing_outcomes(task, scenarios)
    )
    # An episode may have been paid for, so one that these scores don't need is set aside.
    needed = {one.key for one in every}
    if earlier := [one for one in own.values() if one.key not in needed]:
        _write_log(out / EARLIER_FILE, earlier)
    _write_log(out / EPISODES_FILE, every)
    if not earlier:
        (out / EARLIER_FILE).unlink(missing_ok=True)
    write_text(out / SCORES_FILE, results.model_dump_json(indent=1) + "\n")
    return results


def _score(
    task: Task,
    policy: Policy,
    member: Member,
    panel: Panel,
    played: Sequence[Played],
    pool: str | None,
) -> PanelScore:
    scored = [one.episode.outcomes for one in played if one.episode.outcomes is not None]
    return PanelScore(
        policy=policy.name,
        step=policy.step,
        selected=policy.selected,
        weights=policy.weights.name,
        decoding=panel.policy_decoding,
        simulator=member.name,
        family=member.family,
        use=member.use,
        outcomes={
            name: _estimate(values, task.measures[name])
            for name, values in _by_measure(task, scored).items()
        },
        pool_sha256=pool,
        stop_reasons=Counter(one.episode.stop_reason.value for one in played),
        tokens=sum(one.tokens for one in played),
    )


def _estimate(values: Sequence[float], measure: Measure) -> Estimate:
    ends = {"minimum": measure.minimum, "maximum": measure.maximum}
    return Estimate(**asdict(summarise(values, binary=measure.binary, **ends)))


def _append(folder: Path, played: Played) -> None:
    # The leading newline keeps this line apart from one that an interruption left unfinished.
    with (folder / EPISODES_FILE).open("a", encoding="utf-8") as file:
        file.write(f"\n{played.model_dump_json()}")


def _write_log(path: Path, log: Sequence[Played]) -> None:
    write_text(path, "".join(f"{played.model_dump_json()}\n" for played in log))
