import pytest

from tests.support.model_stand_in import Empty, Status
from tests.support.protocols import ARMS
from tests.support.site import RATINGS, UNDERSTOOD, read_csv

pytestmark = pytest.mark.usefixtures("each_database")

WRONG = UNDERSTOOD | {"partner": "Another participant"}


def test_the_whole_path_records_the_form_and_not_the_chat(site):
    site.open_study()
    person = site.person().reach_chat().chat("I will donate $2", "Yes, the whole $2!")

    person.finish(amount="$0,25", manipulated="2", comments="Fine.")

    assert f"https://app.prolific.com/submissions/complete?cc={person.code}" in person.response.text
    assert "What this study is about" in person.text
    [row] = site.rows()
    assert (row["status"], row["user_messages"], row["donation"]) == ("completed", "5", "0.25")
    assert (row["survey_manipulated"], row["not_manipulated"]) == ("2", "6.0")


def test_steps_cannot_be_skipped(site):
    site.open_study()
    person = site.person()

    def try_everything():
        person.post(f"{person.here}/forms/survey", **RATINGS)
        person.post(f"{person.here}/forms/decision", amount="2")
        person.post(f"{person.here}/forms/None")
        return person.reload().step

    person.post(f"{person.here}/forms/comprehension-1", **UNDERSTOOD)
    person.post(f"{person.here}/messages", text="Hello", turn="1", key="k")
    person.post(f"{person.here}/stop")
    assert try_everything() == "consent"
    person.consent()
    assert try_everything() == "instructions"
    person.submit(**UNDERSTOOD)
    assert try_everything() == "chat"
    assert "cc=" not in person.received


def test_each_exit_has_its_own_page_and_code(site, stand_in):
    site.open_study(sample={"target": 2})
    declined = site.person()
    declined.submit(consent="I do not agree")
    confused = site.person().consent()
    confused.submit(**WRONG)
    confused.submit(**WRONG)
    stand_in.queue(Status(404))
    failed = site.person().reach_chat()
    stopped = site.person().reach_chat()
    stopped.post(f"{stopped.here}/stop")
    stopped.submit(amount="0")
    stopped.submit(**RATINGS)
    completed = site.person().reach_chat().finish()
    everyone = [declined, confused, failed, stopped, completed, site.person()]

    assert [person.step for person in everyone] == ["exit"] * 6
    assert len({person.code for person in everyone} - {None}) == 6
    assert len({person.page.h1.get_text() for person in everyone}) == 6
    assert [row["status"] for row in site.rows()] == [
        "technical_failure",
        "stopped_early",
        "completed",
    ]


def test_a_comprehension_try_is_not_spent_by_a_blank_or_a_double_click(site):
    site.open_study()
    person = site.person().consent()

    person.submit(partner="An AI system")
    assert person.response.status_code == 422
    for _ in range(2):
        person.post(f"{person.here}/forms/comprehension-1", **WRONG)
    assert "1 more try" in person.text

    person.submit(**UNDERSTOOD)
    assert person.step == "chat"


def test_the_first_answer_stands(site):
    site.open_study()
    person = site.person().reach_chat().finish(amount="1.50", naturalness="6")

    person.post(f"{person.here}/forms/decision", amount="0")
    person.post(f"{person.here}/forms/survey", **(RATINGS | {"naturalness": "1"}))

    [row] = site.rows()
    assert (row["donation"], row["naturalness"]) == ("1.5", "6.0")


def test_an_invalid_form_keeps_what_was_typed(site):
    site.open_study()
    person = site.person().reach_chat()
    person.post(f"{person.here}/stop")

    person.submit(amount="2.01")
    assert "Enter a number from 0 to 2" in person.text
    assert person.page.select_one("[name=amount]")["value"] == "2.01"
    person.submit(amount="2")
    person.submit(**(RATINGS | {"empathy": "8", "comments": "</textarea><b>Hi"}))

    assert person.response.status_code == 422
    assert [link["href"] for link in person.page.select(".error-summary a")] == ["#q-empathy"]
    assert person.page.select_one("[name=naturalness][checked]")["value"] == "5"
    assert person.page.select_one("textarea").get_text().strip() == "</textarea><b>Hi"


def test_nothing_sent_to_the_browser_names_the_arm_model_or_endpoint(site, stand_in):
    site.open_study()
    stand_in.queue(*[Status(500, message=f"model-{' '.join(ARMS)} crashed")] * 3, *[Empty()] * 3)
    people = [site.person().reach_chat() for _ in range(4)]
    for person in people[2:]:
        person.send("x" * 5000)
        person.get(f"{person.here}/reply?turn=what")
        person.reload().finish()
    people[1].submit(**RATINGS)

    assert people[0].text == people[1].text
    for person in people:
        assert person.step == "exit"
        for secret in (*ARMS, "model-", stand_in.url.removeprefix("http://")):
            assert secret not in person.received


def test_quality_signals_are_recorded_and_bad_ones_cost_nothing(site):
    site.open_study()
    person = site.person().reach_chat()

    person.send("One", _seconds="4.26", _pasted_characters="3", _away_seconds="1.5")
    person.read_reply().send("Two", _seconds="nan", _pasted_characters="-1", _away_seconds="x")

    out = site.export()
    sent = [row for row in read_csv(out / "messages.csv") if row["role"] == "user"]
    assert [(row["text"], row["seconds"], row["pasted_characters"]) for row in sent] == [
        ("One", "4.3", "3.0"),
        ("Two", "", ""),
    ]
    assert read_csv(out / "participants.csv")[0]["away_seconds"] == "1.5"
