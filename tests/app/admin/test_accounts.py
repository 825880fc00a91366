import re

import pytest
from sqlalchemy import update

from app.admin import account_routes, study_routes
from app.storage.tables import Pass, Researcher
from tests.app.site import Visitor

pytestmark = pytest.mark.usefixtures("each_database")

PASSWORD = "correct horse battery"
GUARDED = [
    (method, re.sub(r"{\w+}", "persuasion", route.path))
    for route in (*account_routes.router.routes, *study_routes.router.routes)
    for method in route.methods
    if "/sign-in" not in route.path
]


def is_in(visitor):
    return visitor.get("/admin").url.path == "/admin"


def with_password(site, password):
    visitor = Visitor(site)
    visitor.post("/admin/sign-in", password=password)
    return visitor


def set_password(researcher, password=PASSWORD):
    researcher.get("/admin/account")
    return researcher.submit(password=password)


def test_no_console_route_answers_without_a_sign_in_or_changes_without_its_form(site):
    site.open_study()
    stranger, researcher = Visitor(site), site.researcher()

    assert len(GUARDED) >= 10
    for method, path in GUARDED:
        assert stranger.request(method, path).url.path == "/admin/sign-in", path
        if method == "POST":
            assert researcher.post(path, csrf="é", reason="x", password=PASSWORD).status_code == 403


def test_there_is_no_default_password(site):
    assert not any(is_in(with_password(site, guess)) for guess in ("", "admin", "owner", "None"))


def test_a_link_works_once_and_is_not_spent_by_looking(site):
    link, first, second = site.sign_in_link(), Visitor(site), Visitor(site)
    second.get(link)

    first.post(link)
    second.post(link)

    assert (is_in(first), is_in(second)) == (True, False)


def test_a_link_is_not_a_session_and_both_expire(site):
    researcher, link = site.researcher(), site.sign_in_link()
    cookie = {"Cookie": f"sim2human_session={link.rpartition('/')[2]}"}
    assert Visitor(site).request("GET", "/admin", headers=cookie).url.path == "/admin/sign-in"

    with site.database.write() as db:
        db.execute(update(Pass).values(expires_at=0))

    assert not is_in(researcher)
    assert Visitor(site).post(link).status_code == 403


def test_setting_a_password_ends_other_sessions_and_lets_one_back_in(site):
    other, researcher = site.researcher(), site.researcher()

    assert set_password(researcher, "too short").status_code == 422
    set_password(researcher)

    assert (is_in(researcher), is_in(other)) == (True, False)
    assert is_in(with_password(site, PASSWORD))
    researcher.submit("form[action$=sign-out]")
    assert not is_in(researcher)


def test_guessing_is_throttled_and_a_link_still_works(site):
    set_password(site.researcher())
    with site.database.write() as db:
        db.execute(update(Researcher).values(sign_in_tries=9, last_try_at=2e9))

    assert "not the password" in with_password(site, "wrong").text
    assert "too many wrong passwords" in with_password(site, PASSWORD).text
    assert is_in(site.researcher())
