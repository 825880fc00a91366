"""The database's side of playing a panel: what is owed, who is playing it, and how it ended."""

from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.jobs import leases
from app.jobs.processes import LocalServer, require_train_extra
from app.storage.audit import SYSTEM, log
from app.storage.panel_tables import PanelJob
from app.storage.tables import Status, Study
from app.studies import lifecycle, spending
from app.studies.records.panel_episodes import latest, planned_episodes
from study.common.errors import UserError
from study.common.files import digest
from study.dialogue.endpoint import Endpoint
from study.protocol.panel_schedule import ArmEpisode

NO_PANEL = (
    "This study has no panel, since no arm has a run to take one from. Add simulators to its "
    "protocol, in the editor's Panel section or under [panel]."
)
CHANGED = "The arms or the panel have changed"
# A panel that is cut short is balanced up to its last whole block.
SCENARIOS_A_BLOCK = 8


def owed(db: Session, study: Study, *, round: int | None = None) -> list[ArmEpisode]:
    """With `round`, leave out the episodes that have already failed in it."""
    stored = latest(db, study)
    waiting = {}
    for planned in planned_episodes(study):
        last = stored.get(planned.key)
        if last is None or (last.failed and last.round != round):
            # Local simulators play one at a time, since only one model's requests share a batch.
            model = planned.member.weights.base if planned.member.weights else ""
            place = last.attempt if last else 0, planned.index // SCENARIOS_A_BLOCK, model
            waiting[planned.key] = place, planned
    # Failures go last, or a few that always fail would stop every round before the rest is tried.
    return [planned for _, planned in sorted(waiting.values(), key=lambda one: one[0])]


def stamp(study: Study) -> str:
    return digest([planned.key for planned in planned_episodes(study)])


def local_models(episodes: Sequence[ArmEpisode]) -> list[str]:
    arms = [one.policy.served.identity for one in episodes if not one.policy.arm.endpoint]
    simulators = [one.member.weights.name for one in episodes if one.member.weights]
    return list(dict.fromkeys(arms + simulators))


def endpoints(episodes: Sequence[ArmEpisode]) -> set[Endpoint]:
    both = (
        endpoint for one in episodes for endpoint in (one.policy.arm.endpoint, one.member.endpoint)
    )
    return {endpoint for endpoint in both if endpoint}


def studies_on_same_servers(db: Session, episodes: Sequence[ArmEpisode]) -> list[str]:
    """Name the open studies whose participants wait on a server that these episodes need."""
    servers: set[str | None] = {endpoint.url for endpoint in endpoints(episodes)}
    if local_models(episodes):
        servers.add(None)
    return [
        study.name
        for study in db.scalars(select(Study).filter_by(status=Status.OPEN, rehearsal=None))
        if any((arm.endpoint and arm.endpoint.url) in servers for arm in study.current.plan.arms)
    ]


def running_job(db: Session, study: Study) -> PanelJob | None:
    job = db.get(PanelJob, study.id, populate_existing=True)
    return job if job and job.running else None


def start(
    db: Session, study: Study, local: LocalServer, *, actor: str, seen: str | None = None
) -> None:
    """Any worker then takes it up. `seen` is the stamp of the episodes that were agreed to."""
    if study.is_copy:
        raise UserError(f"{study.name!r} is a copy. Play the panel of the study that it copies.")
    lifecycle.lock(db, study)
    if running_job(db, study):
        return
    lifecycle.require_finished(study)
    if study.current.plan.panel is None:
        raise UserError(NO_PANEL)
    if seen not in (None, stamp(study)):
        raise UserError(f"{CHANGED} since you opened this page. Read it again first.")
    if not (episodes := owed(db, study)):
        return
    _require_models(episodes, local)
    spending.require_money(db, study)
    job = db.get(PanelJob, study.id) or PanelJob(study_id=study.id, round=0)
    job.round, job.running, job.schedule_sha256 = job.round + 1, True, stamp(study)
    job.worker, job.lease_until, job.problem, job.culprit = leases.NOBODY, 0, None, None
    job.waiting = False
    db.add(job)
    log(db, study, actor, "started the panel", f"{len(episodes):,} episodes to play.")


def stop(db: Session, study: Study, *, actor: str) -> None:
    lifecycle.lock(db, study)
    if job := running_job(db, study):
        job.running = False
        log(db, study, actor, "stopped the panel")


def abandoned(db: Session, *, besides: Collection[int]) -> list[int]:
    free = select(PanelJob.study_id).where(PanelJob.running, leases.expired(PanelJob))
    return [study_id for study_id in db.scalars(free) if study_id not in besides]


def claim(db: Session, study: Study) -> int | None:
    """Take the job if its lease has run out, and return its round."""
    lifecycle.lock(db, study)
    job = running_job(db, study)
    if job and leases.take(db.connection(), PanelJob, PanelJob.study_id == study.id):
        return job.round
    return None


def held(db: Session, study: Study, *, round: int, worker: str) -> PanelJob | None:
    job = running_job(db, study)
    return job if job and (job.round, job.worker) == (round, worker) else None


def finish(
    db: Session, study: Study, job: PanelJob, problem: str | None, culprit: str | None
) -> None:
    job.running, job.problem, job.culprit = False, problem, culprit
    log(db, study, SYSTEM, "stopped the panel" if problem else "finished the panel", problem or "")


def _require_models(episodes: Sequence[ArmEpisode], local: LocalServer) -> None:
    if names := local_models(episodes):
        require_train_extra("Playing local models")
    if set(names) - set(local.store.names()):
        raise UserError(
            f"The panel's weights are not in {local.store.folder}. Check SIM2HUMAN_HOME. If a "
            "fitted simulator was deleted, take it off the panel."
        )
    for endpoint in endpoints(episodes):
        endpoint.api_key()
