import csv
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest
from sqlalchemy import select

from app.recruiting.recruiters import RECRUITERS
from app.storage.tables import Participant, Status
from app.studies import lifecycle
from study.protocol.recruitment import RECRUITMENTS, RecruitmentName
from tests.support.protocols import protocol_data

LINKS = "/admin/studies/persuasion/links"


def lab_study(site, number, **changes):
    pages = dict.fromkeys(("title", "consent", "instructions", "debrief"), "Some words.")
    site.open_study(sample={"target": 4, "recruitment": "links"}, pages=pages, **changes)
    researcher = site.researcher("editor")
    researcher.get(LINKS)
    researcher.fill("main form", {"number": number})
    return researcher, [one.text for one in researcher.page.select("td code")]


def test_each_recruiter_that_a_protocol_can_name_has_its_code():
    assert list(RECRUITERS) == list(RECRUITMENTS) == list(get_args(RecruitmentName))


def test_a_volunteer_takes_part_without_a_word_of_prolific_or_pay(site):
    _, links = lab_study(site, "2", payment=protocol_data()["payment"] | {"reward": 0})

    person = site.person(links[0]).reach_chat()
    for page in ("stop", "problem", "withdraw"):
        person.get(f"{person.here}/{page}")
    person.hurry()

    assert "You can close this page" in person.text
    assert "Prolific" not in person.received
    assert "be paid" not in person.received
    assert [row["status"] for row in site.rows()] == ["stopped_early"]
    with site.database.read() as db:
        stored = db.scalars(select(Participant)).one()
        ids = (stored.prolific_pid, stored.prolific_study, stored.prolific_submission)
    assert (stored.recruiter, ids) == ("links", (None, None, None))


@pytest.mark.usefixtures("each_database")
def test_a_link_admits_one_person_however_often_it_is_opened(site):
    _, links = lab_study(site, "2")

    with ThreadPoolExecutor(6) as pool:
        people = list(pool.map(site.person, [links[0]] * 6))
    people[0].reach_chat().hurry()

    assert len({person.here for person in people}) == 1
    assert site.person(links[0]).step == "exit"
    assert site.person(links[1]).step == "consent"


def test_nobody_enters_by_made_up_ids_a_cancelled_link_or_a_closed_door(site):
    researcher, links = lab_study(site, "3")
    site.person(links[0])

    site.move(Status.PAUSED)
    assert site.person(links[1]).response.status_code == 503
    site.move(Status.OPEN)
    researcher.fill("form[action$=cancel]")

    attempts = (links[0], links[1], links[0][:-1], "/i/%00", site.link())
    assert [site.person(link).response.status_code for link in attempts] == [
        200,
        404,
        404,
        404,
        403,
    ]


def test_the_download_says_what_each_link_is_owed_and_is_for_editors(site, monkeypatch):
    researcher, links = lab_study(
        site, "2", payment=protocol_data()["payment"] | {"decision": "bonus"}
    )
    site.person(links[0]).reach_chat().hurry(amount="0.35")
    # The researcher has every link, and so can open its last page.
    assert "1.65" not in researcher.get(f"{LINKS}.csv").text + researcher.get(links[0]).text
    with site.database.write() as db:
        lifecycle.unblind(db, lifecycle.find(db, "persuasion"), actor="owner", reason="To pay.")
    monkeypatch.setenv("SIM2HUMAN_PUBLIC_URL", "https://lab.example.org/")

    rows = list(csv.reader(researcher.get(f"{LINKS}.csv").text.splitlines()))

    public = [link.replace(site.url, "https://lab.example.org") for link in links]
    public[0] = f"{public[0][:-14]}…"
    assert rows[1:] == [
        [public[0], "stopped_early", "true", "1.65"],
        [public[1], "unused", "false", "0.0"],
    ]
    reader = site.researcher("read-only")
    assert "/i/" not in reader.get(LINKS).text
    assert reader.get(f"{LINKS}.csv").status_code == 403


@pytest.mark.parametrize("typed", ["0", "1001", "ten", "²"])
def test_a_bad_number_is_kept_and_makes_no_links(site, typed):
    researcher, links = lab_study(site, typed)

    assert (links, researcher.boxes("main form")["number"]) == ([], typed)
    assert "from 1 to 1,000" in researcher.errors["number"]
