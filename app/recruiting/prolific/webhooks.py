"""Prolific's notices of change. One only brings the next check forward, so it can't mislead us."""

import base64
import hmac
import re
import time

from pydantic import BaseModel

from app.errors import InvalidForm
from app.recruiting.prolific.api import parse
from app.recruiting.prolific.client import Client, read_json
from app.recruiting.prolific.context import ProlificContext, listed, open_listing
from app.recruiting.prolific.reconciling import check_soon
from app.recruiting.prolific.study_links import PROLIFIC_ID
from app.storage.audit import log
from app.storage.database import Database
from app.storage.recruiting_tables import Listing
from app.studies import lifecycle

EVENT = "submission.status.change"
TOLERANCE_SECONDS = 300


class _Secret(BaseModel):
    value: str


class _Subscription(BaseModel):
    id: str
    target_url: str | None = None


def subscribe(context: ProlificContext, workspace: str, origin: str) -> None:
    if not PROLIFIC_ID.fullmatch(workspace := workspace.strip()):
        fault = "A workspace's id has 24 letters and digits. Copy it from its address."
        raise InvalidForm({"workspace": fault})
    context.prolific_id()
    with context.read() as (_, study):
        target = f"{origin}/prolific/hooks/{study.name}"
    client = context.prolific.client
    secret = _secret(client, workspace)
    # An attempt whose reply was lost left a subscription that can never be confirmed.
    _remove(client, workspace, target)
    wanted = {"workspace_id": workspace, "event_type": EVENT, "target_url": target}
    answer = client.send("POST", "hooks/subscriptions/", wanted, repeatable=False)
    path = f"hooks/subscriptions/{parse(_Subscription, read_json(answer)).id}/"
    client.send("POST", path, {"secret": answer.headers.get("X-Hook-Secret")}, repeatable=False)
    with context.write() as (db, study):
        listing = open_listing(db, study)
        listing.hook_workspace, listing.hook_target, listing.hook_secret = workspace, target, secret
        log(db, study, context.actor, "turned on Prolific's webhooks")


def unsubscribe(context: ProlificContext) -> None:
    with context.read() as (db, study):
        listing = db.get(Listing, study.id)
    if listing and listing.hook_workspace and listing.hook_target:
        _remove(context.prolific.client, listing.hook_workspace, listing.hook_target)
        with context.write() as (db, study):
            listing = open_listing(db, study)
            listing.hook_workspace = listing.hook_target = listing.hook_secret = None
            log(db, study, context.actor, "turned off Prolific's webhooks")


def receive(database: Database, name: str, *, body: bytes, timestamp: str, signature: str) -> bool:
    """Return whether the delivery is Prolific's."""
    with database.read() as db:
        study = lifecycle.lookup(db, name)
        listing = listed(db, study) if study else None
    if not (listing and listing.hook_secret and re.fullmatch("[0-9]{1,12}", timestamp)):
        return False
    digest = hmac.digest(listing.hook_secret.encode(), timestamp.encode() + body, "sha256")
    genuine = hmac.compare_digest(base64.b64encode(digest), signature.encode())
    if not genuine or abs(time.time() - int(timestamp)) > TOLERANCE_SECONDS:
        return False
    with database.write() as db:
        check_soon(db.get_one(Listing, listing.study_id))
    return True


def _secret(client: Client, workspace: str) -> str:
    # Making a secret deletes the old one, on which the workspace's other tools may depend.
    for existing in client.pages("hooks/secrets/", workspace_id=workspace):
        if existing.get("workspace_id", workspace) == workspace:
            return parse(_Secret, existing).value
    answer = client.send("POST", "hooks/secrets/", {"workspace_id": workspace}, repeatable=False)
    return parse(_Secret, read_json(answer)).value


def _remove(client: Client, workspace: str, target: str) -> None:
    # Prolific lists the enabled ones by default, and neither an unconfirmed nor a failing one is.
    targets = {
        subscription.id: subscription.target_url
        for enabled in ("true", "false")
        for row in client.pages("hooks/subscriptions/", workspace_id=workspace, is_enabled=enabled)
        for subscription in [parse(_Subscription, row)]
    }
    for id in [id for id, url in targets.items() if url == target]:
        client.send("DELETE", f"hooks/subscriptions/{id}/", repeatable=False)
