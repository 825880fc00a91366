"""What the oracle's cases leave out. Expected values are worked out by hand."""

import json
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.dialogue.episode import ToolCall
from study.dialogue.tools import Records, run, spec
from study.tasks.customer_service import airline, retail
from study.tasks.customer_service.domains import SHOP
from tests.support.needs import shared

DAY, NEXT_DAY = "2024-05-31", "2024-06-01"
CABINS = ("basic_economy", "economy", "business")


def flight(number, origin, destination, departs, arrives, dates=(DAY,)):
    day = {
        "status": "available",
        "available_seats": dict.fromkeys(CABINS, 2),
        "prices": dict(zip(CABINS, (50, 100, 400), strict=True)),
    }
    return number, {
        "flight_number": number,
        "origin": origin,
        "destination": destination,
        "scheduled_departure_time_est": departs,
        "scheduled_arrival_time_est": arrives,
        "dates": {"2024-05-01": {"status": "landed"}} | {date: deepcopy(day) for date in dates},
    }


ANN = {"first_name": "Ann", "last_name": "Lee", "dob": "1980-01-02"}
AIR = {
    "flights": dict(
        [
            flight("F1", "BOS", "ORD", "08:00:00", "10:00:00"),
            flight("F2", "ORD", "SEA", "09:59:00", "13:00:00"),
            flight("F3", "ORD", "SEA", "10:00:00", "14:00:00"),
            flight("F4", "BOS", "DEN", "23:00:00", "02:00:00+1"),
            flight("F5", "DEN", "SEA", "06:00:00", "08:00:00", dates=(DAY, NEXT_DAY)),
            flight("F6", "ORD", "LAX", "12:00:00", "15:00:00"),
        ]
    ),
    "users": {
        "ann": {
            "payment_methods": {
                "card": {"source": "credit_card", "id": "card"},
                "gift": {"source": "gift_card", "id": "gift", "amount": 60.0},
                "voucher": {"source": "certificate", "id": "voucher", "amount": 500.0},
            },
            "reservations": ["R1"],
        }
    },
    "reservations": {
        "R1": {
            "user_id": "ann",
            "cabin": "economy",
            "flights": [{"flight_number": "F1", "date": DAY, "price": 80}],
            "passengers": [ANN],
            "payment_history": [{"payment_id": "card", "amount": 80}],
            "total_baggages": 0,
            "nonfree_baggages": 0,
            "status": None,
        }
    },
}


def call(records, name, /, **arguments):
    tools = airline.TOOLS if hasattr(airline, name) else retail.TOOLS
    return run(tools, records, ToolCall(name, json.dumps(arguments)))


def booking(*payments, **changes):
    return {
        "user_id": "ann",
        "origin": "BOS",
        "destination": "ORD",
        "flight_type": "one_way",
        "cabin": "economy",
        "flights": [{"flight_number": "F1", "date": DAY}],
        "passengers": [ANN],
        "payment_methods": [{"payment_id": name, "amount": amount} for name, amount in payments],
        "total_baggages": 0,
        "nonfree_baggages": 0,
        "insurance": "no",
    } | changes


def shape(schema, definitions):
    """Reduce a schema to its names, types and required keys."""
    schema = schema.get("anyOf", [schema])[0]
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    fields = {name: shape(one, definitions) for name, one in schema.get("properties", {}).items()}
    items = "items" in schema and shape(schema["items"], definitions)
    return schema["type"], schema.get("enum"), schema.get("required", []), fields, items


@pytest.mark.parametrize(
    ("domain", "tools"), [("retail", retail.TOOLS), ("airline", airline.TOOLS)]
)
def test_the_arguments_are_those_of_tau2_bench(domain, tools):
    theirs = json.loads(shared(f"oracles/tau2/{domain}-tool-schemas.json").read_text())

    ours = {tool.__name__: shape(spec(tool)["function"]["parameters"], {}) for tool in tools}

    assert ours == {name: shape(one, one.get("$defs")) for name, one in theirs.items()}


def test_product_types_are_json_sorted_by_name():
    products = {
        "1": {"name": "Teapot", "product_id": "1"},
        "2": {"name": "Anchor", "product_id": "2"},
    }

    listed = call(Records({"products": products}), "list_all_product_types")

    assert listed.value == '{"Anchor": "2", "Teapot": "1"}'


