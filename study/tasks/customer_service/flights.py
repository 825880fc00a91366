"""The airline's timetable: the tools that search it, and its seats."""

import datetime
from typing import Annotated

from pydantic import Field

from study.dialogue.tools import Record, Records, ToolError

Airport = Annotated[str, Field(description="A three-letter code, as in BOS.")]
Date = Annotated[str, Field(description="As YYYY-MM-DD.")]

_CITIES = {
    "SFO": "San Francisco",
    "JFK": "New York",
    "LAX": "Los Angeles",
    "ORD": "Chicago",
    "DFW": "Dallas",
    "DEN": "Denver",
    "SEA": "Seattle",
    "ATL": "Atlanta",
    "MIA": "Miami",
    "BOS": "Boston",
    "PHX": "Phoenix",
    "IAH": "Houston",
    "LAS": "Las Vegas",
    "MCO": "Orlando",
    "EWR": "Newark",
    "CLT": "Charlotte",
    "MSP": "Minneapolis",
    "DTW": "Detroit",
    "PHL": "Philadelphia",
    "LGA": "LaGuardia",
}


def list_all_airports(records: Records) -> list[Record]:
    """List the airports that the airline serves, by code and city."""
    return [{"iata": code, "city": city} for code, city in _CITIES.items()]


def get_flight_status(records: Records, flight_number: str, date: Date) -> str:
    """Say how a flight stands on a date: available, delayed, landed and so on."""
    return str(_day(records.read("flights", flight_number), date)["status"])


def search_direct_flight(
    records: Records, origin: Airport, destination: Airport, date: Date
) -> list[Record]:
    """List the non-stop flights on a route and date, with their prices and free seats."""
    departures = _departures(records, origin, date)
    return [one | {"date": None} for one in departures if one["destination"] == destination]


def search_onestop_flight(
    records: Records, origin: Airport, destination: Airport, date: Date
) -> list[list[Record]]:
    """List the pairs of flights that cover a route with one change, leaving on a date."""
    pairs = []
    for first in _departures(records, origin, date):
        arrival = first["scheduled_arrival_time_est"]
        onward_date = _day_after(date) if arrival.endswith("+1") else date
        pairs += [
            [first, second]
            for second in _departures(records, first["destination"], onward_date)
            if second["destination"] == destination
            and second["scheduled_departure_time_est"] >= arrival
        ]
    return pairs


def bookable_leg(records: Records, flight_number: str, date: str, cabin: str, seats: int) -> Record:
    flight = records.read("flights", flight_number)
    day = _day(flight, date)
    if day["status"] != "available":
        raise ToolError(f"{flight_number} can't be booked on {date}: it is {day['status']}")
    if day["available_seats"][cabin] < seats:
        raise ToolError(f"{flight_number} has too few {cabin} seats on {date}")
    return {
        "flight_number": flight_number,
        "origin": flight["origin"],
        "destination": flight["destination"],
        "date": date,
        "price": day["prices"][cabin],
    }


def take_seats(records: Records, leg: Record, cabin: str, seats: int) -> None:
    # A flight holds a month of dates. Only this one is copied, and the rest stay shared.
    flight = records.read("flights", leg["flight_number"])
    day = flight["dates"][leg["date"]]
    left = day["available_seats"] | {cabin: day["available_seats"][cabin] - seats}
    dates = flight["dates"] | {leg["date"]: day | {"available_seats": left}}
    records.put("flights", leg["flight_number"], flight | {"dates": dates})


def _day(flight: Record, date: str) -> Record:
    day: Record | None = flight["dates"].get(date)
    if day is None:
        raise ToolError(f"{flight['flight_number']} does not fly on {date!r:.80}")
    return day


def _departures(records: Records, origin: str, date: str) -> list[Record]:
    return [
        {name: value for name, value in flight.items() if name != "dates"} | day | {"date": date}
        for flight in records.all("flights").values()
        if flight["origin"] == origin
        and (day := flight["dates"].get(date))
        and day["status"] == "available"
    ]


def _day_after(date: str) -> str:
    return str(datetime.date.fromisoformat(date) + datetime.timedelta(days=1))
