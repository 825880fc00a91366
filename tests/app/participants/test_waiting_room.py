import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from app.storage.tables import ChatSlot, Participant, Status
from app.studies.chat_limits import set_limit
from tests.support.cli import sim2human
from tests.support.model_stand_in import StandIn
from tests.support.model_stand_in import Status as Refused
from tests.support.protocols import ARMS
from tests.support.rating import amend
from tests.support.site import UNDERSTOOD

pytestmark = pytest.mark.usefixtures("each_database")


def limit(site, chats, server=None):
    with site.database.write() as db:
        set_limit(db, server or site.model_url, chats, actor="test")


def place(person):
    return person.reload().page.select_one("#place").text


def go_quiet(site, person, seconds):
    theirs = Participant.token == person.here.rpartition("/")[2]
    with site.database.write() as db:
        db.execute(update(Participant).where(theirs).values(idle_since=time.time() - seconds))


def waited(site, seconds):
    with site.database.write() as db:
        db.execute(update(ChatSlot).values(waiting_since=ChatSlot.waiting_since - seconds))
        db.execute(update(Participant).values(arrived_at=Participant.arrived_at - seconds))


@pytest.fixture
def three(each_database, site):
    """One is chatting, and two are in line."""
    site.open_study()
    limit(site, 1)
    return [site.person().reach_chat() for _ in range(3)]


def test_people_wait_without_an_arm_and_start_in_their_order(site, three):
    first, second, third = three
    assert (place(second), place(third)) == ("You are next in line.", "You are number 2 in line.")
    assert len(site.assignments()) == 1
    researcher = site.researcher()
    researcher.get("/admin/studies/persuasion")
    assert "2 people are in line" in researcher.text

    waited(site, 60)
    first.post(f"{first.here}/stop")

    assert site.person().reach_chat().step == "waiting"
    assert third.reload().step == "waiting"
    assert len(second.reload().read_reply().messages) == 1
    assert place(third) == "You are next in line."
    waits = [float(row["waiting_seconds"]) for row in site.rows()]
    assert waits[0] == 0
    assert 60 <= waits[1] < 120
    assert float(second.hurry() and site.rows()[1]["minutes"]) < 1


def test_the_line_cannot_be_jumped(site, three):
    waiting = three[1]
    waiting.post(f"{waiting.here}/messages", text="Let me in", key="k", turn="0")
    waiting.post(f"{waiting.here}/stop")
    waiting.post(f"{waiting.here}/forms/decision", amount="1")

    assert (waiting.step, len(site.assignments())) == ("waiting", 1)


def test_a_quiet_chat_gives_up_its_seat_and_can_still_carry_on(site, three):
    first, second, _ = three
    go_quiet(site, first, 170)
    assert second.reload().step == "waiting"

    go_quiet(site, first, 190)

    assert second.reload().step == "chat"
    assert len(first.chat("I am back.").messages) == 3


def test_someone_who_has_left_the_line_is_passed_over_and_keeps_their_place(site, three):
    _, second, third = three
    fourth = site.person().reach_chat()
    go_quiet(site, second, 120)
    limit(site, 2)

    assert third.reload().step == "chat"
    assert place(second) == "You are next in line."
    assert place(fourth) == "You are number 2 in line."


@pytest.mark.parametrize("reason", ["too long", "closed"])
def test_nobody_is_left_waiting_unpaid(site, three, reason):
    waited(site, 14 * 60)
    assert three[1].reload().step == "waiting"

    waited(site, 61) if reason == "too long" else site.move(Status.CLOSED)

    assert "You will still be paid" in three[1].reload().text
    assert ("no places left" in three[1].text) == (reason == "closed")
    assert three[1].code
    assert len(site.assignments()) == 1


def test_a_crowd_over_two_studies_never_passes_the_limit(site):
    for name in ("persuasion", "other"):
        site.open_study(name=name)
    limit(site, 3)
    people = [site.person(site.link(study=name)).consent() for name in ("persuasion", "other") * 6]

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda person: person.submit(**UNDERSTOOD), people))

    assert sorted(person.step for person in people) == ["chat"] * 3 + ["waiting"] * 9
    assert len({place(person) for person in people if person.step == "waiting"}) == 9


