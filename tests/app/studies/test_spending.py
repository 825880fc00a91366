import re
import threading

import pytest
from sqlalchemy import select

from app.storage.panel_tables import UsageRecord
from app.storage.tables import EventRecord, Status
from app.studies import lifecycle, spending
from app.studies.amendments import amendments
from tests.support.cli import sim2human
from tests.support.model_stand_in import Status as Refused
from tests.support.model_stand_in import Text
from tests.support.panel import amend, create, two_arms
from tests.support.rate_limit import NO_CREDIT, bill, priced
from tests.support.site import wait_until

HERE = "/admin/studies/persuasion"


def used(site, purpose="chats"):
    with site.database.read() as db:
        return db.scalars(select(UsageRecord).filter_by(purpose=purpose)).all()


@pytest.mark.usefixtures("each_database")
def test_a_spent_budget_pauses_entry_and_lets_those_under_way_finish(site, stand_in):
    create(site, priced(two_arms(stand_in.url), 1000, 5000), opened=True)
    words, researcher = bill(stand_in), site.researcher("editor")
    researcher.get(f"{HERE}/planning")
    researcher.fill("#model-cost form", {"budget": "0.01"})

    person = site.person().reach_chat()
    wait_until(lambda: site.status() == Status.PAUSED)

    assert site.person().response.status_code == 503
    assert person.finish().code
    researcher.get(HERE)
    assert "The study paused itself. The models' budget of $0.01 is spent." in researcher.text
    assert "is spent" in sim2human("study", "open", "persuasion").stderr
    [(prompt, reply)] = words.values()
    wait_until(lambda: sum(one.prompt_tokens for one in used(site)) == prompt)
    assert sum(one.dollars for one in used(site)) == pytest.approx(prompt / 1000 + reply / 200)
    with site.database.read() as db:
        signals = db.scalars(select(EventRecord.signals)).all()
    assert sum(one.get("reply_tokens", 0) for one in signals) == reply

    raised = sim2human("study", "cost", "persuasion", "--budget", "500")
    assert "The models' budget is $500.00." in raised.stdout
    assert sim2human("study", "open", "persuasion").status == 0
    assert ("editor", "set the models' budget", "$0.01") in site.log()
    assert sum(one.requests for one in used(site, "preflights")) > 0


def test_masked_figures_name_no_arm_and_move_only_for_several_people(site, stand_in, monkeypatch):
    monkeypatch.setattr(spending, "PEOPLE_A_STEP", 2)
    create(site, priced(two_arms(stand_in.url), 1, 5), opened=True)
    researcher, seen = site.researcher(), []

    for number in range(1, 4):
        site.person().reach_chat()
        wait_until(lambda: sum(one.requests for one in used(site)) == number)  # noqa: B023
        researcher.get(f"{HERE}/live")
        seen.append([row[:2] for row in researcher.table("#usage")[1:]])

    assert seen == [[], [], [["Chats, all arms", "2"]]]
    assert "arm " not in sim2human("study", "cost", "persuasion").stdout.partition("Chats")[2]
    site.lock()
    researcher.get(f"{HERE}/live")
    *arms, total = researcher.table("#usage")[1:]
    assert [row[0].startswith("Chats, arm ") for row in arms] == [True, True]
    assert total[:2] == ["In all", "3"]


def test_a_reply_waits_out_a_rate_limit_and_no_credit_pauses_the_study_at_once(site, stand_in):
    create(site, two_arms(stand_in.url), opened=True)
    lifted, take, researcher = threading.Event(), stand_in.take, site.researcher()
    stand_in.take = lambda request: take(request) if lifted.is_set() else Refused(429)
    person = site.person().consent().understand()

    wait_until(lambda: "1 reply is waiting for" in researcher.get(f"{HERE}/live").text)
    # Far more refusals than the site's three attempts.
    refusals = iter([Refused(429)] * 6)
    stand_in.take = lambda request: next(refusals, Text("At last."))
    assert person.read_reply().messages[-1].strip() == "At last."

    stand_in.take = lambda request: NO_CREDIT
    assert person.chat("Hello?").code
    assert site.log()[-1][1:] == ("paused", "A model's provider takes no more requests.")
    researcher.post(f"{HERE}/failures", csrf=csrf(researcher))
    assert "You exceeded your current quota" in researcher.text


def csrf(researcher):
    researcher.get(HERE)
    return researcher.page.select_one("[name=csrf]")["value"]


def test_a_budget_needs_prices_and_caps_and_prices_change_no_analysis(site, stand_in):
    create(site, data := two_arms(stand_in.url), opened=True)
    site.lock()

    def budget(typed):
        return sim2human("study", "cost", "persuasion", "--budget", typed)

    assert re.search("Give input_price and output_price for .*'sim'", budget("5").stderr)
    assert all("such as 50" in budget(one).stderr for one in ("0", "-1", "nan", "1,5", "1e9"))
    changed = priced(data, 1, 5, requests_per_minute=10_000)
    assert amend(site, changed).status == 0
    assert budget("5").status == 0
    assert "A budget needs the prices" in amend(site, data).stderr
    with site.database.read() as db:
        changes = amendments(lifecycle.find(db, "persuasion"))[0].changes
    # The test's registration skipped the preflight, which this amendment ran.
    assert {one.path[-1] for one in changes if one.affects_analysis} == {"reported_model"}
    assert "no budget" in budget("none").stdout
