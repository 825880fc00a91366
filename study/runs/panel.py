"""Scores runs against a panel, and keeps the episodes and the scores in a folder."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean

from study.common.documents import parse_toml, read_text, repeated, validate
from study.common.errors import UserError
from study.common.files import make_folder, require_empty, write_text
from study.common.progress import Progress
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import Episode
from study.dialogue.fingerprint import describe, pool_digest
from study.dialogue.model import ChatModel, Decoding, OutOfQuota
from study.dialogue.task import Measure, Scenario, Task
from study.runs.manifest import PANEL_FOLDER, Run
from study.runs.spending import Ledger
from study.simulators.episodes import (
    EARLIER_FILE,
    EPISODES_AT_ONCE,
    EPISODES_FILE,
    PlannedEpisode,
    StoredEpisode,
    draw_scenarios,
    is_outdated,
    read_logs,
    schedule,
)
from study.simulators.members import Member, Panel
from study.simulators.scores import SCORES_FILE, Estimate, PanelScore, PanelScores, read_scores
from study.simulators.trial import Casting, require_simulators
from study.simulators.weights import Weights
from study.stats.summaries import summarise, within_scale
from study.tasks import TASKS

Connect = Callable[[Weights | Endpoint], ChatModel]

# A local model reads its weights once for a whole batch, and nothing is paid for.
LOCAL_AT_ONCE = 64


@dataclass(frozen=True)
class Policy:
    name: str
    step: int
    selected: bool
    weights: Weights
    condition: str
    decoding: Decoding

    @property
    def identity(self) -> str:
        return self.weights.name


def reported_policies(run: Run, name: str, panel: Panel | None = None) -> list[Policy]:
    """Return the selected checkpoint, and the final one if that is another."""
    steps = dict.fromkeys([run.selected_step, run.manifest.checkpoints[-1].step])
    condition, decoding = run.manifest.condition, (panel or run.manifest.panel).policy_decoding
    return [
        Policy(name, step, step == run.selected_step, run.weights(step), condition, decoding)
        for step in steps
    ]


def line_up(runs: Sequence[Run], panel_file: Path | None) -> tuple[Task, list[Policy], Panel]:
    """Decide who meets whom when several runs are scored together."""
    first = runs[0]
    for run in runs:
        if run.manifest.task != first.manifest.task:
            raise UserError(
                f"{run.folder} and {first.folder} are for different tasks. Score them apart."
            )
        if panel_file is None and not run.manifest.panel.matches(first.manifest.panel):
            raise UserError(
                f"{run.folder} and {first.folder} have different panels, so their scores can't "
                "be compared. Give one panel for both with --panel."
            )
    if panel_file is None:
        panel = first.manifest.panel.located(first.folder)
    else:
        data = parse_toml(read_text(panel_file), source=str(panel_file))
        panel = validate(Panel, data, source=str(panel_file)).located(panel_file.parent)
        for member in panel.simulators:
            member.check_task(first.manifest.task)
        _check_distinct(panel, panel_file)
        _check_held_out(panel, runs, panel_file)

    task = TASKS[first.manifest.task]
    task.require_ready()
    ambiguous = repeated([run.name for run in runs])
    policies = [
        policy
        for run in runs
        for policy in reported_policies(run, str(run.folder) if ambiguous else run.name, panel)
    ]
    return task, policies, panel


def _check_distinct(panel: Panel, source: Path) -> None:
    for index, member in enumerate(panel.simulators):
        if twin := member.twin_among(panel.simulators[:index]):
            raise UserError(
                f"{source}: {member.name!r} is the same model as {twin.name!r}. Remove one."
            )


def _check_held_out(panel: Panel, runs: Sequence[Run], source: Path) -> None:
    for run in runs:
        uses = run.manifest.seen
        for member in panel.simulators:
            if member.use == "held-out" and (use := uses.get(member.lineage_key)):
                raise UserError(
                    f"{source}: {member.name!r} is not held out, since {run.folder} used it for "
                    f'{use}. Set its use to "{use}".'
                )


def require_scores_folder(out: Path) -> None:
    """Accept an empty folder, or one in which scoring was begun, unless that is a run's own."""
    if out.resolve().name == PANEL_FOLDER and (out.resolve().parent / "manifest.json").exists():
        raise UserError(f"{out} holds a run's own scores, which must stay. Choose a new folder.")
    if not (out / EPISODES_FILE).exists():
        require_empty(out)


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
    preflight: bool = False,
    ledger: Ledger | None = None,
) -> PanelScores:
    """Play the episodes that `out` and the `reuse` folders lack, and write the scores to `out`."""
    make_folder(out)
    if (out / SCORES_FILE).exists():
        # A newer version's scores are refused, and not replaced.
        read_scores(out)
    own = read_logs([out])
    known = read_logs(reuse) | own
    scenarios = draw_scenarios(task.panel_scenarios(), panel.episodes)
    planned = schedule(task, describe(task), panel, scenarios, lambda _: policies)
    hosted, local, done = asyncio.Semaphore(EPISODES_AT_ONCE), asyncio.Semaphore(LOCAL_AT_ONCE), 0
    stopped: list[UserError] = []

    def is_owed(due: PlannedEpisode[Policy]) -> bool:
        old = known[due.key].episode if due.key in known else None
        return old is None or old.outcomes is None or is_outdated(task, old)

    if preflight and not (ledger and ledger.is_spent):
        owing = {due.member.name: due.member for due in planned if is_owed(due)}
        cast = [Casting(member, panel.simulator_decoding) for member in owing.values()]
        await require_simulators(task, scenarios, cast)

    async def reuse_or_play(due: PlannedEpisode[Policy]) -> StoredEpisode | None:
        nonlocal done
        key, policy, simulator = due.key, due.policy.identity, due.member.name
        if is_owed(due):
            async with hosted if due.member.endpoint else local:
                if ledger and ledger.is_spent and due.member.endpoint:
                    stopped.append(ledger.refusal())
                if stopped:
                    return None
                agent, user = connect(due.policy.weights), connect(due.member.source)
                try:
                    episode, tokens = await due.play(
                        task, panel, task.limits, agent=agent, user=user
                    )
                except OutOfQuota as error:
                    stopped.append(error)
                    return None
            known[key] = StoredEpisode(
                key=key, policy=policy, simulator=simulator, episode=episode, tokens=tokens
            )
            _append(out, known[key])
        progress("Panel", done := done + 1, len(planned))
        return known[key].model_copy(update={"simulator": simulator})

    progress("Panel", 0, len(planned))
    scores, every, pool = [], [], pool_digest(task, scenarios)
    # One pair at a time, so that only two local models are in use at once.
    for member, policy in product(panel.simulators, policies):
        pair = (one for one in planned if one.policy is policy and one.member.name == member.name)
        played = [one for one in await asyncio.gather(*map(reuse_or_play, pair)) if one]
        # Those under way have been finished and kept, and no score is made from a part.
        if stopped:
            raise stopped[-1]
        scores.append(_score(task, policy, member, played, pool))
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
    played: Sequence[StoredEpisode],
    pool: str | None,
) -> PanelScore:
    episodes = [one.episode for one in played]
    return PanelScore(
        policy=policy.name,
        step=policy.step,
        selected=policy.selected,
        weights=policy.weights.name,
        decoding=policy.decoding,
        simulator=member.name,
        family=member.family,
        use=member.use,
        outcomes={name: _estimate(episodes, name, one) for name, one in task.measures.items()},
        pool_sha256=pool,
        stop_reasons=Counter(one.episode.stop_reason.value for one in played),
        tokens=sum(one.tokens for one in played),
    )