def test_there_are_twenty_airports():
    airports = call(Records(AIR), "list_all_airports").value

    assert len(airports) == 20
    assert airports[0] == {"iata": "SFO", "city": "San Francisco"}
    assert airports[-1] == {"iata": "LGA", "city": "LaGuardia"}


@pytest.mark.parametrize(
    ("number", "date", "status"),
    [
        ("F1", DAY, "available"),
        ("F1", "2024-05-01", "landed"),
        ("F1", NEXT_DAY, None),
        ("F9", DAY, None),
    ],
)
def test_a_flight_has_a_status_on_its_own_dates(number, date, status):
    assert call(Records(AIR), "get_flight_status", flight_number=number, date=date).value == status


def test_a_connection_leaves_after_the_arrival_and_may_be_on_the_next_day():
    found = call(Records(AIR), "search_onestop_flight", origin="BOS", destination="SEA", date=DAY)

    assert [[(leg["flight_number"], leg["date"]) for leg in pair] for pair in found.value] == [
        [("F1", DAY), ("F3", DAY)],
        [("F4", DAY), ("F5", NEXT_DAY)],
    ]


def test_a_customer_can_be_sent_three_certificates():
    records = Records(AIR)

    sent = [call(records, "send_certificate", user_id="ann", amount=n) for n in (10, 20, 30, 40)]

    assert [one.result.error for one in sent] == [False, False, False, True]
    assert all(word in sent[0].value for word in ("certificate_3221322", "ann", "10"))
    assert records.read("users", "ann")["payment_methods"]["certificate_3221324"] == {
        "source": "certificate",
        "id": "certificate_3221324",
        "amount": 30,
    }


def test_a_booking_takes_its_seats_and_uses_up_a_certificate():
    records = Records(AIR)
    extras = {"passengers": [ANN, ANN], "insurance": "yes", "nonfree_baggages": 1}

    # 2 × $100, 2 × $30 of insurance and a $50 bag.
    booked = call(records, "book_reservation", **booking(("voucher", 300), ("gift", 10), **extras))
    full = call(records, "book_reservation", **booking(("card", 100)))

    assert booked.value["reservation_id"] == "HATHAT"
    methods = records.read("users", "ann")["payment_methods"]
    assert (list(methods), methods["gift"]["amount"]) == (["card", "gift"], 50)
    assert "too few economy seats" in full.result.text


def test_a_booking_copies_only_the_date_that_it_changes():
    records = Records(AIR)

    call(records, "book_reservation", **booking(("card", 100)))

    ours, theirs = records.read("flights", "F1")["dates"], AIR["flights"]["F1"]["dates"]
    assert ours["2024-05-01"] is theirs["2024-05-01"]
    assert [side[DAY]["available_seats"]["economy"] for side in (ours, theirs)] == [1, 2]


@pytest.mark.parametrize(
    "payments",
    [
        [("voucher", 50), ("voucher", 50)],
        [("gift", 50), ("gift", 50)],
        [("voucher", 99)],
        [("gift", 10**400)],
        [("card", 99.5), ("gift", 0.5)],
    ],
)
def test_a_booking_that_fails_changes_nothing(payments):
    records = Records(AIR)

    assert call(records, "book_reservation", **booking(*payments)).result.error
    assert records.changed() == {}


def test_an_agent_may_hand_back_values_as_it_was_shown_them():
    leg = {"flight_number": "F1", "date": DAY, "origin": "BOS", "price": 1}

    booked = call(Records(AIR), "book_reservation", **booking(("voucher", 100.0), flights=[leg]))

    assert booked.value["flights"][0]["price"] == 100
    assert '"amount": 100}' in booked.result.text


