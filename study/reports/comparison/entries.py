"""The runs of a comparison, with their episodes' rewards, and which of them are seeds of one."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from study.common.errors import UserError
from study.common.formatting import unique_name
from study.dialogue.episode import Episode
from study.reports.receipt.runs import ReportedRun, reported_runs
from study.reports.receipt.training import unequal_settings
from study.runs.conditions import CONDITIONS
from study.runs.manifest import PANEL_FOLDER, Run
from study.runs.record import RunRecord
from study.simulators.episodes import EPISODES_FILE, StoredEpisode
from study.simulators.members import Panel
from study.simulators.scores import read_scores
from study.stats.seeds import Grid
from study.tasks import TASKS

CHECKPOINTS = ("selected", "final")

# By the policy's weights and the simulator's name, in the order of their scenarios and seeds.
Log = dict[tuple[str, str], list[Episode]]


@dataclass(frozen=True)
class Scored:
    """The folder in which runs were scored together, and the panel that they met."""

    folder: Path
    panel: Panel


@dataclass(frozen=True)
class Entry:
    subject: ReportedRun
    # By `selected` or `final`, and the simulator's name.
    episodes: dict[tuple[str, str], list[Episode]]

    @property
    def seed(self) -> int | None:
        seed = self.subject.setting("seed")
        return seed if self.subject.is_trained and isinstance(seed, int) else None

    @property
    def scenarios(self) -> list[str]:
        """Each episode's, which are the same for every run, checkpoint and simulator."""
        return [one.scenario for one in next(iter(self.episodes.values()))]

    def rewards(self, checkpoint: str, simulators: Sequence[str]) -> Grid:
        task = TASKS[self.subject.manifest.task]
        return [
            [None if one.outcomes is None else task.reward(one.outcomes) for one in played]
            for played in (self.episodes[checkpoint, name] for name in simulators)
        ]


def entries_of(runs: Sequence[Run], scored: Scored | None) -> list[Entry]:
    together = scored and (read_scores(scored.folder), _read_log(scored.folder))
    entries = []
    for subject in reported_runs([RunRecord.of(run) for run in runs], None):
        run = next(one for one in runs if one.manifest == subject.manifest)
        folder = scored.folder if scored else run.folder / PANEL_FOLDER
        if not (subject.is_finished and (together or subject.record.scores)):
            raise UserError(
                f"The run in {run.folder} has no scores yet. Run `sim2human train` with --resume."
            )
        scores, log = together or (subject.record.scores, _read_log(folder))
        subject.record = subject.record.model_copy(update={"scores": scores})
        subject.scored_on = scored.panel if scored else None
        entries.append(Entry(subject, _episodes(subject, log, folder)))
    for entry in entries[1:]:
        if _terms(entry) != _terms(entries[0]):
            raise UserError(
                f"The runs {entry.subject.name!r} and {entries[0].subject.name!r} did not meet the "
                "same simulators and scenarios. Score them together with `sim2human panel`."
            )
    return entries


def by_condition(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Runs are seeds of one method only if they differ in their seed and in no setting."""

    def place(entry: Entry) -> int:
        condition = entry.subject.condition
        return list(CONDITIONS).index(condition) if condition in CONDITIONS else len(CONDITIONS)

    groups: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=place):
        group = next((own for own in groups.values() if _is_another_seed(entry, own)), None)
        if group is None:
            group = groups[unique_name(entry.subject.condition, set(groups))] = []
        group.append(entry)
    return groups


def _is_another_seed(entry: Entry, group: Sequence[Entry]) -> bool:
    seeds = [one.seed for one in (entry, *group)]
    return (
        entry.subject.condition == group[0].subject.condition
        and None not in seeds
        and len(set(seeds)) == len(seeds)
        # The kind of reward is observed, and one odd answer from a hosted model changes it.
        and unequal_settings([entry.subject, group[0].subject]).keys() <= {"reward"}
    )


def _read_log(folder: Path) -> Log:
    log: Log = defaultdict(list)
    with suppress(FileNotFoundError):
        for line in (folder / EPISODES_FILE).read_bytes().splitlines():
            with suppress(ValidationError):
                played = StoredEpisode.model_validate_json(line)
                log[played.policy, played.simulator].append(played.episode)
    return log


def _episodes(subject: ReportedRun, log: Log, folder: Path) -> dict[tuple[str, str], list[Episode]]:
    found, count = {}, subject.panel.episodes
    for which, checkpoint in subject.reported.items():
        for member in subject.panel.simulators:
            # Any more are another run's copy of the same weights, or from an unfinished retry.
            found[which, member.name] = log[checkpoint.weights.name, member.name][:count]
            if len(found[which, member.name]) < count:
                raise UserError(
                    f"{folder / EPISODES_FILE} lacks some of the episodes of {subject.name!r}. "
                    "Restore it, or score the runs again with `sim2human panel`."
                )
    return found


def _terms(entry: Entry) -> object:
    subject = entry.subject
    pools = {one.pool_sha256 for one in subject.scores(subject.reported["final"]).values()}
    scenarios = {key: [one.scenario for one in own] for key, own in entry.episodes.items()}
    return subject.manifest.task, subject.panel.sha256, pools, scenarios
