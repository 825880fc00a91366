"""Stores a study's panel episodes and its runs' records, and reads those of the plan in force."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, insert, literal, select
from sqlalchemy.orm import Session, undefer

from app.storage.audit import entries
from app.storage.panel_tables import EpisodeRecord, KeptRun
from app.storage.tables import Study, parsed_plan
from app.studies import lifecycle
from study.dialogue.episode import Episode, Failed, Unanswered
from study.protocol.panel_schedule import ArmEpisode, Attempt, objective_outcomes, study_schedule
from study.protocol.resolution import Found
from study.protocol.resolved import ResolvedProtocol
from study.reports.snapshot import PanelEpisode, Row
from study.runs.record import RunRecord
from study.simulators.episodes import is_outdated
from study.simulators.members import Panel

EPISODE = TypeAdapter(Episode)


def keeper(study: Study) -> Study:
    """Return the study that holds this one's episodes: its source, if it is a copy."""
    return study.pilot_of or (study.rehearsal and study.rehearsal.source) or study


def would_be_post_hoc(db: Session, study: Study) -> bool:
    return not (study.is_copy or lifecycle.is_masked(db, study))


def would_unmask(db: Session, study: Study, stored: Mapping[str, EpisodeRecord]) -> bool:
    """Failures or gaps by name would tell the arm of each participant whose chat failed."""
    source = keeper(study)
    return (
        lifecycle.is_running(source)
        and lifecycle.is_masked(db, source)
        and any(one.key not in stored or stored[one.key].failed for one in planned_episodes(study))
    )


def planned_episodes(study: Study) -> Sequence[ArmEpisode]:
    """Raises UserError if the task's data are gone or have changed."""
    if study.current.plan.panel:
        study.current.plan.require_same_data()
    return _schedule(study.current.canonical, study.current.aliases_json)


@lru_cache(maxsize=8)
def _schedule(canonical: str, aliases_json: str | None) -> Sequence[ArmEpisode]:
    return study_schedule(parsed_plan(canonical, aliases_json))


def latest(db: Session, study: Study, *, whole: bool = False) -> dict[str, EpisodeRecord]:
    """Return each episode's last attempt. With `whole`, its events are read in the same query."""
    wanted = {one.key: one for one in planned_episodes(study)}
    query = select(EpisodeRecord).filter_by(study_id=keeper(study).id)
    if whole:
        query = query.options(undefer(EpisodeRecord.episode))
    return {
        one.key: one
        for one in db.scalars(query.order_by(EpisodeRecord.attempt))
        if one.key in wanted and wanted[one.key].policy.accepts(one.arm_model)
    }


def post_hoc_keys(study: Study, stored: Mapping[str, EpisodeRecord]) -> set[str]:
    if study.is_copy:
        return set()
    # Whoever has seen people's results could pick the simulators that agree with them.
    chosen_late = any(
        later.amendment.after_unblinding and not _same_panel(was.plan.panel, later.plan.panel)
        for was, later in pairwise(study.registered_versions)
        if later.amendment
    )
    return {key for key, one in stored.items() if one.post_hoc or chosen_late}


def _same_panel(one: Panel | None, other: Panel | None) -> bool:
    return one.is_same_choice(other) if one and other else one is other


def record(db: Session, study: Study, key: str, attempt: Attempt, *, round: int) -> None:
    """Store an attempt unless another worker has. The caller holds the study's lock."""
    query = select(EpisodeRecord).filter_by(study_id=study.id, key=key)
    earlier = db.scalars(query.order_by(EpisodeRecord.attempt.desc())).all()
    last = next((one for one in earlier if one.arm_model in (None, attempt.arm_model)), None)
    is_scored = attempt.episode.outcomes is not None
    if last is None or (last.failed and (is_scored or last.round < round)):
        number, post_hoc = earlier[0].attempt + 1 if earlier else 1, would_be_post_hoc(db, study)
        row = _row(study, key, attempt, number=number, round=round, post_hoc=post_hoc)
        db.add(EpisodeRecord(**row))


def _row(
    study: Study, key: str, attempt: Attempt, *, number: int, round: int, post_hoc: bool
) -> Row:
    return {
        "study_id": study.id,
        "key": key,
        "attempt": number,
        "round": round,
        "episode": EPISODE.dump_python(attempt.episode, mode="json"),
        "outcomes": attempt.episode.outcomes,
        "tokens": attempt.tokens,
        "arm_model": attempt.arm_model,
        "simulator_model": attempt.simulator_model,
        "post_hoc": post_hoc,
    }


