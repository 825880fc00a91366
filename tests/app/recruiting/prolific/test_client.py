import socket

import pytest

from app.recruiting.prolific.api import Prolific
from app.recruiting.prolific.client import Client, ProlificError
from study.common.errors import UserError
from tests.support.prolific_rules import FILTERS, Submission, new_id
from tests.support.prolific_stand_in import TOKEN, Fail, LostReply, ProlificStandIn, Stall, throttle

ME, LIST = "GET users/me/", "GET submissions/"


@pytest.fixture
def client(prolific):
    return Client(prolific.url, TOKEN, first_wait_seconds=0.001)


def fill(prolific, number):
    study = new_id()
    rows = [Submission(study, new_id()) for _ in range(number)]
    prolific.submissions |= {row.id: row for row in rows}
    return study, [row.id for row in rows]


@pytest.mark.parametrize(
    ("number", "links", "pages"),
    [(0, True, 1), (200, True, 2), (201, True, 3), (200, False, 3), (150, False, 2)],
)
def test_every_page_is_read_once(prolific, client, number, links, pages):
    prolific.page_links = links
    study, ids = fill(prolific, number)

    assert [one.id for one in Prolific(client).submissions(study)] == ids
    assert [int(query["page"]) for query in prolific.sent(LIST)] == list(range(1, pages + 1))


def test_without_links_small_pages_are_all_read_and_an_unpaged_list_once(prolific, client):
    prolific.page_links, prolific.largest_page = False, 2
    study, ids = fill(prolific, 5)

    assert [one.id for one in Prolific(client).submissions(study)] == ids
    assert [one["filter_id"] for one in client.pages("filters/")] == list(FILTERS)


def test_a_link_to_another_host_is_never_sent_the_token(prolific, client):
    study, ids = fill(prolific, 101)
    with ProlificStandIn() as elsewhere:
        prolific.url = elsewhere.url
        assert len(Prolific(client).submissions(study)) == len(ids)
        prolific.queue(ME, *[Fail(302, headers={"Location": f"{elsewhere.url}users/me/"})] * 3)
        with pytest.raises(ProlificError, match="HTTP 302"):
            client.get("users/me/")

    assert elsewhere.calls == []


@pytest.mark.parametrize("fault", [throttle(), Fail(503), LostReply()])
def test_a_read_is_retried_after_a_passing_fault(prolific, client, fault):
    prolific.queue(ME, fault, fault)
    assert client.get("users/me/")["email"] == "owner@example.org"


@pytest.mark.parametrize(
    ("fault", "in_doubt"), [(LostReply(), True), (Fail(500), True), (Fail(400), False)]
)
def test_a_call_that_may_have_acted_is_not_repeated(prolific, client, fault, in_doubt):
    prolific.queue("POST studies/", fault)
    with pytest.raises(ProlificError) as failure:
        client.send("POST", "studies/", {}, repeatable=False)

    assert failure.value.in_doubt == in_doubt
    assert len(prolific.calls) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fail(400, "No funds."), "HTTP 400: No funds"),
        (Fail(400, ["One.", "Two."]), "One. Two"),
        (Fail(400, {"reward": ["Too low."]}), "reward: Too low"),
        (Fail(400, body={"status": 400, "title": "Bad", "detail": "Inner."}), "Inner"),
        (Fail(400, body={"message": "Plain.", "detail": None}), "Plain"),
        (Fail(400, body=b"<html>Gateway</html>"), r"refused \(HTTP 400\)"),
        (Fail(401, f"{TOKEN} is wrong"), r"\[token\] is wrong.*SIM2HUMAN_PROLIFIC_TOKEN"),
        (Fail(400, f"{'a' * 24} is unknown"), r"\[id\] is unknown"),
        (throttle("600"), "slow down"),
    ],
)
def test_an_error_names_its_cause(prolific, client, fault, cause):
    prolific.queue(ME, fault)
    with pytest.raises(ProlificError, match=cause):
        client.get("users/me/")


def test_a_time_out_leaves_doubt_and_a_refused_connection_does_not(prolific, client):
    prolific.queue(ME, Stall())
    client.timeout_seconds = 0.05
    with pytest.raises(ProlificError, match="did not answer within") as silence:
        client.send_once("GET", "users/me/")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ProlificError, match="Can't reach") as refusal:
            Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", TOKEN).send_once("GET", "x/")

    assert (silence.value.in_doubt, refusal.value.in_doubt) == (True, False)


def test_the_token_is_kept_out_of_messages_and_off_plain_http(prolific):
    client = Client(prolific.url, "secret\nword")
    with pytest.raises(ProlificError, match="not set to a token") as failure:
        client.get("users/me/")
    assert "secret" not in f"{failure.value} {client!r}"
    with pytest.raises(UserError, match="must be an https address"):
        Client("http://prolific.invalid/api/v1/", TOKEN)
