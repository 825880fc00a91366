import io
import zipfile

import pytest
from sqlalchemy import select

from app.storage.tables import EventRecord, Participant, Status
from tests.support.model_stand_in import Empty
from tests.support.model_stand_in import Status as Refuse
from tests.support.protocols import ARMS, protocol_data

HERE = "/admin/studies/persuasion"


def two_arms(site):
    site.open_study(arms=protocol_data(site.model_url)["arms"][:2])


@pytest.mark.usefixtures("each_database")
def test_the_funnel_counts_each_person_as_far_as_they_got(site):
    site.open_study()
    site.person()
    site.person().submit(consent="I do not agree")
    site.person().consent()
    site.person().reach_chat()
    site.person().reach_chat().chat("Hello")
    leaver = site.person().reach_chat()
    leaver.post(f"{leaver.here}/stop")
    site.person().reach_chat().hurry()
    site.person(site.link(submission="preview")).reach_chat().hurry()
    researcher = site.researcher("read-only")

    researcher.get(HERE)

    assert [int(one.text) for one in researcher.page.select("#funnel strong")] == [7, 5, 4, 3, 2, 1]


@pytest.mark.usefixtures("each_database")
def test_times_and_latencies_are_medians_of_what_was_recorded(site):
    site.open_study(
        arms=protocol_data(site.model_url)["arms"][:2], randomisation={"block_repeats": 1}
    )
    site.person().reach_chat().finish()
    site.person().reach_chat().finish()
    with site.database.write() as db:
        for person, minutes in zip(db.scalars(select(Participant)), (6, 9), strict=True):
            person.arrived_at = person.exited_at - 60 * minutes
        for record in db.scalars(select(EventRecord)):
            # The agent's six replies take 1, 3, 5, 7, 9 and 11 s. R: quantile(…, 0.95) is 10.5.
            record.signals = {"seconds": record.position + 1, "first_token_seconds": 0.5}
    site.move(Status.CLOSED)
    researcher = site.researcher()

    researcher.get(HERE)

    assert "Median time 7.5 min" in researcher.text
    assert researcher.table("#models table")[1] == [
        ARMS[0],
        "6",
        "0.5 s p95 0.5 s",
        "6.0 s p95 10.5 s",
        "0",
        "0",
    ]


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize(
    ("faults", "why"),
    [
        (
            [Refuse(404, message=f"The model `model-{ARMS[1]}` is gone.")],
            "HTTP 404: The model `model-barnacle` is gone.",
        ),
        ([Empty()] * 3, "the replies were empty"),
    ],
)
def test_an_arm_that_keeps_failing_pauses_new_entries_and_says_why(site, stand_in, faults, why):
    two_arms(site)
    stand_in.queue(*faults * 3, model=f"model-{ARMS[1]}")
    people = [site.person().consent() for _ in range(6)]
    for person in people:
        person.submit(partner="An AI system", pay="It does not change my pay")
        person.read_reply().read_reply().read_reply()
    researcher = site.researcher()

    researcher.get(HERE)

    assert site.status() == Status.PAUSED
    assert "failed for 3 participants in a row" in researcher.text
    researcher.get(f"{HERE}/log")
    assert not any(arm in researcher.received for arm in ARMS)
    researcher.get(HERE)
    researcher.fill("form[action$=failures]")
    assert why.lower() in researcher.text.lower()
    assert site.person().response.status_code == 503
    assert next(one for one in people if one.step == "chat").hurry().code

    researcher.get(HERE)
    researcher.fill("form[action$=open]")
    stand_in.queue(*faults)
    site.person().reach_chat().read_reply().read_reply()
    assert site.status() == Status.OPEN


def test_failures_among_successes_and_in_previews_pause_nothing(site, stand_in):
    two_arms(site)
    researcher = site.researcher()
    for _ in range(3):
        stand_in.queue(Refuse(400))
        researcher.get(f"{HERE}/protocol")
        site.person(researcher.fill("form[action$=preview]", {"arm": "0"}).url.path).read_reply()

    for fails in (True, True, False, True):
        for _ in range(2):
            stand_in.queue(*[Refuse(400)] * fails)
            person = site.person().reach_chat()
            assert (person if fails else person.hurry()).code

    assert site.status() == Status.OPEN


def test_an_owner_finds_a_person_by_their_prolific_id_and_downloads_are_logged(site):
    site.open_study()
    pid, submission = "ab" * 12, "cd" * 12
    site.person().reach_chat()
    site.person(site.link(pid, submission)).reach_chat().hurry()
    site.lock()
    researcher = site.researcher()

    researcher.get(f"{HERE}/participants")
    researcher.fill("form.search", {"search": f" {pid.upper()} "})
    [[pseudonym, status, *_]] = researcher.table("main table")[1:]
    key = researcher.get(f"{HERE}/key.csv").text
    export = zipfile.ZipFile(io.BytesIO(researcher.get(f"{HERE}/export.zip").content))

    assert status == "Stopped early"
    assert f"{pseudonym},{pid},{submission}" in key
    assert pseudonym.encode() in export.read("participants.csv")
    assert not any(pid.encode() in export.read(name) for name in export.namelist())
    assert site.log()[-2:] == [
        ("owner", "downloaded", "key.csv"),
        ("owner", "downloaded", "export.zip"),
    ]


def test_the_overview_says_when_prolific_is_out_of_step(site):
    site.open_study()
    site.person().reach_chat()
    researcher = site.researcher()
    researcher.get(HERE)
    assert not researcher.page.select("#prolific-notice")

    site.move(Status.PAUSED)
    researcher.get(f"{HERE}/live")

    assert "Prolific may still be recruiting" in researcher.text
