import pytest

from app.recruiting.prolific import publishing
from app.recruiting.prolific.study_links import is_public
from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.records.statuses import Exit
from tests.support.prolific_lab import Lab
from tests.support.prolific_stand_in import TOKEN, Fail, LostReply, throttle
from tests.support.site import wait_until

TRANSITION, CHANGE = "POST studies/{id}/transition/", "PATCH studies/{id}/"


def make_pilot(site, name):
    with site.database.write() as db:
        lifecycle.find(db, name).pilot_of = lifecycle.find(db, "persuasion")


def test_a_draft_has_the_protocols_terms_and_an_invalid_form_keeps_what_was_typed(lab, prolific):
    assert "not a public https address" in lab.open("recruit").text
    typed = {"description": "Chat <b>now</b>", "fluent-languages": ["19", "24"], "signed": "on"}
    page = lab.create(**typed, at_once="lots", project="mine", approval_rate="101").page

    assert len(page.select(".error-summary li")) == 3
    assert page.select_one("#f-description").get_text().strip() == "Chat <b>now</b>"
    assert page.select_one("#f-at_once")["value"] == "lots"
    assert [one["value"] for one in page.select("[checked]")] == ["on", "19", "24"]
    assert prolific.studies == {}

    lab.create(**typed, at_once="5", project="b" * 24, approval_rate="95")

    draft = prolific.study
    assert (draft["status"], draft["name"]) == ("UNPUBLISHED", "A conversation about charity")
    assert (draft["reward"], draft["total_available_places"]) == (200, 8)
    assert draft["external_study_url"] == lab.site.url + (
        "/s/persuasion?PROLIFIC_PID={{%PROLIFIC_PID%}}&STUDY_ID={{%STUDY_ID%}}"
        "&SESSION_ID={{%SESSION_ID%}}"
    )
    assert draft["submissions_config"] == {"max_concurrent_submissions": 5}
    assert (draft["project"], draft["is_external_study_url_secure"]) == ("b" * 24, True)
    assert draft["filters"] == [
        {"filter_id": "fluent-languages", "selected_values": ["19", "24"]},
        {"filter_id": "approval_rate", "selected_range": {"lower": 95, "upper": 100}},
    ]
    actions = [code["actions"][0]["action"] for code in draft["completion_codes"]]
    assert actions == ["MANUALLY_REVIEW"] * 5 + ["REQUEST_RETURN"] * 2
    stored = b"".join(path.read_bytes() for path in lab.site.settings.home.glob("sim2human.db*"))
    assert draft["id"].encode() in stored
    assert TOKEN.encode() not in stored + lab.owner.received.encode()


def test_a_lost_reply_never_makes_a_second_draft(lab, prolific):
    prolific.queue("POST studies/", LostReply())
    prolific.queue("GET studies/", *[Fail(503)] * 3)
    assert "broke before it answered" in lab.create(description="First words.").text
    assert "First words." in lab.owner.text

    lab.create(description="Second words.")
    lab.create()

    assert [one["description"] for one in prolific.studies.values()] == ["Second words."]
    del prolific.studies[prolific.study["id"]]
    lab.post("recruit/discard")
    prolific.queue("POST studies/", throttle(), LostReply())
    assert "The draft is on Prolific" in lab.create().text
    assert len(prolific.studies) == 1


def test_publishing_needs_an_open_study_a_current_draft_and_the_total_shown(lab, prolific):
    lab.create()
    assert "Publish for $21.33" in lab.open("recruit/publish").text
    old_page = lab.second_tab()
    lab.site.move(Status.PAUSED)
    assert "paused, not open" in lab.owner.submit().text
    lab.site.move(Status.OPEN)
    lab.amend(sample={"recruitment": "links"})
    assert "only by one-use links" in lab.post("recruit/publish", total="2133").text
    lab.amend(sample={"recruitment": "prolific"})
    prolific.currency = "GBP"
    assert "workspace pays in GBP" in lab.open("recruit/publish").text
    prolific.currency = "USD"

    lab.amend(payment={"reward": 3.0}, sample={"target": 12})
    prolific.study["filters"] = added = [
        {"filter_id": "fluent-languages", "selected_values": ["19"]}
    ]
    prolific.study["completion_codes"][0]["actions"] = None
    assert "nothing was spent" in lab.post("recruit/publish", total="2133").text
    assert "in its reward, number of places, completion codes." in lab.open("recruit/publish").text
    lab.owner.submit()
    assert "Publish for $48.00" in lab.owner.text
    assert "nothing was spent" in old_page.submit().text
    assert prolific.sent(TRANSITION) == []

    prolific.queue(TRANSITION, LostReply())
    second_click = lab.second_tab()
    assert "is published on Prolific" in lab.owner.submit().text
    assert "is published on Prolific" in second_click.submit().text
    assert prolific.sent(TRANSITION) == [{"action": "PUBLISH"}]
    assert (prolific.study["reward"], prolific.study["filters"]) == (300, added)
    assert "owner asked Prolific to publish 12 for $48.00" in lab.log()
    assert "can't be discarded" in lab.post("recruit/discard").text


