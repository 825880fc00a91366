"""Stores a study's panel episodes and its runs' records, and reads those of the plan in force."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from app.audit import entries
from app.panel.tables import EpisodeRecord, KeptRun
from app.storage.tables import Study, parsed_plan
from app.studies import lifecycle
from study.dialogue.episode import Episode, Failed
from study.protocol.panel_schedule import Fixture, objective_outcomes, schedule
from study.protocol.resolution import Found
from study.reports.snapshot import PanelEpisode, Row
from study.runs.record import RunRecord

EPISODE = TypeAdapter(Episode)


def keeper(study: Study) -> Study:
    """Return the study that holds this one's episodes: its source, if it is a copy."""
    return study.pilot_of or (study.rehearsal and study.rehearsal.source) or study


def would_be_post_hoc(db: Session, study: Study) -> bool:
    return not (study.is_copy or lifecycle.is_masked(db, study))


def would_unmask(db: Session, study: Study, stored: Mapping[str, EpisodeRecord]) -> bool:
    """The monitor shows failures by letter, so failures or gaps by name would tie the two."""
    source = keeper(study)
    return (
        lifecycle.is_running(source)
        and lifecycle.is_masked(db, source)
        and any(one.key not in stored or stored[one.key].failed for one in fixtures(study))
    )


def fixtures(study: Study) -> Sequence[Fixture]:
    """Raises UserError if the task's data are gone or have changed."""
    if study.current.plan.panel:
        study.current.plan.require_same_data()
    return _schedule(study.current.canonical)


@lru_cache(maxsize=8)
def _schedule(canonical: str) -> Sequence[Fixture]:
    return schedule(parsed_plan(canonical))


def latest(db: Session, study: Study, *, whole: bool = False) -> dict[str, EpisodeRecord]:
    """Return each key's last attempt. With `whole`, its events are read in the same query."""
    query = select(EpisodeRecord).filter_by(study_id=keeper(study).id)
    if whole:
        query = query.options(undefer(EpisodeRecord.episode))
    return {one.key: one for one in db.scalars(query.order_by(EpisodeRecord.attempt))}


def record(
    db: Session, study: Study, key: str, episode: Episode, *, tokens: int, round: int
) -> None:
    """Store an attempt unless another worker has. The caller holds the study's lock."""
    last = db.scalar(
        select(EpisodeRecord)
        .filter_by(study_id=study.id, key=key)
        .order_by(EpisodeRecord.attempt.desc())
        .limit(1)
    )
    if last is None or (last.failed and (episode.outcomes is not None or last.round < round)):
        db.add(
            EpisodeRecord(
                study_id=study.id,
                key=key,
                attempt=last.attempt + 1 if last else 1,
                round=round,
                episode=EPISODE.dump_python(episode, mode="json"),
                outcomes=episode.outcomes,
                tokens=tokens,
                post_hoc=would_be_post_hoc(db, study),
            )
        )


def take_over(db: Session, study: Study, found: Found) -> None:
    """Keep what came with the arms' runs. The caller holds the study's lock."""
    kept = set(db.scalars(select(KeptRun.sha256).filter_by(study_id=study.id)))
    db.add_all(
        KeptRun(study_id=study.id, sha256=sha256, record=text)
        for sha256, text in found.records.items()
        if sha256 not in kept
    )
    for played in found.episodes:
        record(db, study, played.key, played.episode, tokens=played.tokens, round=0)


def inherit(db: Session, study: Study, source: Study) -> None:
    """A new study that copies another's pinned arms opens no run, so it gets these from there."""
    source = keeper(source)
    kept = db.scalars(select(KeptRun).filter_by(study_id=source.id))
    take_over(db, study, Found(records={one.sha256: one.record for one in kept}))
    for one in latest(db, source, whole=True).values():
        record(db, study, one.key, EPISODE.validate_python(one.episode), tokens=one.tokens, round=0)


def played(db: Session, study: Study) -> tuple[list[PanelEpisode], list[Row]]:
    """Return the episodes of the plan in force, and a row of panel.csv for each."""
    plan, stored = study.current.plan, latest(db, study, whole=True)
    # A copy's results, and any study's receipt, are open to all while the study is masked.
    if would_unmask(db, study, stored):
        opened = entries(db, keeper(study), lifecycle.OPENED)[0].at
        stored = {key: one for key, one in stored.items() if one.at < opened}
    # Whoever has seen people's results could pick the simulators that agree with them.
    chosen_late = any(
        later.amendment and later.amendment.after_unblinding and later.plan.panel != was.plan.panel
        for was, later in pairwise(study.registered_versions)
    )
    order = plan.protocol.arm_names
    episodes, rows = [], []
    for fixture in sorted(fixtures(study), key=lambda one: order.index(one.arm.name)):
        if (one := stored.get(fixture.key)) is None:
            continue
        episode = _without_details(EPISODE.validate_python(one.episode))
        arm, simulator = fixture.arm.name, fixture.member.name
        post_hoc = (one.post_hoc or chosen_late) and not study.is_copy
        episodes.append(PanelEpisode(arm, simulator, fixture.index, episode, one.tokens, post_hoc))
        rows.append(
            {
                "arm": arm,
                "simulator": simulator,
                "scenario": episode.scenario,
                "episode": fixture.index,
                "stop_reason": episode.stop_reason.value,
                "post_hoc": post_hoc,
                "simulated": True,
                **objective_outcomes(plan, fixture, episode),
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
    events = (replace(one, detail="") if isinstance(one, Failed) else one for one in episode.events)
    return replace(episode, events=tuple(events))
