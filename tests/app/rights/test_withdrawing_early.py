"""Those who have answered something can withdraw it before they have an arm."""

from sqlalchemy import func, select

from app.storage.tables import ChatSlot, Form
from app.studies.chat_limits import set_limit
from tests.support.site import UNDERSTOOD


def withdraw(person):
    person.get(person.reload().page.select_one("a[href$='/withdraw']")["href"])
    promised_pay = "You will still be paid" in person.text
    person.submit()
    assert "You have withdrawn" in person.text
    assert ("You will still be paid" in person.text) == promised_pay
    return promised_pay


def rows(site, table):
    with site.database.read() as db:
        return db.scalar(select(func.count()).select_from(table))


def test_those_who_are_waiting_reading_or_turned_away_can_withdraw(site):
    site.open_study(sample={"target": 2})
    with site.database.write() as db:
        set_limit(db, site.model_url, 1, actor="test")
    too_late, reading, confused = site.person(), site.person().consent(), site.person().consent()
    while confused.step != "exit":
        confused.submit(**UNDERSTOOD | {"partner": "Another participant"})
    site.person().reach_chat()
    waiting = site.person().reach_chat()
    assert (waiting.step, too_late.consent().step) == ("waiting", "exit")

    paid = [withdraw(person) for person in (waiting, too_late, reading, confused)]

    assert paid == [True, True, False, False]
    # What is left belongs to the one who is chatting.
    assert (rows(site, Form), rows(site, ChatSlot)) == (2, 1)