def test_the_line_does_not_depend_on_which_arm_has_the_full_server(site):
    elsewhere = site.model_url.replace("127.0.0.1", "localhost")
    urls = [elsewhere, *[site.model_url] * 3]
    site.open_study(
        arms=[
            {"name": arm, "endpoint": {"url": url, "model": arm}}
            for arm, url in zip(ARMS, urls, strict=True)
        ]
    )
    limit(site, 3, elsewhere)

    for _ in range(6):
        site.person().reach_chat()

    assert len(site.assignments()) == 3


def amend_endpoints(site, endpoint, **changes):
    arms = [arm.model_dump() for arm in site.protocol().arms]
    arms = [arm | {"endpoint": arm["endpoint"] | endpoint(arm["name"])} for arm in arms]
    amend(site, arms=arms, **changes)


def test_the_limit_the_line_and_the_chats_follow_an_amendment_to_a_spare(site, stand_in, three):
    first, second, third = three
    with StandIn() as spare:
        amend_endpoints(site, lambda _: {"url": spare.url}, title="With more than the arms")
        asked_of_the_old = len(stand_in.requests)

        assert place(site.person().reach_chat()) == "You are number 3 in line."
        assert len(first.chat("Still there?").messages) == 3
        first.hurry()
        assert third.reload().step == "waiting"
        assert len(second.reload().read_reply().messages) == 1

    assert len(stand_in.requests) == asked_of_the_old
    assert [row["protocol_version"] for row in site.rows()] == ["1", "1"]


def test_a_replaced_model_meets_those_in_line_and_nobody_in_mid_chat(site, stand_in, three):
    first, second, _ = three
    amend_endpoints(site, lambda arm: {"model": f"new-{arm}"})

    first.chat("Still there?").hurry()
    second.reload().read_reply()

    assert [one.body["model"].split("-")[0] for one in stand_in.requests[-2:]] == ["model", "new"]
    assert [row["protocol_version"] for row in site.rows()] == ["1", "2"]


def test_a_limit_is_set_and_lifted_in_the_console_and_on_the_command_line(site, three):
    researcher, form = site.researcher("editor"), f"form:has([value='{site.model_url}'])"
    researcher.get("/admin/servers")
    assert researcher.fill(form, {"chats-2": "0"}).status_code == 422
    assert researcher.errors == {"chats-2": "Enter a number of chats from 1 to 100,000."}

    researcher.fill(form, {"chats-2": "2"})
    assert [person.reload().step for person in three] == ["chat", "chat", "waiting"]
    assert f"{site.model_url}: 2 at once (used by persuasion)" in sim2human("limit").stdout

    assert "No study uses" in sim2human("limit", "http://127.0.0.1:9/v2", "5").stderr
    assert sim2human("limit", f"{site.model_url}/", "none").status == 0
    assert three[2].reload().step == "chat"
    assert site.log()[-1] == ("command line", "lifted a limit on chats", site.model_url)


def test_an_arm_that_keeps_failing_does_not_use_up_the_line(site, stand_in, three):
    first, *waiting = *three, *(site.person().reach_chat() for _ in range(12))
    stand_in.queue(*[Refused(400)] * 15)
    first.chat("Hello?")

    steps = [person.reload().read_reply().step for person in waiting]

    assert site.status() == Status.PAUSED
    # The third failure in one arm comes with the first person of the third block.
    assert steps == ["exit"] * 8 + ["waiting"] * 6
    site.move(Status.OPEN)
    waiting[8].reload()
    assert len(site.assignments()) == 10


def test_a_paused_studys_line_is_not_jumped_and_holds_up_no_other_study(site, three):
    newcomer = site.person().consent()
    site.open_study(name="other")
    limit(site, 5)
    site.move(Status.PAUSED)

    assert place(newcomer.understand()) == "You are number 3 in line."
    limit(site, 2)
    assert site.person(site.link(study="other")).reach_chat().step == "chat"


def test_those_in_line_count_towards_the_target_unless_they_are_previews(site):
    site.open_study(sample={"target": 4})
    limit(site, 1)
    site.person().reach_chat()
    assert site.person(site.link(submission="preview")).reach_chat().step == "waiting"

    assert [site.person().reach_chat().step for _ in range(3)] == ["waiting"] * 3
    assert "no places left" in site.person().text