def test_cancelling_again_and_again_cannot_fill_the_memory():
    records = Records(AIR)

    for _ in range(16):
        call(records, "cancel_reservation", reservation_id="R1")

    assert len(records.read("reservations", "R1")["payment_history"]) == 512


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        (" 2 + 3 * 4 ", "14.0"),
        ("10 - 4 - 3", "3.0"),
        ("2 / 3", "0.67"),
        ("-7 // 2", "-4.0"),
        ("-2 ** 2", "-4.0"),
        ("2 ** 3 ** 2", "512.0"),
        ("2 ** -1", "0.5"),
        ("(1. + .5) * --2", "3.0"),
        ("+".join(["1"] * 500), "500.0"),
        (" " + "-(" * 25 + "1" + ")" * 25, "-1.0"),
    ],
)
def test_calculate_has_pythons_precedence(expression, answer):
    assert call(Records({}), "calculate", expression=expression).value == answer


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        *((one, "not valid") for one in ("", "1 +", "(1", "1 2", "2(3)", "()", "...", "007")),
        *((one, "only digits") for one in ("abs(1)", "1e3", "1,000", "٣", "1\n")),
        *((one, "by zero") for one in ("1 / 0", "1 // 0.0", "0 ** -1")),
        *((one, "too large") for one in ("9" * 400, "99 ** 999", "99.5 ** 999")),
        *((one, "nested") for one in ("(" * 400 + "1" + ")" * 400, "-" * 900 + "1")),
        ("-(" * 25 + "-1" + ")" * 25, "nested"),
        ("9 ** 9 ** 9", "exponent"),
        ("(-8) ** 0.5", "not a real number"),
        ("1+" * 600 + "1", "characters long"),
    ],
    ids=lambda value: value[:16],
)
def test_calculate_refuses_all_but_modest_arithmetic(expression, cause):
    assert cause in call(Records({}), "calculate", expression=expression).result.text


def plausible(schema, name, known):
    """Mostly values that get past the first checks, since random text never finds a record."""
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if schema["type"] == "object":
        fields = schema["properties"].items()
        return st.fixed_dictionaries({key: plausible(one, key, known) for key, one in fields})
    if schema["type"] == "array":
        return st.lists(plausible(schema["items"], name, known), max_size=2)
    if schema["type"] == "integer":
        return st.sampled_from([0, 0, 1, 50, 100, -100, 10**9, 10**400, 1e308])
    if name == "expression":
        return st.text("0123456789+-*/(). ", max_size=12)
    return st.sampled_from([*known[name] * 3, ""]) if name in known else st.text(max_size=5)


def calls_of(tools, known):
    junk = st.recursive(st.none() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3)

    def of(tool):
        schema = spec(tool)["function"]["parameters"]
        sound = plausible(schema, "", known)
        spoiled = st.dictionaries(st.sampled_from([*schema["properties"], "x"]), junk, max_size=1)
        written = st.builds(lambda one, other: json.dumps(one | other), sound, spoiled)
        return st.builds(ToolCall, st.just(tool.__name__), sound.map(json.dumps) | written)

    return st.lists(st.one_of([of(tool) for tool in tools]), min_size=6, max_size=6)


def one_customer_of_the_shop():
    tables = SHOP.load().tables
    user = tables["users"]["marnie_tidewell_3220"]
    items = [item for order in user["orders"] for item in tables["orders"][order]["items"]]
    products = [item["product_id"] for item in items]
    variants = [one for key in products for one in tables["products"][key]["variants"]]
    known = {
        "user_id": [user["user_id"]],
        "order_id": user["orders"],
        "product_id": products,
        "item_id": variants,
        "item_ids": [item["item_id"] for item in items],
        "new_item_ids": variants,
        "payment_method_id": list(user["payment_methods"]),
        "reason": ["no longer needed"],
    }
    return retail.TOOLS, tables, known


def one_passenger():
    known = {
        "user_id": ["ann"],
        "reservation_id": ["R1", "HATHAT"],
        "flight_number": ["F1", "F4"],
        "date": [DAY, DAY, "2024-05-01"],
        "origin": ["BOS"],
        "destination": ["SEA", "ORD"],
        "payment_id": ["card", "gift", "voucher"],
    }
    return airline.TOOLS, AIR, known


@pytest.mark.parametrize("world", [one_customer_of_the_shop, one_passenger])
def test_no_call_crashes_or_touches_the_shared_tables(world):
    tools, tables, known = world()
    pristine, changes = deepcopy(tables), []

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(calls_of(tools, known))
    def check(calls):
        records = Records(tables)
        for one in calls:
            before = deepcopy(records.changed())
            outcome = run(tools, records, one)
            json.dumps(outcome.value, allow_nan=False)
            assert not outcome.result.error or records.changed() == before
        changes.extend(records.changed())
        assert tables == pristine

    check()
    assert len({table for table, _ in changes}) >= 2