def test_the_totals_are_at_the_workspaces_rates(site, prolific):
    prolific.vat_percent = 20
    lab = Lab(site, prolific, target=6, reward=3.0)
    lab.create()

    # $18 in rewards, $6 in fees, and VAT on those.
    assert "Publish for $25.20" in lab.open("recruit/publish").text
    lab.owner.submit()
    lab.take_part(Exit.TECHNICAL_FAILURE)
    assert "Add places for $4.20" in lab.open("recruit/refill").text


def test_the_overview_says_when_prolific_is_out_of_step_with_the_study(lab, site, prolific):
    def notice():
        lab.owner.get(lab.here)
        shown = lab.owner.page.select_one("#prolific-notice")
        return shown and shown.text

    lab.create()
    assert "still a draft" in notice()
    lab.open("recruit/publish").submit()
    assert notice() is None
    lab.post("recruit/pause")
    assert "still paused" in notice()
    lab.post("recruit/resume")
    with lab.without_token():
        site.move(Status.CLOSED)
        assert "still recruiting" in notice()
    lab.post("recruit/check")
    assert notice() is None

    lab = Lab(site, prolific, name="by-hand", target=2)
    lab.leave(site.person(site.link(study=lab.name)))
    assert notice() is None
    site.move(Status.PAUSED, lab.name)
    assert "may still be recruiting" in notice()


def test_a_publish_is_logged_even_if_the_study_cannot_be_read_afterwards(
    lab, prolific, monkeypatch
):
    lab.create()
    transition = prolific._transition

    def and_then_fail(body, id):
        prolific.outage = Fail(503)
        return transition(body, id)

    monkeypatch.setattr(prolific, "_transition", and_then_fail)

    assert "Prolific has done that" in lab.open("recruit/publish").submit().text
    assert prolific.study["status"] == "ACTIVE"
    assert "owner asked Prolific to publish 8 for $21.33" in lab.log()


def test_a_study_that_was_begun_by_hand_gets_no_draft(lab, site, prolific):
    site.person(site.link(submission="k3x9w0q1z7ab"))
    assert lab.open("recruit").page.select("#draft")
    lab.leave(site.person(site.link("a" * 24)))

    assert "set up by hand" in lab.create().text
    assert [one["id"] for one in lab.owner.page.select("#draft, #by-hand")] == ["by-hand"]
    assert (prolific.studies, lab.owed("approvals")) == ({}, "$2.00 to 1 person")


def test_nobody_is_recruited_while_the_arms_cannot_be_served(lab, prolific, monkeypatch):
    faults = ["SECRET_ARM_KEY is not set."]
    monkeypatch.setattr(publishing, "why_unservable", lambda *_: "".join(faults))
    lab.create()
    assert "can't run the study" in lab.post("recruit/publish", total="2133").text
    fault = faults.pop()
    lab.open("recruit/publish").submit()

    faults.append(fault)
    lab.post("recruit/check")

    assert "can't run the study" in lab.post("recruit/resume").text
    assert prolific.study["status"] == "PAUSED"
    assert "SECRET_ARM_KEY" not in f"{lab.owner.received} {lab.log()}"


def test_a_stopped_study_reopens_at_the_price_of_every_place_that_opens(lab, prolific):
    lab.publish()
    lab.take_part()
    assert "is stopped on Prolific" in lab.open("recruit/stop").submit().text
    assert (prolific.study["status"], lab.log()[-1]) == (
        "COMPLETED",
        "owner asked Prolific to stop",
    )
    assert "Review the refill" in lab.owner.text

    # Seven unused places and a new one, at $2 and a third in fees.
    assert "Add places for $21.33" in lab.open("recruit/refill").text
    assert "Places that reopen 7" in lab.owner.text
    second_click = lab.second_tab()
    lab.owner.submit()
    second_click.submit()

    assert (prolific.study["status"], prolific.study["total_available_places"]) == ("ACTIVE", 9)


