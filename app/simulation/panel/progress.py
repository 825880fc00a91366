"""How far a study's panel has got, as the console and the command line may show it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.simulation.panel import jobs
from app.storage.panel_tables import EpisodeRecord, PanelJob
from app.storage.tables import Study
from app.studies.records.panel_episodes import (
    EPISODE,
    keeper,
    latest,
    planned_episodes,
    post_hoc_keys,
    would_be_post_hoc,
    would_unmask,
)
from app.studies.spending import Spending, panel_spending, why_over_budget
from study.common.formatting import counted, listed
from study.dialogue.episode import AGENT, Episode, StopReason, cut_short_counts
from study.dialogue.usage import in_dollars
from study.protocol.cost import MODEL_COST_METHOD, cost_of_episodes
from study.protocol.panel_schedule import ArmEpisode
from study.protocol.resolved import ResolvedProtocol
from study.simulators.members import Member

HIDDEN = (
    "Arms are pooled until every episode is scored or the study is unmasked, since an arm that "
    "fails here would show which masked arm it is."
)
WAITING = (
    "It is waiting for a model server's rate limit, or for an endpoint's cap. It goes on by "
    "itself, and no episode is lost."
)
_REMEDIES = {
    StopReason.SERVER_ERROR: "Check that its server is up, and the model's name and key.",
    StopReason.TIMEOUT: "Play when its server is less busy, or allow it more seconds of silence.",
    StopReason.UNREADABLE_SIMULATOR: (
        "Allow the simulators more tokens, or use a server that supports response_format."
    ),
    StopReason.REASONING_BUDGET: "Raise the arm's max_tokens, or turn its reasoning off.",
    StopReason.CONTENT_FILTER: "Relax the provider's filter, or serve the model elsewhere.",
    StopReason.REFUSAL: "Change the arm's prompt or model.",
}


@dataclass(frozen=True)
class Failure:
    who: str
    episodes: int
    cause: str
    remedy: str


@dataclass(frozen=True)
class Cell:
    # None while the arms are pooled.
    arm: str | None
    simulator: Member
    planned: int
    scored: int
    failed: int
    # In words, how many ended for each reason that cuts a chat short.
    cut_short: str
    means: list[float | None]


@dataclass(frozen=True)
class PanelProgress:
    planned: int
    scored: int
    failed: int
    post_hoc: int
    tokens: int
    # What this study has paid for, which leaves out the episodes that came with a run or a copy.
    spending: Spending
    running: bool
    # Says so, while its requests are held back.
    waiting: str | None
    problem: str | None
    arms_are_pooled: bool
    # The headings of each cell's means.
    measures: list[str]
    cells: list[Cell]
    failures: list[Failure]


@dataclass(frozen=True)
class Offer:
    """What a researcher is told before they start."""

    episodes: int
    stamp: str
    cost: str
    warnings: list[str]


def panel_progress(db: Session, study: Study) -> PanelProgress:
    plan, source, stored = study.current.plan, keeper(study), latest(db, study)
    played = [(one, stored[one.key]) for one in planned_episodes(study) if one.key in stored]
    planned, failed = len(planned_episodes(study)), sum(record.failed for _, record in played)
    scored = len(played) - failed
    pooled, late = would_unmask(db, study, stored), post_hoc_keys(study, stored)
    sources = {outcome.source_name for outcome in plan.protocol.outcomes}
    measures = [name for name in plan.task.measures if name in sources and not pooled]
    job = None if study.is_copy else db.get(PanelJob, study.id)
    why = (job.problem, None if pooled else job.culprit) if job and scored < planned else ()
    return PanelProgress(
        planned=planned,
        scored=scored,
        failed=failed,
        post_hoc=sum(one.key in late for one, _ in played),
        tokens=_tokens(db, source, {one.key for one, _ in played}),
        spending=panel_spending(db, source, pooled=pooled),
        running=bool(job and job.running),
        waiting=WAITING if job and job.running and job.waiting else None,
        problem=" ".join(filter(None, why)) or None,
        arms_are_pooled=pooled,
        measures=[plan.task.measures[name].label for name in measures],
        cells=_cells(plan, played, _cut_short(db, source), measures, pooled=pooled),
        failures=_failures(db, source, played, pooled=pooled) if failed else [],
    )


def offer(db: Session, study: Study) -> Offer | None:
    if study.is_copy or not (owed := jobs.owed(db, study)):
        return None
    cost = "They run on this machine, so nothing is paid for."
    if likely := cost_of_episodes(study.current.plan, owed):
        cost = f"They will cost {likely}. {MODEL_COST_METHOD}"
    elif jobs.endpoints(owed):
        cost = (
            "Each is a whole conversation, with a request for every turn, and a hosted model "
            "charges for each request. Give the endpoints' prices to see the likely cost."
        )
    warnings = []
    if study.budget and not why_over_budget(db, study):
        cost += f" The panel stops when the study's budget of {in_dollars(study.budget)} is spent."
    if would_be_post_hoc(db, study):
        warnings.append(
            "People's results can already be seen by arm, so these episodes will be labelled post "
            "hoc in the report and the export."
        )
    if others := jobs.studies_on_same_servers(db, owed):
        warnings.append(
            f"Participants in {listed(others)} use the same model server, and may wait longer for "
            "their replies. The panel plays fewer episodes at once, and is best played before "
            "opening or during a pause."
        )
    cost = f"This will play {counted(len(owed), 'simulated episode')}. {cost}"
    return Offer(len(owed), jobs.stamp(study), cost, warnings)


def _tokens(db: Session, source: Study, keys: set[str]) -> int:
    """Failed attempts count too, since they were paid for."""
    by_key = select(EpisodeRecord.key, func.sum(EpisodeRecord.tokens)).filter_by(study_id=source.id)
    return sum(used for key, used in db.execute(by_key.group_by(EpisodeRecord.key)) if key in keys)


def _cut_short(db: Session, source: Study) -> dict[int, str]:
    """Return the stop reason of each episode that was cut short, by its record's id."""
    reason = EpisodeRecord.episode["stop_reason"].as_string()
    wanted = reason.in_([one.value for one in StopReason if one.cuts_short])
    query = select(EpisodeRecord.id, reason).filter_by(study_id=source.id).where(wanted)
    return dict(db.execute(query).all())


