"""Publishing, pausing, resuming, stopping and refilling the study on Prolific."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.participants.places import places_left
from app.recruiting.prolific import statuses
from app.recruiting.prolific.api import RemoteStudy
from app.recruiting.prolific.client import unreadable
from app.recruiting.prolific.context import (
    ProlificContext,
    amount,
    is_recruiter_of,
    open_listing,
    remember,
)
from app.recruiting.prolific.drafts import terms_of
from app.recruiting.prolific.payments import Payments, read_payments
from app.storage.tables import Status, Study
from app.studies.readiness import why_unservable
from study.common.errors import UserError


@dataclass(frozen=True)
class Transition:
    action: str
    leads_to: tuple[str, ...]
    logged_as: str


PUBLISH = Transition("PUBLISH", ("PUBLISHING", statuses.ACTIVE), "asked Prolific to publish")
PAUSE = Transition("PAUSE", (statuses.PAUSED,), "asked Prolific to pause")
RESUME = Transition("START", (statuses.ACTIVE,), "asked Prolific to resume")
STOP = Transition("STOP", statuses.ENDED, "asked Prolific to stop")


@dataclass(frozen=True)
class Offer:
    """Places that would be bought, at Prolific's own price."""

    remote: RemoteStudy
    places: int
    total_cents: int
    # The terms in which a draft is behind our study.
    differences: list[str]
    # How many of the places are new, and not reopened.
    added: int


def transition(context: ProlificContext, step: Transition, detail: str = "") -> None:
    prolific_id = context.prolific_id()
    # On record before the call, which may take effect without our hearing of it.
    context.log(step.logged_as, detail)
    context.remember(context.prolific.transition(prolific_id, step.action, leads_to=step.leads_to))


def why_not_recruiting(db: Session, study: Study, local: LocalServer) -> str | None:
    if study.status == Status.DRAFT:
        return "This study is a draft, not open."
    if study.status != Status.OPEN:
        return f"This study is {study.status}, not open."
    if not is_recruiter_of(study):
        return "This study's protocol admits people only by one-use links."
    if why_unservable(study, local):
        # Its own words can name an arm's key variable.
        return "This server can't run the study just now, and its overview says why."
    return None if places_left(db, study) else "This study has met its target."


def resume(context: ProlificContext) -> None:
    _check_recruiting(context)
    transition(context, RESUME)


def offer_to_publish(context: ProlificContext, origin: str) -> Offer | None:
    """Return None if it has been published already."""
    remote = context.prolific.study(context.prolific_id())
    if remote.status != statuses.UNPUBLISHED:
        context.remember(remote)
        return None
    _check_recruiting(context)
    with context.read() as (db, study):
        differences = terms_of(db, study, origin).differences(remote)
        ours = study.current.plan.protocol.payment.currency
    # Prolific takes a reward as a bare number, in whichever currency the workspace has.
    cost = context.prolific.projected_cost(remote.id)
    if (theirs := cost.rewards.currency) != ours:
        raise UserError(
            f"The protocol pays in {ours}, but this Prolific workspace pays in {theirs}. Discard "
            f"the draft, and make one in a project that pays in {ours}."
        )
    places = remote.total_available_places
    return Offer(remote, places, cost.cents, differences, added=places)


def publish(context: ProlificContext, origin: str, *, shown_cents: str) -> None:
    if (offer := offer_to_publish(context, origin)) is None:
        return
    if offer.differences or str(offer.total_cents) != shown_cents:
        raise _changed()
    transition(context, PUBLISH, _in_words(context, offer))


def shortfall(db: Session, study: Study, payments: Payments) -> int:
    """Return how many more places Prolific needs before our target can be met."""
    listing, left = payments.listing, places_left(db, study)
    if not (listing and left) or listing.status == statuses.UNPUBLISHED:
        return 0
    # Only a rise in its places reopens a study that has ended.
    least = 1 if listing.status in statuses.ENDED else 0
    return max(least, _used(payments) + left - listing.places)


def offer_to_refill(context: ProlificContext) -> Offer | None:
    """Return None if no place is missing. Check the submissions first."""
    _check_recruiting(context)
    remote = context.prolific.study(context.prolific_id())
    with context.write() as (db, study):
        remember(open_listing(db, study), remote)
        payments = read_payments(db, study)
        if not (added := shortfall(db, study, payments)):
            return None
    # Reopening a study also reopens every place that was unused when it ended.
    unused = (
        remote.total_available_places - _used(payments) if remote.status in statuses.ENDED else 0
    )
    places = added + max(0, unused)
    return Offer(remote, places, _price(context, remote, places), [], added)


def refill(context: ProlificContext, *, shown_places: str, shown_cents: str) -> None:
    if (offer := offer_to_refill(context)) is None:
        return
    # An absolute total, so that sending it twice buys nothing more.
    total = offer.remote.total_available_places + offer.added
    if (str(total), str(offer.total_cents)) != (shown_places, shown_cents):
        raise _changed()
    context.log("asked Prolific for more places", _in_words(context, offer))
    context.remember(
        context.prolific.change_study(offer.remote.id, {"total_available_places": total})
    )


def _check_recruiting(context: ProlificContext) -> None:
    with context.read() as (db, study):
        if reason := why_not_recruiting(db, study, context.local):
            raise UserError(f"{reason} Anyone whom Prolific sent now would be turned away.")


def _used(payments: Payments) -> int:
    return sum(payee.uses_a_prolific_place for payee in payments.payees)


def _price(context: ProlificContext, remote: RemoteStudy, places: int) -> int:
    """Return the price of more places, at the rates of fee and VAT that this study pays."""
    cost = context.prolific.projected_cost(remote.id)
    if not cost.rewards.amount:
        raise unreadable()
    return round(places * remote.reward * cost.cents / cost.rewards.amount)


def _in_words(context: ProlificContext, offer: Offer) -> str:
    with context.read() as (_, study):
        return f"{offer.places:,} for {amount(study, offer.total_cents)}"


def _changed() -> UserError:
    return UserError(
        "The terms or the total have changed since you saw them, so nothing was spent. Review "
        "them again."
    )