def take_over(db: Session, study: Study, found: Found) -> None:
    """Keep what came with the arms' runs. The caller holds the study's lock."""
    kept = set(db.scalars(select(KeptRun.sha256).filter_by(study_id=study.id)))
    db.add_all(
        KeptRun(study_id=study.id, sha256=sha256, record=text)
        for sha256, text in found.records.items()
        if sha256 not in kept
    )
    if not found.episodes:
        return
    # Participants' writes queue behind this, so it makes no query for each episode.
    query = select(EpisodeRecord.key, EpisodeRecord.attempt, EpisodeRecord.outcomes.is_(None))
    stored = db.execute(query.filter_by(study_id=study.id).order_by(EpisodeRecord.attempt))
    last = {key: (number, failed) for key, number, failed in stored}
    post_hoc, rows = would_be_post_hoc(db, study), []
    for one in found.episodes:
        if is_outdated(study.current.plan.task, one.episode):
            continue
        number, failed = last.get(one.key, (0, True))
        if number == 0 or (failed and one.episode.outcomes is not None):
            attempt = Attempt(one.episode, one.tokens)
            rows.append(
                _row(study, one.key, attempt, number=number + 1, round=0, post_hoc=post_hoc)
            )
            last[one.key] = number + 1, one.episode.outcomes is None
    if rows:
        db.execute(insert(EpisodeRecord), rows)


def public_until(db: Session, study: Study) -> float:
    """Return the time before which this study's episodes may be shown by arm."""
    source = keeper(study)
    if lifecycle.is_running(source) and would_unmask(db, study, latest(db, study)):
        return _opened_at(db, study)
    return time.time()


def _opened_at(db: Session, study: Study) -> float:
    return entries(db, keeper(study), lifecycle.OPENED)[0].at


def inherit(db: Session, study: Study, source: Study, *, until: float) -> None:
    """A new study that copies another's pinned arms opens no run, so it gets these from there."""
    source, own = keeper(source), literal(study.id)
    runs = select(own, KeptRun.sha256, KeptRun.record).where(KeptRun.study_id == source.id)
    db.execute(insert(KeptRun).from_select(["study_id", "sha256", "record"], runs))
    values: dict[str, ColumnElement[Any]] = {
        **{one.name: one for one in EpisodeRecord.__table__.columns if one.name != "id"},
        "study_id": own,
        "round": literal(0),
        "post_hoc": literal(False),
    }
    scored = select(*values.values()).where(
        EpisodeRecord.study_id == source.id,
        EpisodeRecord.outcomes.is_not(None),
        EpisodeRecord.at < until,
    )
    db.execute(insert(EpisodeRecord).from_select(list(values), scored))


def played(
    db: Session, study: Study, plan: ResolvedProtocol
) -> tuple[list[PanelEpisode], list[Row]]:
    """Return the episodes of the panel in force, and a row of `plan`'s outcomes for each."""
    stored = latest(db, study, whole=True)
    # A copy's results, and any study's receipt, are open to all while the study is masked.
    if would_unmask(db, study, stored):
        until = _opened_at(db, study)
        stored = {key: one for key, one in stored.items() if one.at < until}
    late = post_hoc_keys(study, stored)
    order = plan.protocol.arm_names
    episodes, rows = [], []
    for planned in sorted(
        planned_episodes(study), key=lambda one: order.index(one.policy.arm.name)
    ):
        if (one := stored.get(planned.key)) is None:
            continue
        episode = _without_details(EPISODE.validate_python(one.episode))
        arm, simulator = planned.policy.arm.name, planned.member.name
        post_hoc = planned.key in late
        episodes.append(
            PanelEpisode(
                arm, simulator, planned.index, episode, one.tokens, post_hoc, one.simulator_model
            )
        )
        rows.append(
            {
                "arm": arm,
                "simulator": simulator,
                "scenario": episode.scenario,
                "episode": planned.index,
                "stop_reason": episode.stop_reason.value,
                "post_hoc": post_hoc,
                "simulated": True,
                **objective_outcomes(plan, planned, episode),
            }
        )
    return episodes, rows


def kept_runs(db: Session, study: Study) -> dict[str, list[RunRecord]]:
    rows = db.scalars(select(KeptRun).filter_by(study_id=keeper(study).id))
    kept: dict[str | None, str] = {one.sha256: one.record for one in rows}
    return {
        arm.name: [RunRecord.model_validate_json(kept[one.run_sha256]) for one in arm.checkpoints]
        for arm in study.current.plan.arms
        if all(one.run_sha256 in kept for one in arm.checkpoints)
    }


def _without_details(episode: Episode) -> Episode:
    """A failure's detail is a server's own words, which may name its address."""
    events = (
        replace(one, detail="") if isinstance(one, Failed | Unanswered) else one
        for one in episode.events
    )
    return replace(episode, events=tuple(events))
