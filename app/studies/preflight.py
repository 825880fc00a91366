"""Runs a study's preflight. It waits for the models, so it runs between transactions."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.storage.audit import latest, log
from app.storage.database import Database
from app.storage.tables import Status, Study
from app.studies import lifecycle, mask, spending
from app.studies.readiness import reachable
from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER
from study.protocol.amending import SERVED
from study.protocol.panel_schedule import ArmPolicy
from study.protocol.preflight import cast_of, preflight
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import Protocol
from study.simulators.members import Member
from study.simulators.trial import PreflightFailed, require_simulators

PASSED, FAILED = "passed the preflight", "failed the preflight"


def serves_alike(one: Protocol, other: Protocol) -> bool:
    return one.model_dump(include=SERVED) == other.model_dump(include=SERVED)


# Picks the simulators that a step is concerned with.
Simulators = Callable[[ResolvedProtocol], Sequence[Member]]


def no_simulators(plan: ResolvedProtocol) -> list[Member]:
    """A simulator's outage must not keep people out of a study."""
    return []


def hosted_simulators(plan: ResolvedProtocol) -> list[Member]:
    """Local ones may be gigabytes to download, and are tried before their panel plays."""
    return [one for one in all_simulators(plan) if one.endpoint]


def all_simulators(plan: ResolvedProtocol) -> list[Member]:
    return list(plan.panel.simulators if plan.panel else ())


def run_preflight(
    plan: ResolvedProtocol,
    local: LocalServer,
    *,
    simulators: Sequence[Member] = (),
    vetted: Collection[str] = (),
) -> ResolvedProtocol:
    names = [*plan.local_models, *(one.weights.name for one in simulators if one.weights)]
    served = with_functions_loaded(plan, local)
    url = local.wait_for(list(dict.fromkeys(names)))
    checked = asyncio.run(preflight(served, url, simulators=simulators, vetted=vetted))
    # The functions' addresses last only as long as this process.
    arms = tuple(arm.as_served_in(plan) for arm in checked.arms)
    return checked.model_copy(update={"arms": arms})


def with_functions_loaded(
    plan: ResolvedProtocol, local: LocalServer, *, idle: Collection[str] = ()
) -> ResolvedProtocol:
    """Import the Python arms, and return the plan with their addresses on this machine."""
    problems = []
    for arm in plan.arms:
        if arm.function and arm.name not in idle:
            try:
                local.functions.load(arm.function)
            except UserError as error:
                problems.append(f"Arm {arm.name!r}: {error}")
    if problems:
        raise PreflightFailed(arms=problems)
    return plan.model_copy(update={"arms": tuple(reachable(arm, local) for arm in plan.arms)})


def run_for_amendment(
    earlier: ResolvedProtocol, plan: ResolvedProtocol, local: LocalServer
) -> ResolvedProtocol:
    """Ask only what the amendment concerns, so a closed study's servers may be gone."""
    was, now = earlier.protocol, plan.protocol
    same_task = (was.task, was.chat, was.scenarios) == (now.task, now.chat, now.scenarios)
    known = _as_asked(earlier) if same_task else {}
    changed = {who for who, how in _as_asked(plan).items() if known.get(who) != how}
    simulators = [one for one in hosted_simulators(plan) if (USER, one.name) in changed]
    if serves_alike(was, now):
        if cast := cast_of(plan, simulators):
            asyncio.run(require_simulators(plan.task, plan.panel_scenarios, cast))
        return plan
    vetted = [name for role, name in changed if role == AGENT]
    return run_preflight(plan, local, simulators=simulators, vetted=vetted)


def _as_asked(plan: ResolvedProtocol) -> dict[tuple[str, str], object]:
    """All that decides what each model writes, which a new time-out or price doesn't."""
    asked: dict[tuple[str, str], object] = {
        (USER, one.member.name): (one.member.identity, one.decoding)
        for one in cast_of(plan, hosted_simulators(plan))
    }
    for arm in plan.arms:
        policies = (ArmPolicy(arm, number) for number in range(len(arm.checkpoints)))
        asked[AGENT, arm.name] = [one.identity for one in policies], arm.decoding
    return asked


def check(
    database: Database,
    local: LocalServer,
    name: str,
    *,
    actor: str,
    simulators: Simulators = hosted_simulators,
    require: Callable[[Study], None] = lifecycle.require_finished,
) -> ResolvedProtocol:
    """Log how a study's preflight went, and return its plan with what the servers reported.

    `require` can refuse the study before any model is asked.
    """
    with database.read() as db:
        require(study := lifecycle.find(db, name))
        plan = study.current.plan
        # A registered arm is what it is, and one bad chat must not keep its study from resuming.
        vetted = plan.protocol.arm_names if study.status == Status.DRAFT else []

    def record(result: str, detail: str = "") -> None:
        with database.write() as db:
            # If the plan has changed meanwhile, the result says nothing about the new one.
            if (study := lifecycle.find(db, name)).current.plan == plan:
                log(db, study, actor, result, detail)

    try:
        with (
            mask.recording_failed_arms(database, name, actor=actor),
            spending.on_preflights(database, study.id),
        ):
            checked = run_preflight(plan, local, simulators=simulators(plan), vetted=vetted)
    except UserError:
        record(FAILED, "Its report named the arm or simulator.")
        raise
    record(PASSED, local.hardware if plan.local_models else "")
    return checked


def local_hardware(db: Session, study: Study) -> str:
    """Say what the study's local models ran on, when it last passed a preflight."""
    return entry.detail if (entry := latest(db, study, PASSED)) else ""


def last_check(db: Session, study: Study) -> bool | None:
    """Say whether the latest preflight of the plan in force passed, or None if it has had none."""
    if versions := study.registered_versions:
        # Registering passed one, and so did each amendment that changed what is served.
        since = versions[0].created_at
        for before, version in pairwise(versions):
            if not serves_alike(before.plan.protocol, version.plan.protocol):
                since = version.created_at
    else:
        since = study.current.created_at
    if (entry := latest(db, study, PASSED, FAILED)) and entry.at > since:
        return entry.action == PASSED
    return True if versions else None
