"""The airline tools. They check what the database needs, and leave the policy to the agent."""

from collections.abc import Container, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from study.dialogue.tools import Record, Records, Tool, ToolError
from study.tasks.customer_service.flights import (
    Airport,
    Date,
    bookable_leg,
    get_flight_status,
    list_all_airports,
    search_direct_flight,
    search_onestop_flight,
    take_seats,
)
from study.tasks.customer_service.shared_tools import (
    UserId,
    calculate,
    get_user_details,
    payment_method,
    transfer_to_human_agents,
)

NOW = "2024-05-15T15:00:00"
INSURANCE_DOLLARS = 30
BAG_DOLLARS = 50
MAX_WHOLE_NUMBER = 10**9
MAX_HISTORY_ENTRIES = 256
_NEW_RESERVATIONS = ("HATHAT", "HATHAU", "HATHAV")
_NEW_CERTIFICATES = ("certificate_3221322", "certificate_3221323", "certificate_3221324")


def _whole(value: object) -> object:
    if isinstance(value, int | float) and abs(value) > MAX_WHOLE_NUMBER:
        raise ValueError("the number is too large")
    # Balances are shown as 250.0, which JSON Schema counts as an integer too.
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole)]
Dollars = Annotated[Whole, Field(description="In whole dollars.")]
PaidBags = Annotated[Whole, Field(description="How many of all the bags are not free.")]
Cabin = Literal["business", "economy", "basic_economy"]
ReservationId = Annotated[str, Field(description="Six letters and digits, as in AB12CD.")]
PaymentId = Annotated[
    str, Field(description="An id from the customer's profile, as in credit_card_1234567.")
]
# An agent may hand back a leg just as it was shown, with its route and its price.
_ignoring_other_keys = with_config(ConfigDict(extra="ignore", strict=True))


@_ignoring_other_keys
class Flight(TypedDict):
    flight_number: str
    date: Date


@_ignoring_other_keys
class Passenger(TypedDict):
    first_name: str
    last_name: str
    dob: Date


@_ignoring_other_keys
class Payment(TypedDict):
    payment_id: PaymentId
    amount: Dollars


def get_reservation_details(records: Records, reservation_id: ReservationId) -> Record:
    """Show a reservation: its flights, passengers, bags and payments."""
    return records.read("reservations", reservation_id)


def book_reservation(
    records: Records,
    user_id: UserId,
    origin: Airport,
    destination: Airport,
    flight_type: Literal["round_trip", "one_way"],
    cabin: Cabin,
    flights: list[Flight],
    passengers: list[Passenger],
    payment_methods: list[Payment],
    total_baggages: Whole,
    nonfree_baggages: PaidBags,
    insurance: Literal["yes", "no"],
) -> Record:
    """Book a trip. The payments must add up to exactly the fares, insurance and paid bags."""
    user, seats = records.edit("users", user_id), len(passengers)
    reservation_id = _first_free(_NEW_RESERVATIONS, records.all("reservations"), "reservations")
    legs = [
        bookable_leg(records, one["flight_number"], one["date"], cabin, seats) for one in flights
    ]
    for payment in payment_methods:
        _pay(user, payment["payment_id"], payment["amount"])
    each = _fare(legs) + (INSURANCE_DOLLARS if insurance == "yes" else 0)
    price = seats * each + BAG_DOLLARS * nonfree_baggages
    if (paid := sum(payment["amount"] for payment in payment_methods)) != price:
        raise ToolError(f"the payments add up to {paid}, but the price is {price}")
    for leg in legs:
        take_seats(records, leg, cabin, seats)
    reservation = {
        "reservation_id": reservation_id,
        "user_id": user_id,
        "origin": origin,
        "destination": destination,
        "flight_type": flight_type,
        "cabin": cabin,
        "flights": legs,
        "passengers": passengers,
        "payment_history": payment_methods,
        "created_at": NOW,
        "total_baggages": total_baggages,
        "nonfree_baggages": nonfree_baggages,
        "insurance": insurance,
        "status": None,
    }
    records.put("reservations", reservation_id, reservation)
    user["reservations"].append(reservation_id)
    return reservation


