"""A form that is sent after its author's sign-in has ended."""

import pytest
from sqlalchemy import delete

from app.storage.account_tables import SignInToken
from tests.support.site import Visitor

PAGES = "/admin/studies/persuasion/protocol/pages"
CONSENT = '\r\nAn hour\'s work & "more".\r\n\r\n</textarea> <b>Ça va</b>'


def end_sign_ins(site):
    with site.database.write() as db:
        db.execute(delete(SignInToken))


def in_another_tab(researcher, act):
    tab = Visitor(researcher.site)
    tab.cookies = researcher.cookies
    act(tab)
    researcher.cookies = tab.cookies


def sign_in(tab):
    tab.post(tab.site.sign_in_link())


def sign_out(tab):
    tab.get("/admin")
    tab.fill("form[action$=sign-out]")


@pytest.mark.parametrize("ending", [sign_out, lambda tab: end_sign_ins(tab.site)])
def test_what_was_typed_is_kept_and_is_saved_once_they_have_signed_in_again(site, ending):
    site.draft_study()
    researcher, before = site.researcher(), site.protocol()
    researcher.get(PAGES)
    in_another_tab(researcher, ending)

    researcher.fill("#section", {"pages.consent": CONSENT})
    assert "</textarea> <b>Ça va</b>" in researcher.text
    assert researcher.fill("#unsent").status_code == 403
    assert site.protocol() == before
    in_another_tab(researcher, sign_in)
    researcher.fill("#unsent")

    assert site.protocol().pages.consent == CONSENT.replace("\r\n", "\n").strip()
    assert site.protocol().pages.debrief == before.pages.debrief


def test_a_form_from_before_a_new_sign_in_is_saved(site):
    site.draft_study()
    researcher = site.researcher()
    researcher.get(PAGES)
    in_another_tab(researcher, sign_in)

    researcher.fill("#section", {"pages.consent": "Still mine."})

    assert site.protocol().pages.consent == "Still mine."


def test_a_file_is_asked_for_again_and_a_password_is_never_sent_back(site):
    importer, changer = site.researcher(), site.researcher()
    importer.get("/admin/import")
    changer.get("/admin/account")
    end_sign_ins(site)

    importer.fill("main form", {"protocol": "# Mine"}, files={"table": ("t.csv", "arm")})
    changer.fill("main form", {"password": "a long secret phrase"})

    assert importer.boxes("#unsent")["protocol"] == "# Mine"
    assert importer.page.select_one("#unsent [type=file]")["name"] == "table"
    assert "secret phrase" not in changer.received


def test_a_form_that_this_browser_was_not_given_is_not_offered_for_sending(site):
    site.draft_study()
    researcher, other = site.researcher(), site.researcher()
    other.get(PAGES)
    end_sign_ins(site)

    answer = researcher.request("POST", PAGES, other.boxes("#section"))

    assert answer.url.path == "/admin/sign-in"


def test_a_form_from_a_neighbouring_site_is_refused_even_with_the_right_token(site):
    site.draft_study()
    researcher, before = site.researcher(), site.protocol()
    researcher.get(PAGES)
    form = researcher.boxes("#section") | {"pages.title": "Theirs"}

    answer = researcher.request("POST", PAGES, form, {"Sec-Fetch-Site": "same-site"})

    assert (answer.status_code, site.protocol()) == (403, before)
