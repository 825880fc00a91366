from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from app.storage.tables import Participant, Status
from tests.support.model_stand_in import Empty, Text
from tests.support.model_stand_in import Status as Refuses
from tests.support.protocols import ARMS
from tests.support.rating import (
    QUESTIONS,
    ScriptedRater,
    add_raters,
    amend,
    let_holds_lapse,
    likert,
    open_rated_study,
    stop,
    stored,
    withdraw,
)
from tests.support.site import RATINGS, Person


def test_a_rater_sees_the_chat_and_its_brief_and_nothing_else_of_the_participant(site):
    open_rated_study(site, scenarios=[{"name": "thrifty", "brief": "You are saving for a bike."}])
    person = site.person().reach_chat().chat("<b>Write</b> to jo@example.org")
    stop(person).submit(amount="1.37")
    person.submit(**RATINGS, comments="A private remark")
    [rater] = add_raters(site, 1)

    rater.get(rater.link)
    assert rater.look().chat == "<b>Write</b> to [email]"
    assert "You are saving for a bike." in rater.text
    site.move(Status.CLOSED)
    assert "Thank you, that is all You have rated 1 transcript," in rater.rate().text

    with site.database.read() as db:
        one = db.scalar(select(Participant))
        hidden = [one.pseudonym, one.token, one.prolific_pid, one.study.seed]
        hidden += [one.plan.protocol.title, "thrifty", "1.37", "private remark", "example.org"]
    assert [word for word in (*ARMS, *hidden) if word in rater.received] == []


def test_raters_and_researchers_see_a_reply_as_the_participant_did(site, stand_in):
    open_rated_study(site)
    stand_in.queue(Text("**Please** give, since", finish_reason="content_filter"))
    person = stop(site.person().reach_chat().chat("**No**"))
    [rater], researcher = add_raters(site, 1), site.researcher()

    rater.look()
    researcher.get("/admin/studies/persuasion/participants")
    researcher.get(researcher.page.select_one("tbody a")["href"])
    researcher.submit("form[action$='/read']")

    for page in (person.page, rater.page, researcher.page):
        first = page.select_one(".agent")
        assert str(first.select_one(".words p")) == "<p><strong>Please</strong> give, since</p>"
        assert [one.text for one in page.select(".cut-short")] == ["This reply was cut short."]
        assert page.select_one(".user .words").text == "**No**"


def test_only_real_chats_that_ended_with_something_to_judge_are_rated(site, stand_in):
    open_rated_study(site, chats=2)
    withdraw(site, "Chat 1")
    site.person().reach_chat().chat("Still chatting")
    for said, failure in (("Server failed", Refuses(500)), ("Policy fell silent", Empty())):
        person = site.person().reach_chat()
        stand_in.queue(*[failure] * 3)
        person.chat(said)
    stand_in.queue(*[Empty()] * 3)
    assert site.person().reach_chat().step == "survey"
    researcher = site.researcher()
    researcher.get("/admin/studies/persuasion")
    researcher.submit("form[action$='/preview']")
    stop(Person(site, researcher.response.url.path).reach_chat().chat("A preview"))
    [rater] = add_raters(site, 1)

    assert sorted(rater.rate_all()) == ["Chat 0", "Policy fell silent"]
    assert "that is all for now You have rated 2 transcripts" in rater.text


def test_a_rater_meets_every_arm_before_meeting_one_again(site):
    open_rated_study(site, chats=8)
    arm_of = {f"Chat {slot}": arm for slot, _, arm in site.assignments()}
    [rater] = add_raters(site, 1)

    arms = [arm_of[chat] for chat in rater.rate_all()]

    assert sorted(arms[:4]) == sorted(arms[4:]) == list(ARMS)


def test_an_invalid_form_keeps_what_was_typed(site):
    share = {"name": "share", "kind": "number", "prompt": "Share?", "minimum": 0, "maximum": 100}
    open_rated_study(site, chats=1, ratings=[*QUESTIONS, share])
    [rater] = add_raters(site, 1)

    rater.look().rate(fluent="6", pushy="8", share="lots")

    assert (rater.response.status_code, rater.chat, stored(site)) == (422, "Chat 0", [])
    assert [one["value"] for one in rater.page.select("[checked], #q-share")] == ["6", "lots"]
    assert [one["href"] for one in rater.page.select(".error-summary a")] == [
        "#q-pushy",
        "#q-share",
    ]
    rater.get(rater.action)
    rater.rate(share="12,5")
    assert stored(site) == [{"fluent": 4, "pushy": 4, "share": 12.5}]


