"""Which hosts each model key may be sent to. Only an owner or the command line changes them."""

from pydantic import ValidationError
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.errors import InvalidForm
from app.storage.account_tables import KeyBinding
from app.storage.audit import log
from app.storage.opening import read_bindings
from app.storage.tables import Heartbeat, Study
from study.dialogue.endpoint import Binding, Endpoint
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import STORED, Protocol

MAX_ADDRESS_CHARACTERS = 500


def read_binding(variable: str, address: str) -> Binding:
    if len(address) > MAX_ADDRESS_CHARACTERS:
        raise InvalidForm({"host": f"Use up to {MAX_ADDRESS_CHARACTERS} characters."})
    try:
        endpoint = Endpoint(url=address.strip(), model="any", api_key_env=variable.strip())
    except ValidationError as error:
        faults = {one["loc"][0]: one["msg"].removeprefix("Value error, ") for one in error.errors()}
        errors = {}
        if message := faults.get("api_key_env"):
            errors["variable"] = message[0].upper() + message[1:]
        if "url" in faults:
            errors["host"] = "Write an address with no key or query, such as https://example.org."
        raise InvalidForm(errors) from None
    assert endpoint.binding
    return endpoint.binding


def bound(db: Session) -> set[Binding]:
    db.flush()
    return read_bindings(db.connection())


def bind(db: Session, binding: Binding, *, actor: str) -> bool:
    """Return whether it is new."""
    # Any one row would do as a lock, so that a double click adds it once.
    db.get_one(Heartbeat, 1, with_for_update=True)
    if binding in bound(db):
        return False
    db.add(KeyBinding(variable=binding.variable, host=binding.host))
    log(db, None, actor, "bound a key", f"{binding.variable} to {binding.host}")
    return True


def bind_all(db: Session, plan: ResolvedProtocol | Protocol, *, actor: str) -> list[Binding]:
    """For a protocol's file that was given at the command line. Return the new bindings."""
    return [one for one in needed_by(plan) if bind(db, one, actor=actor)]


def unbind(db: Session, binding: Binding, *, actor: str) -> bool:
    """Return whether it was bound."""
    removal = delete(KeyBinding).filter_by(variable=binding.variable, host=binding.host)
    if removed := bool(db.scalar(removal.returning(KeyBinding.host))):
        log(db, None, actor, "unbound a key", f"{binding.variable} from {binding.host}")
    return removed


def needed_by(plan: ResolvedProtocol | Protocol) -> list[Binding]:
    arms = [arm.endpoint for arm in plan.arms]
    panel = [member.endpoint for member in plan.panel.simulators] if plan.panel else []
    return sorted({one.binding for one in arms + panel if one and one.binding})


def uses(db: Session) -> dict[Binding, list[str]]:
    """Return the studies that name each key and host, in force or in an edit that is proposed."""
    found: dict[Binding, list[str]] = {}
    for study in db.scalars(select(Study).filter_by(rehearsal=None).order_by(Study.id)):
        named = needed_by(study.current.plan)
        if edits := study.working_copy:
            named += needed_by(Protocol.model_validate(edits.protocol, context=STORED))
        for binding in dict.fromkeys(named):
            found.setdefault(binding, []).append(study.name)
    return found