def _estimate(episodes: Sequence[Episode], name: str, measure: Measure) -> Estimate:
    from study.stats.seeds import seeded_mean

    scored = [
        (one.scenario, value)
        for one in episodes
        if (value := (one.outcomes or {}).get(name)) is not None
    ]
    scenarios, values = [one for one, _ in scored], [one for _, one in scored]
    ends = measure.minimum, measure.maximum
    found = summarise(values, binary=measure.binary, minimum=ends[0], maximum=ends[1])
    if found.ci_low is not None and found.ci_high is not None and repeated(scenarios):
        # Episodes of one scenario are alike, so they say less than their number implies.
        wider = seeded_mean([[values]], scenarios)
        if wider.mean is not None and wider.ci_low is not None and wider.ci_high is not None:
            low, high = min(found.ci_low, wider.ci_low), max(found.ci_high, wider.ci_high)
            low, high = within_scale(wider.mean, low, high, *ends)
            found = replace(found, ci_low=low, ci_high=high)
    return Estimate(**asdict(found))


def _append(folder: Path, played: StoredEpisode) -> None:
    # The leading newline keeps this line apart from one that an interruption left unfinished.
    with (folder / EPISODES_FILE).open("a", encoding="utf-8") as file:
        file.write(f"\n{played.model_dump_json()}")


def _write_log(path: Path, log: Sequence[StoredEpisode]) -> None:
    write_text(path, "".join(f"{played.model_dump_json()}\n" for played in log))