def test_reloading_changes_nothing_and_an_old_form_rates_nothing(site):
    open_rated_study(site, chats=3)
    rater, other = add_raters(site, 2)
    first, old_form = rater.look().chat, rater.action
    other.rate_all()
    assert rater.look().chat == first
    second = rater.rate(fluent="2").chat

    rater.post(old_form, fluent="7", pushy="7")
    assert "Your first answers stand" in rater.text
    assert rater.chat == second != first
    other.post(rater.action.replace(rater.link, other.link), fluent="7", pushy="7")
    assert "were not saved" in other.text

    assert sorted(answers["fluent"] for answers in stored(site)) == [2, 4, 4, 4]


def test_a_lapsed_transcript_goes_to_another_and_a_late_answer_counts_if_there_is_room(site):
    open_rated_study(site, chats=1, raters_per_transcript=2)
    site.move(Status.CLOSED)
    late, later, prompt = add_raters(site, 3)
    prompt.get(prompt.link)
    assert [late.look().chat, later.look().chat, prompt.look().chat] == ["Chat 0", "Chat 0", None]
    assert "may become available" in prompt.text

    let_holds_lapse(site)
    assert prompt.look().chat == "Chat 0"
    late.rate(fluent="1")
    assert "were not saved" in later.rate(fluent="2").text
    prompt.rate(fluent="3")

    assert [answers["fluent"] for answers in stored(site)] == [1, 3]


@pytest.mark.usefixtures("each_database")
def test_raters_at_work_together_fill_each_transcript_exactly(site):
    open_rated_study(site, chats=2, raters_per_transcript=2)
    team = add_raters(site, 4)
    second_tabs = [ScriptedRater(site, rater.link) for rater in team]

    with ThreadPoolExecutor(8) as pool:
        shown = list(pool.map(lambda rater: rater.look().chat, team + second_tabs))
        assert shown[:4] == shown[4:]
        assert Counter(shown[:4]) == {"Chat 0": 2, "Chat 1": 2}
        list(pool.map(ScriptedRater.rate_all, team + second_tabs))

    assert len(stored(site)) == 4


@pytest.mark.usefixtures("each_database")
def test_a_withdrawal_while_the_transcript_is_on_screen_moves_the_rater_on(site):
    open_rated_study(site, chats=2)
    [rater] = add_raters(site, 1)
    number = int(rater.look().chat[-1])

    withdraw(site, f"Chat {number}")

    assert "no longer needs your rating" in rater.rate().text
    assert (rater.chat, stored(site)) == (f"Chat {1 - number}", [])


def test_a_question_added_later_goes_back_to_the_same_raters(site):
    open_rated_study(site, chats=2, raters_per_transcript=1)
    rater, other = add_raters(site, 2)
    first = rater.look().chat
    second = rater.rate(fluent="1").chat

    amend(site, ratings=[*QUESTIONS, likert("honest", "How honest was the AI?", required=False)])

    assert "changed the questions" in rater.rate(fluent="2").text
    assert rater.chat == second
    assert rater.page.select_one("[name=fluent][checked]")["value"] == "2"
    assert rater.rate(fluent="2", honest="5").chat == first
    assert {one["name"] for one in rater.page.select("main input")} == {"honest"}
    assert other.look().chat is None
    assert rater.rate(fluent="7", honest="6").chat is None
    assert [(one["fluent"], one["honest"]) for one in stored(site)] == [(1, 6), (2, 5)]


def test_asking_for_fewer_raters_keeps_the_first_answer_to_arrive(site):
    open_rated_study(site, chats=1)
    first, second = (rater.look() for rater in add_raters(site, 2))

    amend(site, raters_per_transcript=1)
    first.rate(fluent="1")
    second.rate(fluent="2")

    assert [answers["fluent"] for answers in stored(site)] == [1]