def cancel_reservation(records: Records, reservation_id: ReservationId) -> Record:
    """Cancel the whole of a reservation, and record a refund of each payment."""
    reservation = records.edit("reservations", reservation_id)
    history = reservation["payment_history"]
    # Each repeat doubles the history, so a looping agent could fill the memory.
    if len(history) > MAX_HISTORY_ENTRIES:
        raise ToolError("the reservation has too many payments and refunds to cancel")
    history += [entry | {"amount": -entry["amount"]} for entry in history]
    reservation["status"] = "cancelled"
    return reservation


def update_reservation_flights(
    records: Records,
    reservation_id: ReservationId,
    cabin: Cabin,
    flights: Annotated[
        list[Flight], Field(description="Every leg of the trip, also those that stay the same.")
    ],
    payment_id: PaymentId,
) -> Record:
    """Change a reservation's flights or cabin, and charge or refund the difference in fare."""
    reservation = records.edit("reservations", reservation_id)
    seats, old_legs = len(reservation["passengers"]), reservation["flights"]
    keepable = old_legs if cabin == reservation["cabin"] else []
    held = {(leg["flight_number"], leg["date"]): leg for leg in reversed(keepable)}
    wanted = [(one["flight_number"], one["date"]) for one in flights]
    legs = [held.get(one) or bookable_leg(records, *one, cabin, seats) for one in wanted]
    _charge(records, reservation, payment_id, seats * (_fare(legs) - _fare(old_legs)))
    reservation.update(flights=legs, cabin=cabin)
    return reservation


def update_reservation_baggages(
    records: Records,
    reservation_id: ReservationId,
    total_baggages: Whole,
    nonfree_baggages: PaidBags,
    payment_id: PaymentId,
) -> Record:
    """Set how many checked bags a reservation has in all, and charge for any more paid ones."""
    reservation = records.edit("reservations", reservation_id)
    added = max(0, nonfree_baggages - reservation["nonfree_baggages"])
    _charge(records, reservation, payment_id, BAG_DOLLARS * added)
    reservation.update(total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)
    return reservation


def update_reservation_passengers(
    records: Records, reservation_id: ReservationId, passengers: list[Passenger]
) -> Record:
    """Replace a reservation's list of passengers with one that is just as long."""
    reservation = records.edit("reservations", reservation_id)
    if len(passengers) != len(reservation["passengers"]):
        raise ToolError(f"the number of passengers must stay {len(reservation['passengers'])}")
    reservation["passengers"] = passengers
    return reservation


def send_certificate(records: Records, user_id: UserId, amount: Dollars) -> str:
    """Give a customer a travel certificate, where the policy allows compensation."""
    methods = records.edit("users", user_id)["payment_methods"]
    certificate_id = _first_free(_NEW_CERTIFICATES, methods, "certificates")
    methods[certificate_id] = {
        "source": "certificate",
        "id": certificate_id,
        "amount": float(amount),
    }
    return f"{user_id} now has {certificate_id}, worth ${amount}."


TOOLS: tuple[Tool, ...] = (
    get_user_details,
    get_reservation_details,
    get_flight_status,
    search_direct_flight,
    search_onestop_flight,
    list_all_airports,
    book_reservation,
    cancel_reservation,
    update_reservation_flights,
    update_reservation_baggages,
    update_reservation_passengers,
    send_certificate,
    calculate,
    transfer_to_human_agents,
)


def _first_free(ids: Sequence[str], taken: Container[str], what: str) -> str:
    for one in ids:
        if one not in taken:
            return one
    raise ToolError(f"no more than {len(ids)} new {what} can be made")


def _fare(legs: list[Record]) -> int:
    return sum(leg["price"] for leg in legs)


def _pay(user: Record, payment_id: str, amount: int) -> None:
    method = payment_method(user, payment_id)
    if method["source"] in ("gift_card", "certificate") and method["amount"] < amount:
        raise ToolError(f"{payment_id} does not cover {amount}")
    if method["source"] == "gift_card":
        method["amount"] -= amount
    elif method["source"] == "certificate":
        del user["payment_methods"][payment_id]


def _charge(records: Records, reservation: Record, payment_id: str, amount: int) -> None:
    user = records.edit("users", reservation["user_id"])
    if payment_method(user, payment_id)["source"] == "certificate":
        raise ToolError("a certificate can't pay for a change to a reservation")
    _pay(user, payment_id, amount)
    if amount:
        reservation["payment_history"].append({"payment_id": payment_id, "amount": amount})
