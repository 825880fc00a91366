import json
import shutil
from dataclasses import replace
from typing import get_args

import pytest

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER, Called, Said, StopReason, ToolCall
from study.dialogue.fingerprint import describe
from study.dialogue.loop import conclude
from study.dialogue.model import Move
from study.dialogue.task import AGENTS_TURN, Difference, End, Scenario, Split
from study.tasks.customer_service import CustomerService
from study.tasks.customer_service.domains import SHOP, find_case
from study.tasks.customer_service.scoring import credit, database_differences
from tests.support.needs import shared

task = CustomerService()

RETURN = {
    "order_id": "#W2353920",
    "item_ids": ["4807111269"],
    "payment_method_id": "credit_card_8941831",
}
MOVE_HOUSE = ToolCall(
    "modify_user_address",
    json.dumps(
        {"user_id": "marnie_tidewell_3220"}
        | dict.fromkeys(("address1", "address2", "city", "state", "country", "zip"), "x")
    ),
)


@pytest.fixture
def corpora(monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(shared("data/tau2-retail").parent))


@pytest.fixture
def corpus(home):
    """The shop's files, where the retail corpus goes."""
    return shutil.copytree(SHOP.folder, home / "data/tau2-retail")


def played(scenario, calls, text=""):
    return [task.carry_out(scenario, [], AGENTS_TURN, Move("", tuple(calls))), Said(AGENT, text)]


def scored(scenario_id, calls, text="", reason=StopReason.FINISHED):
    scenario = find_case(scenario_id).scenario
    return task.score(scenario, played(scenario, calls, text), reason)


def returning(**changes):
    return ToolCall("return_delivered_order_items", json.dumps(RETURN | changes))


def ids(scenarios):
    return [scenario.id for scenario in scenarios]


def edit_first_scenario(corpus, edit):
    entries = json.loads((corpus / "tasks.json").read_text())
    edit(entries[0])
    (corpus / "tasks.json").write_text(json.dumps(entries))


@pytest.mark.parametrize("domain", ["shop", "retail", "airline"])
def test_every_reference_solution_succeeds(domain, request):
    if domain != "shop":
        request.getfixturevalue("corpora")
    scenarios = [one for name, one in task.known_scenarios().items() if name.startswith(domain)]
    measure = "success_airline" if domain == "airline" else "success_retail"

    assert len(scenarios) == {"shop": 24, "retail": 114, "airline": 50}[domain]
    for scenario in scenarios:
        solution = task.solution(scenario)
        events = played(scenario, solution.calls, solution.text)
        outcomes = task.score(scenario, events, StopReason.FINISHED)
        assert outcomes == {"success": 1, "credit": 1, measure: 1}, scenario.id
        assert task.differences(scenario, events) == []


def test_doing_nothing_passes_where_it_does_in_tau2_bench(corpora):
    idle = {name: task.do_nothing(one) for name, one in task.known_scenarios().items()}

    def passing(domain, measure):
        return [name for name in idle if name.startswith(domain) and idle[name][measure]]

    retail = [f"retail-{n}" for n in (10, 12, 24, 25, 50, 57, 62, 65, 67, 68, 105)]
    unjudged = [name for name in retail if not find_case(name).criteria.nl_assertions]
    assert passing("retail", "success") == passing("retail", "credit") == retail
    assert unjudged == [f"retail-{n}" for n in (10, 12, 25, 50, 57, 65)]
    assert (len(passing("airline", "credit")), len(passing("airline", "success"))) == (24, 23)
    assert passing("shop", "success") == []


@pytest.mark.parametrize(
    ("calls", "success", "share"),
    [
        # A return sets three fields: the status, the items and the payment method.
        ([returning()], 1, 1),
        ([returning(order_id="#W0"), returning(), returning()], 1, 1),
        ([returning(), MOVE_HOUSE], 0, (3 - 1) / 3),
        ([returning(payment_method_id="gift_card_3798416")], 0, (2 - 1) / 3),
        ([MOVE_HOUSE], 0, 0),
        ([], 0, 0),
    ],
)
def test_credit_is_the_share_of_required_changes_less_wrong_ones(calls, success, share):
    outcomes = scored("shop-kettle-return", calls)

    assert (outcomes["success"], outcomes["credit"]) == (success, pytest.approx(share))
    assert task.reward(outcomes) == success


