import shutil

import pytest

from app.storage.tables import Status
from tests.support.cli import sim2human
from tests.support.site import UNDERSTOOD, wait_until

pytestmark = pytest.mark.usefixtures("each_database")

PID, SUBMISSION = "a" * 24, "b" * 24


def test_reopening_the_link_resumes_the_same_step_and_arm(site):
    site.open_study()
    first = site.person().reach_chat().chat("Hello")
    before = site.assignments()

    other_device = site.person(first.link.upper().replace("/S/PERSUASION", "/s/persuasion"))

    assert other_device.step == "chat"
    assert other_device.messages == first.messages
    assert site.assignments() == before
    assert len(before) == 1


def test_the_prolific_id_without_its_submission_opens_nothing(site):
    site.open_study()
    site.person(site.link(PID, SUBMISSION)).reach_chat().chat("My private words")

    stranger = site.person(site.link(PID, "c" * 24))
    as_preview = site.person(site.link(PID, "preview12345"))

    assert stranger.response.status_code == 403
    assert as_preview.step == "consent"
    assert "private" not in stranger.received + as_preview.received


def test_a_made_up_id_or_someone_elses_submission_enrols_nobody(site):
    site.open_study()
    looked = site.person(site.link("c" * 24))
    site.person(site.link(PID, SUBMISSION))

    links = [site.link("me0"), site.link("d" * 24, SUBMISSION), site.link("c" * 24, SUBMISSION)]

    assert [site.person(link).response.status_code for link in links] == [400, 403, 403]
    assert looked.reload().step == "consent"


def test_someone_who_only_looked_can_begin_under_a_new_submission(site):
    site.open_study()
    looked = site.person(site.link(PID, SUBMISSION))

    again = site.person(site.link(PID, "c" * 24)).reach_chat()

    assert again.step == "chat"
    assert looked.reload().response.status_code == 404


def test_people_who_only_look_or_consent_use_no_place(site):
    site.open_study(sample={"target": 2})
    for _ in range(3):
        site.person()
        site.person().consent()

    assert site.assignments() == []
    assert site.person().reach_chat().step == "chat"


def test_bad_links_get_a_page_that_says_what_is_wrong(site):
    site.open_study()
    unfilled = "PROLIFIC_PID={{%PROLIFIC_PID%}}&STUDY_ID={{%STUDY_ID%}}&SESSION_ID={{%SESSION_ID%}}"
    cases = {
        site.link(study="persuasio"): (404, "can't find this study"),
        site.link(study="%00%ff"): (404, "can't find this study"),
        "/s/persuasion": (400, "missing (PROLIFIC_PID, STUDY_ID, SESSION_ID)"),
        f"/s/persuasion?PROLIFIC_PID={PID}&STUDY_ID=1": (400, "missing (SESSION_ID)"),
        f"/s/persuasion?{unfilled}": (400, "PROLIFIC_PID is still a placeholder"),
        site.link(pid="<script>%00"): (400, "PROLIFIC_PID is not valid"),
        site.link(pid="a" * 65): (400, "PROLIFIC_PID is not valid"),
        site.link()[:-3]: (400, "has been cut off"),
        "/p/nobody%00": (404, "can't find your session"),
        "/s/": (404, "can't find that page"),
    }
    for link, (status, words) in cases.items():
        person = site.person(link)
        assert (person.response.status_code, words in person.text) == (status, True), link

    researcher = site.researcher()
    researcher.get("/admin/studies/persuasion")
    assert "0 reading" in researcher.text


def test_previews_are_labelled_and_left_out_and_get_no_code(site):
    site.open_study(sample={"target": 2})
    researcher = site.researcher()
    researcher.get("/admin/studies/persuasion")
    researcher.submit("form[action$=preview]")
    previews = [
        site.person(researcher.response.url.path),
        site.person(site.link(submission="0x1y2z3a4b5c")),
    ]

    for preview in previews:
        assert "Preview" in preview.text
        preview.reach_chat().finish()
        assert (preview.step, preview.code) == ("exit", None)
        assert "Preview" in preview.text
    real = site.person().reach_chat()

    assert real.step == "chat"
    assert [slot for slot, _, _ in site.assignments()] == [0]
    assert len(site.rows()) == 1


def test_a_pause_stops_new_entries_and_nobody_who_has_begun(site):
    site.open_study()
    begun = site.person().consent()
    site.move(Status.PAUSED)

    late = site.person()
    begun.submit(**UNDERSTOOD)

    assert late.response.status_code == 503
    assert begun.step == "chat"
    site.move(Status.OPEN)
    assert site.person(late.link).step == "consent"


def test_closing_lets_the_assigned_finish_and_pays_those_still_reading(site):
    site.open_study()
    chatting, reading = site.person().reach_chat(), site.person().consent()
    site.move(Status.CLOSED)

    reading.submit(**UNDERSTOOD)

    assert "You will still be paid" in reading.text
    assert reading.code
    assert "Thank you for taking part" in chatting.finish().text
    assert site.person().response.status_code == 410
    assert len(site.assignments()) == 1


def test_nobody_is_let_in_while_an_arm_lacks_its_key(site, monkeypatch):
    endpoint = {"url": site.model_url, "model": "m", "api_key_env": "STUDY_TEST_KEY"}
    site.open_study(arms=[{"name": name, "endpoint": endpoint} for name in ("aardvark", "other")])
    assert sim2human("keys", "bind", "STUDY_TEST_KEY", site.model_url).status == 0

    assert site.person().response.status_code == 503
    researcher = site.researcher()
    researcher.get("/admin/studies/persuasion")
    assert "STUDY_TEST_KEY is not set" in researcher.text

    monkeypatch.setenv("STUDY_TEST_KEY", "secret-key")
    assert site.person().step == "consent"


def test_nobody_is_let_in_while_the_local_model_server_cannot_start(site, monkeypatch):
    monkeypatch.setattr("app.studies.readiness.can_run_models", lambda: True)
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    site.open_study(
        arms=[{"name": "aardvark", "run": "demo/base"}, {"name": "b", "run": "demo/single"}]
    )

    wait_until(lambda: site.local.url() and site.person().response.status_code == 503)

    assert "keeps stopping" in site.researcher().get("/admin/studies/persuasion").text