def test_prolific_follows_our_pause_and_close_but_never_resumes_by_itself(lab, prolific):
    lab.publish()
    lab.site.move(Status.PAUSED)
    wait_until(lambda: "So Prolific stays paused" in lab.open("recruit").text)
    assert "sim2human asked Prolific to pause This study is paused, not open." in lab.log()
    assert "would be turned away" in lab.post("recruit/resume").text

    lab.site.move(Status.OPEN)
    assert "open, but it is paused on Prolific" in lab.post("recruit/check").text
    lab.owner.submit("[action$=resume]")
    assert prolific.study["status"] == "ACTIVE"

    lab.site.move(Status.CLOSED)
    wait_until(lambda: prolific.study["status"] == "COMPLETED")
    actions = [sent["action"] for sent in prolific.sent(TRANSITION)]
    assert actions == ["PUBLISH", "PAUSE", "START", "STOP"]


def test_paid_exits_that_fill_no_place_are_refilled_once(site, prolific):
    lab = Lab(site, prolific, target=4).publish()
    lab.take_part(Exit.COMPLETED)
    lab.take_part(Exit.POLICY_FAILURE)
    declined = lab.take_part(Exit.NO_CONSENT)
    assert "1 place is held on Prolific" in lab.post("recruit/check").text
    declined.status = "RETURNED"
    lab.take_part(Exit.TECHNICAL_FAILURE)
    lab.take_part(Exit.TECHNICAL_FAILURE)
    assert "needs 2 more places" in lab.post("recruit/check").text
    assert "Add places for $5.33" in lab.open("recruit/refill").text
    assert "nothing was spent" in lab.second_tab().submit(places="7").text

    prolific.queue(CHANGE, LostReply())
    lab.second_tab().submit()
    lab.owner.submit()

    assert prolific.sent(CHANGE) == [{"total_available_places": 6}] * 2
    assert prolific.study["status"] == "ACTIVE"
    lab.amend(sample={"target": 8})
    assert "needs 4 more places" in lab.open("recruit").text
    lab.amend(sample={"target": 2})
    lab.post("recruit/check")
    assert prolific.study["status"] == "PAUSED"
    assert "more place" not in lab.owner.text


def test_earlier_participants_are_blocked_there_and_refused_here(lab, site, prolific):
    Lab(site, prolific, name="by-hand")
    by_hand = lab.leave(site.person(site.link("a" * 24, study="by-hand")))
    pilot = Lab(site, prolific, name="pilot").publish()
    piloted, declined = pilot.take_part(), pilot.take_part(Exit.NO_CONSENT)
    make_pilot(site, "pilot")
    ticked = lab.open("recruit").page.select("[name=excluded][checked]")
    assert [one["value"] for one in ticked] == ["pilot"]
    assert pilot.open("recruit").page.select_one("main [href$='/pilot/links']")

    lab.publish(offered=["by-hand"], excluded=["by-hand"])

    assert prolific.study["filters"] == [
        {"filter_id": "previous_studies_blocklist", "selected_values": [piloted.study]},
        {"filter_id": "custom_blocklist", "selected_values": ["a" * 24]},
    ]
    for pid in (piloted.participant, "a" * 24):
        assert "related study" in site.person(prolific.start(participant=pid).link).text
    assert site.person(prolific.start(participant=declined.participant).link).step == "consent"
    assert site.person(by_hand.link).step == "exit"


def test_unticking_a_study_takes_only_its_own_off_the_drafts_blocklist(lab, site, prolific):
    Lab(site, prolific, name="by-hand")
    lab.leave(site.person(site.link("a" * 24, study="by-hand")))
    Lab(site, prolific, name="other").publish()
    lab.create(offered=["by-hand", "other"], excluded=["by-hand", "other"])
    prolific.study["filters"][1]["selected_values"].append("b" * 24)

    lab.post("recruit/exclusions", offered=["by-hand", "other"])
    assert "in its excluded participants" in lab.open("recruit/publish").text

    assert "Publish for" in lab.owner.submit().text
    assert prolific.study["filters"] == [
        {"filter_id": "custom_blocklist", "selected_values": ["b" * 24]}
    ]


@pytest.mark.parametrize(
    ("link", "public"),
    [
        ("https://study.example.org/s/x", True),
        ("http://study.example.org/s/x", False),
        ("https://localhost:8000/s/x", False),
        ("https://192.168.1.4/s/x", False),
        ("https://laptop.local/s/x", False),
    ],
)
def test_only_a_public_https_link_passes(link, public):
    assert is_public(link) == public