def test_where_no_change_is_required_any_change_loses_the_credit(corpus):
    edit_first_scenario(corpus, lambda entry: entry["evaluation_criteria"].update(actions=[]))

    assert scored("retail-kettle-return", [])["credit"] == 1
    assert scored("retail-kettle-return", [MOVE_HOUSE])["credit"] == 0


def test_the_order_of_independent_actions_does_not_matter():
    calls = task.solution(find_case("shop-new-home-and-boots").scenario).calls

    assert scored("shop-new-home-and-boots", reversed(calls))["success"] == 1


def test_credit_ignores_which_booking_got_which_id(corpora):
    solution = task.solution(find_case("airline-23").scenario)
    bookings = [call for call in solution.calls if call.name == "book_reservation"]
    others = [call for call in solution.calls if call not in bookings]

    outcomes = scored("airline-23", [*others, *reversed(bookings)], solution.text)

    assert (outcomes["success"], outcomes["credit"]) == (0, 1)


def test_credit_ignores_the_order_of_a_reservations_payments(corpora):
    criteria = find_case("airline-21").criteria.model_copy(deep=True)
    flights, bags = criteria.actions
    bags.arguments["nonfree_baggages"] += 1
    flights.arguments["cabin"] = "basic_economy"
    in_order = replace(find_case("airline-21"), criteria=criteria)
    swapped = replace(in_order, criteria=criteria.model_copy(update={"actions": [bags, flights]}))

    assert database_differences(in_order, swapped.expected)
    assert credit(in_order, swapped.expected) == 1


@pytest.mark.parametrize("reason", [one for one in StopReason if one.is_policy_failure])
def test_a_policy_failure_scores_nothing_whatever_was_done(reason):
    outcomes = scored("shop-kettle-return", [returning()], reason=reason)

    assert outcomes == {"success": 0, "credit": 0, "success_retail": 0}


def test_a_server_error_is_missing_data_and_an_abandoned_chat_is_scored():
    scenario = find_case("shop-kettle-return").scenario
    events = played(scenario, [returning()])

    assert conclude(task, scenario, events, End(StopReason.SERVER_ERROR)).outcomes is None
    assert conclude(task, scenario, events, End(StopReason.ABANDONED)).outcomes["success"] == 1


@pytest.mark.parametrize(
    ("event", "is_said"),
    [
        (Said(AGENT, "That is 1,250 DOLLARS."), True),
        (Called(AGENT, (), (), "1250 dollars"), True),
        (Said(USER, "1250 dollars"), False),
        (Said(AGENT, "1251 dollars"), False),
    ],
)
def test_the_agent_must_say_what_the_scenario_asks_for(corpus, event, is_said):
    criteria = {"communicate_info": ["1250 Dollars"], "reward_basis": ["DB", "COMMUNICATE"]}
    edit_first_scenario(corpus, lambda entry: entry["evaluation_criteria"].update(criteria))
    scenario = find_case("retail-kettle-return").scenario
    events = [*played(scenario, [returning()]), event]

    assert task.score(scenario, events, StopReason.FINISHED)["success"] == is_said
    unsaid = [Difference("what the agent said", "1250 Dollars", "not said")]
    assert task.differences(scenario, events) == ([] if is_said else unsaid)


def test_differences_name_the_field():
    scenario = find_case("shop-kettle-return").scenario
    place = "orders › #W2353920 › "

    assert task.differences(scenario, []) == [
        Difference(f"{place}status", "return requested", "delivered"),
        Difference(f"{place}return_items", '["4807111269"]', "nothing"),
        Difference(f"{place}return_payment_method_id", "credit_card_8941831", "nothing"),
    ]