def _cells(
    plan: ResolvedProtocol,
    played: Sequence[tuple[ArmEpisode, EpisodeRecord]],
    reasons: Mapping[int, str],
    measures: Sequence[str],
    *,
    pooled: bool,
) -> list[Cell]:
    arms: Sequence[str | None] = [None] if pooled else plan.protocol.arm_names
    planned, cells = plan.panel_episodes * (len(plan.arms) if pooled else 1), []
    for member, arm in product(plan.panel.simulators if plan.panel else (), arms):
        own = [
            record
            for one, record in played
            if one.member.name == member.name and arm in (None, one.policy.arm.name)
        ]
        scores = [one.outcomes for one in own if one.outcomes is not None]
        columns = ([one[name] for one in scores if name in one] for name in measures)
        means = [fmean(column) if column else None for column in columns]
        cut = cut_short_counts(Counter(reasons[one.id] for one in own if one.id in reasons))
        cells.append(Cell(arm, member, planned, len(scores), len(own) - len(scores), cut, means))
    return cells


def _failures(
    db: Session, source: Study, played: Sequence[tuple[ArmEpisode, EpisodeRecord]], *, pooled: bool
) -> list[Failure]:
    query = select(EpisodeRecord.id, EpisodeRecord.episode).filter_by(study_id=source.id)
    episodes = {
        row.id: row.episode for row in db.execute(query.where(EpisodeRecord.outcomes.is_(None)))
    }
    details = defaultdict(list)
    for planned, record in played:
        if not record.failed:
            continue
        episode = EPISODE.validate_python(episodes[record.id])
        reason, detail = episode.stop_reason, getattr(episode.events[-1], "detail", "")
        if simulator_failed(episode):
            who = f"The simulator {planned.member.name}"
        elif pooled:
            # Its own words could show whose model it is, or that it is a function.
            who, detail = "An arm", ""
        else:
            who = f"The arm {planned.policy.arm.name}"
        details[who, reason].append(detail.rstrip(".") or reason.meaning)
    return [
        Failure(who, len(causes), causes[-1], _REMEDIES[reason])
        for (who, reason), causes in sorted(details.items())
    ]


def simulator_failed(episode: Episode) -> bool:
    # Every episode that has no outcome ends with the failure, or with a try that brought nothing.
    return episode.events[-1].role != AGENT
