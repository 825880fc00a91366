"""A chat as the database holds it.

Every turn passes through here twice, so it uses plain SQL: the ORM took most of a turn's time.
Whatever follows the end of a chat is left to `journey.advance`.
"""

import json
import re
import time
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json
from sqlalchemy import Connection, CursorResult, select
from sqlalchemy.orm import Session

from app.jobs import leases
from app.participants import journey
from app.storage.database import session_on
from app.storage.tables import EVENT, ProtocolVersion
from study.dialogue.episode import AGENT, USER, Called, Event, Failed
from study.dialogue.loop import failed_try, next_action
from study.dialogue.task import Action, Speak
from study.protocol.resolved import ResolvedProtocol, ServedArm

_LOCK = "UPDATE participants SET idle_since = :now WHERE token = :token AND exit IS NULL"
_CHAT = """
    SELECT p.id, p.study_id, COALESCE(p.prolific_pid, p.pseudonym), v.sha256,
        a.arm, a.checkpoint, a.scenario, a.at, r.scripted, (
            SELECT sha256 FROM protocol_versions WHERE study_id = p.study_id
            ORDER BY number DESC LIMIT 1
        )
    FROM participants p
    JOIN assignments a ON a.participant_id = p.id
    JOIN protocol_versions v ON v.id = p.version_id
    LEFT JOIN rehearsals r ON r.study_id = p.study_id
    WHERE p.token = :token AND p.exit IS NULL
"""
_EVENTS = """
    SELECT CAST(event AS TEXT), key, CAST(signals AS TEXT), at FROM events
    WHERE participant_id = :id ORDER BY position
"""
_ADD_EVENT = """
    INSERT INTO events (participant_id, position, key, event, signals, at)
    VALUES (:id, :position, :key, :event, :signals, :at)
    ON CONFLICT (participant_id, position) DO NOTHING
"""
_OWE_REPLY = """
    INSERT INTO reply_jobs (participant_id, worker, lease_until, takeovers)
    VALUES (:id, :worker, :lease_until, 0)
    ON CONFLICT (participant_id) DO UPDATE
    SET worker = :worker, lease_until = :lease_until, failure = :failure
"""
_OWE_NOTHING = "DELETE FROM reply_jobs WHERE participant_id = :id"

_MANY_EVENTS = TypeAdapter(tuple[Event, ...])
# By their hashes, so an entry can't go stale.
_plans: dict[str, ResolvedProtocol] = {}


@dataclass(frozen=True)
class Chat:
    token: str
    participant_id: int
    study_id: int
    plan: ResolvedProtocol
    arm: ServedArm
    checkpoint: int
    scenario: str
    # In a scripted rehearsal, what decides how the chat goes.
    script_seed: str | None
    events: tuple[Event, ...]
    # For each event, the browser's key and what was measured.
    keys: tuple[str | None, ...]
    signals: tuple[dict[str, Any], ...]
    # The person's wait runs from their message, through every call that follows it. It is on this
    # process's monotonic clock.
    asked_at: float

    @cached_property
    def action(self) -> Action:
        return next_action(self.plan.task, self.events, self.plan.limits)

    @property
    def speaker(self) -> str | None:
        """None once the chat is over."""
        return self.action.role if isinstance(self.action, Speak) else None

    @property
    def reply_key(self) -> tuple[int, int]:
        """Names the reply that would come next."""
        return self.participant_id, len(self.events)


def lock(connection: Connection, token: str) -> bool:
    """Queue behind their other changes, and note that they are not idle. False if they left."""
    moment = {"token": token, "now": time.time()}
    return journey.is_token(token) and _run(connection, _LOCK, moment).rowcount == 1


def load(connection: Connection, token: str) -> Chat | None:
    """Return the chat, if one is under way."""
    row = _run(connection, _CHAT, {"token": token}).first() if journey.is_token(token) else None
    if not row:
        return None
    number, study_id, pid, sha256, arm, checkpoint, scenario, assigned_at, scripted, latest = row
    rows = _run(connection, _EVENTS, {"id": number}).all()
    stored, keys, signals, times = zip(*rows, strict=True) if rows else ((), (), (), ())
    events = _MANY_EVENTS.validate_json(f"[{','.join(stored)}]")
    sent = (at for event, at in zip(events, times, strict=True) if event.role == USER)
    plan = _plan(connection, sha256)
    chat = Chat(
        token=token,
        participant_id=number,
        study_id=study_id,
        plan=plan,
        arm=plan.arm(arm).as_served_in(_plan(connection, latest)),
        checkpoint=checkpoint,
        scenario=scenario,
        script_seed=pid if scripted else None,
        events=events,
        keys=keys,
        signals=tuple(from_json(f"[{','.join(signals)}]")),
        # Only the calendar's clock reaches back to what another process stored.
        asked_at=time.monotonic() - max(time.time() - max(sent, default=assigned_at), 0),
    )
    return chat if chat.speaker else None


def _with_echo(event: Event) -> str:
    """Whichever worker asks next must send it back."""
    if isinstance(event, Called) and event.echo:
        return json.dumps(EVENT.dump_python(event, mode="json") | {"echo": event.echo})
    return EVENT.dump_json(event).decode()


def add(
    connection: Connection,
    chat: Chat,
    event: Event,
    signals: dict[str, Any],
    key: str | None = None,
) -> Chat | None:
    """Store the next event, unless another has taken its place. The caller holds the lock.

    If the agent speaks next, this worker owes that reply.
    """
    now, person = time.time(), {"id": chat.participant_id}
    row = {
        "position": len(chat.events),
        "key": key,
        "event": _with_echo(event),
        "signals": json.dumps(signals),
        "at": now,
    }
    if _run(connection, _ADD_EVENT, person | row).rowcount != 1:
        return None
    chat = replace(
        chat,
        events=(*chat.events, event),
        keys=(*chat.keys, key),
        signals=(*chat.signals, signals),
        asked_at=time.monotonic() if event.role == USER else chat.asked_at,
    )
    if chat.speaker == AGENT:
        lease = leases.new_lease(connection)
        _run(connection, _OWE_REPLY, person | lease | {"failure": as_json(failed_try(chat.events))})
    elif chat.speaker:
        _run(connection, _OWE_NOTHING, person)
    else:
        with session_on(connection) as db:
            journey.advance(db, journey.find(db, chat.token))
    return chat


def as_json(failure: Failed | None) -> str | None:
    return None if failure is None else EVENT.dump_json(failure).decode()


def _plan(connection: Connection, sha256: str) -> ResolvedProtocol:
    if sha256 not in _plans:
        with Session(connection) as db:
            versions = db.scalars(select(ProtocolVersion).filter_by(sha256=sha256)).all()
            _plans[sha256] = versions[0].plan
    return _plans[sha256]


def _run(
    connection: Connection, statement: str, values: dict[str, Any]
) -> CursorResult[*tuple[Any, ...]]:
    written = statement if connection.dialect.name == "sqlite" else _for_psycopg(statement)
    return connection.exec_driver_sql(written, values)


@cache
def _for_psycopg(statement: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", statement)