def test_each_side_sees_only_its_own_part(corpus):
    def add_secrets(entry):
        entry.update(description={"purpose": "SECRET"}, issues=["SECRET"], annotations="SECRET")
        entry["evaluation_criteria"].update(nl_assertions=["SECRET"], communicate_info=["SECRET"])

    edit_first_scenario(corpus, add_secrets)
    scenario, policy = (
        find_case("retail-kettle-return").scenario,
        (corpus / "policy.md").read_text(),
    )
    agent, customer = task.prompt(AGENT, scenario), task.prompt(USER, scenario)

    assert "SECRET" not in agent + customer
    assert (policy.strip() in agent, policy.strip() in customer) == (True, False)
    assert (scenario.brief in agent, scenario.brief in customer) == (False, True)
    assert all(marker in customer for marker in task.stop_markers)


def test_splits_do_not_overlap_and_keep_the_published_test_set(corpora):
    train, selection, test = (set(ids(task.scenarios(split))) for split in get_args(Split))
    published = {
        f"{domain}-{one}"
        for domain in ("retail", "airline")
        for one in json.loads(shared(f"data/tau2-{domain}/split_tasks.json").read_text())["test"]
    }

    assert test == published
    # A fifth of 74 and of 30.
    assert (len(train), len(selection)) == (83, 15 + 6)
    assert len(train | selection | test) == 114 + 50


def test_no_card_shows_a_dict(corpora):
    cards = task.known_scenarios()

    assert "(length: 34 inch, design: custom)" in cards["retail-100"].brief
    assert [name for name, one in cards.items() if "{" in one.brief or "': " in one.brief] == []


def test_people_get_fifteen_of_each_domain_and_as_few_idle_passes_as_can_be(corpora):
    drawn, test = task.scenarios_for_people(), task.scenarios("test")
    demanding = [one for one in test if not task.do_nothing(one)["success"]]

    assert [name.partition("-")[0] for name in ids(drawn)] == ["retail", "airline"] * 15
    assert set(drawn[::2]) <= set(demanding)
    assert {one for one in demanding if "airline" in one.id} < set(drawn[1::2]) <= set(test)
    assert task.panel_scenarios() == drawn
    assert [name[0] for name in ids(task.scenarios("selection"))[:4]] == ["r", "a", "r", "a"]


def test_a_corpus_that_arrives_later_is_noticed_and_changes_no_fingerprint(home):
    fingerprint, before = describe(task), ids(task.scenarios_for_people())

    shutil.copytree(SHOP.folder, home / "data/tau2-retail")

    listed = json.loads((SHOP.folder / "split_tasks.json").read_text())["test"]
    assert before == [f"shop-{one}" for one in listed]
    assert set(ids(task.scenarios_for_people())) == {
        one.replace("shop", "retail") for one in before
    }
    assert {"shop-kettle-return", "retail-kettle-return"} <= task.known_scenarios().keys()
    assert describe(task) == fingerprint


def test_the_grounds_change_with_the_data_and_with_a_scenarios_own_criteria(corpus):
    first, other = Scenario("retail-kettle-return"), Scenario("retail-logbook-cancel")
    before = task.grounds(first), task.grounds(other)

    edit_first_scenario(corpus, lambda entry: entry["evaluation_criteria"].update(actions=[]))
    assert (task.grounds(first) == before[0], task.grounds(other) == before[1]) == (False, True)

    (corpus / "db.json").write_text((corpus / "db.json").read_text().replace("42.75", "142.75"))
    assert task.grounds(other) != before[1]


def test_a_missing_corpus_names_the_remedy():
    with pytest.raises(UserError, match=r"is missing\. Run `sim2human data get tau2-airline`"):
        task.tables(Scenario("airline-8"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("db.json", b'{"products": {"1": '),
        ("db.json", b'{"products": {"1": {}}}'),
        ("db.json", b"{}"),
        ("policy.md", b""),
        ("policy.md", b"\xff\xfe"),
        ("tasks.json", b'[{"id": "1"}]'),
        ("split_tasks.json", b'{"train": [], "test": ["no-such"]}'),
        ("split_tasks.json", b'{"train": ["kettle-drop"], "test": ["kettle-drop"]}'),
    ],
)
def test_a_damaged_corpus_is_refused_and_leaves_the_shop_usable(corpus, name, content):
    (corpus / name).write_bytes(content)

    with pytest.raises(UserError, match=f"{name} is damaged.*data get tau2-retail"):
        task.scenarios("train")
    assert "shop-kettle-return" in task.known_scenarios()
