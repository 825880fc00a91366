"""How many chats each model server is given at once, and the slots that count towards that."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.storage.audit import log
from app.storage.tables import ChatLimit, ChatSlot, Participant, Status, Study
from study.common.errors import UserError, suggest
from study.protocol.resolved import ResolvedProtocol, ServedArm

LOCAL = "local"
FUNCTIONS = "functions"
MAX_CHATS = 100_000


def server_of(arm: ServedArm) -> str:
    if arm.function:
        return FUNCTIONS
    return arm.endpoint.url if arm.endpoint else LOCAL


def limits(db: Session) -> dict[str, int]:
    return {one.server: one.chats for one in db.scalars(select(ChatLimit))}


def servers(db: Session) -> dict[str, list[str]]:
    """Return each server that has a limit or may need one, with the studies that use it."""
    found: dict[str, list[str]] = {server: [] for server in (LOCAL, *sorted(limits(db)))}
    unfinished = select(Study).filter_by(rehearsal=None).where(Study.status != Status.CLOSED)
    for study in db.scalars(unfinished.where(~Study.archived).order_by(Study.id)):
        for server in sorted(set(map(server_of, study.current.plan.arms))):
            found.setdefault(server, []).append(study.name)
    return found


def set_limit(db: Session, server: str, chats: int | None, *, actor: str) -> None:
    """None lifts it."""
    if (server := server.rstrip("/")) not in (known := servers(db)):
        raise UserError(f"No study uses the server {server!r}. {suggest(server, known)}")
    limit = db.get(ChatLimit, server, with_for_update=True)
    if chats == (limit and limit.chats):
        return
    if chats is None:
        db.delete(limit)
        log(db, None, actor, "lifted a limit on chats", server)
    else:
        _set(db, server, chats, actor)


def carry_over(
    db: Session, before: ResolvedProtocol, after: ResolvedProtocol, *, actor: str
) -> None:
    """An arm that is moved to a spare server in mid-study must not arrive with no limit."""
    for arm in before.arms:
        known, moved = limits(db), [server_of(one) for one in after.arms if one.name == arm.name]
        if moved and moved[0] not in known and (chats := known.get(server_of(arm))):
            _set(db, moved[0], chats, actor)


def servers_needed(participant: Participant) -> set[str]:
    """A chat takes a slot on the server of every arm, so that waiting tells nothing of its own."""
    if (rehearsal := participant.study.rehearsal) and rehearsal.scripted:
        return set()
    latest = participant.study.current.plan
    return {server_of(arm.as_served_in(latest)) for arm in participant.plan.arms}


def hold_slots(participant: Participant, *, waiting_since: float | None = None) -> None:
    """Give them their slots, or with `waiting_since` a place in the queue for them."""
    participant.chat_slots = [
        ChatSlot(server=one, waiting_since=waiting_since) for one in servers_needed(participant)
    ]


def waiting_since(participant: Participant) -> float | None:
    return next((slot.waiting_since for slot in participant.chat_slots), None)


def _set(db: Session, server: str, chats: int, actor: str) -> None:
    db.merge(ChatLimit(server=server, chats=chats))
    log(db, None, actor, "set a limit on chats", f"{chats:,} at once on {server}")
