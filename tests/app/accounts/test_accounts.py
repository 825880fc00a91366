import pytest
from sqlalchemy import update

from app.accounts.accounts import MAX_TRIES_OF_ALL
from app.storage.account_tables import SignInToken, SignInTry
from study.protocol.resolved import sha256
from tests.support.site import Visitor

pytestmark = pytest.mark.usefixtures("each_database")

PASSWORD = "correct horse battery"


def is_in(visitor):
    return visitor.get("/admin").url.path == "/admin"


def with_password(site, password, name="owner"):
    visitor = Visitor(site)
    visitor.post("/admin/sign-in", name=name, password=password)
    return visitor


def set_password(researcher, password=PASSWORD, **old):
    researcher.get("/admin/account")
    return researcher.submit(password=password, **old)


def test_there_is_no_default_password(site):
    assert not any(is_in(with_password(site, guess)) for guess in ("", "admin", "owner", "None"))


def test_a_link_works_once_and_is_not_spent_by_looking(site):
    link, first, second = site.sign_in_link(), Visitor(site), Visitor(site)
    second.get(link)

    first.post(link)
    second.post(link)

    assert (is_in(first), is_in(second)) == (True, False)


def test_a_double_click_on_a_link_signs_in_and_lets_nobody_else_in(site):
    link, browser, other = site.sign_in_link(), Visitor(site), Visitor(site)
    forms = [one.get(link) and one.boxes("main form") for one in (browser, other)]

    # The browser drops the first answer, with its cookie.
    Visitor(site).post(link, **forms[0])
    browser.post(link, **forms[0])
    other.post(link, **forms[1])

    assert (is_in(browser), is_in(other)) == (True, False)
    with site.database.write() as db:
        db.execute(update(SignInToken).values(expires_at=SignInToken.expires_at - 60))
    assert Visitor(site).post(link, **forms[0]).status_code == 403


def test_changing_a_password_takes_the_old_one_and_guesses_are_counted(site):
    set_password(first := site.researcher())
    assert set_password(first, "a password of a passer-by").status_code == 422
    researcher = with_password(site, PASSWORD)

    assert set_password(researcher, "a password of a passer-by", old="a guess").status_code == 422
    assert set_password(researcher, "my own new password", old=PASSWORD).status_code == 200

    assert is_in(with_password(site, "my own new password"))
    with site.database.write() as db:
        db.add_all(SignInTry(name_sha256=sha256("owner")) for _ in range(9))
    for old in ("a guess", "my own new password"):
        set_password(researcher, old=old)
    assert "too many wrong passwords" in researcher.text


def test_a_link_replaces_a_forgotten_password_for_an_hour(site):
    set_password(site.researcher(), "one that I will forget")
    late = site.researcher()
    with site.database.write() as db:
        db.execute(update(SignInToken).values(may_reset_until=SignInToken.may_reset_until - 3600))

    assert set_password(late).status_code == 422
    set_password(site.researcher())

    assert is_in(with_password(site, PASSWORD))


def test_a_link_is_not_a_session_and_both_expire(site):
    researcher, link = site.researcher(), site.sign_in_link()
    cookie = {"Cookie": f"sim2human_session={link.rpartition('/')[2]}"}
    assert Visitor(site).request("GET", "/admin", headers=cookie).url.path == "/admin/sign-in"

    with site.database.write() as db:
        db.execute(update(SignInToken).values(expires_at=0))

    assert not is_in(researcher)
    assert Visitor(site).post(link).status_code == 403


def test_setting_a_password_ends_other_sessions_and_lets_one_back_in(site):
    other, researcher = site.researcher(), site.researcher()

    assert set_password(researcher, "too short").status_code == 422
    set_password(researcher)

    assert (is_in(researcher), is_in(other)) == (True, False)
    assert is_in(with_password(site, PASSWORD, name=" Owner "))
    researcher.submit("form[action$=sign-out]")
    assert not is_in(researcher)


@pytest.mark.parametrize("name", ["owner", "nobody"])
def test_guessing_is_throttled_alike_for_real_and_made_up_names(site, name):
    set_password(site.researcher())
    set_password(site.researcher("editor"))
    with site.database.write() as db:
        db.add_all(SignInTry(name_sha256=sha256(name)) for _ in range(9))

    assert "don't match an account" in with_password(site, "wrong", name).text
    assert "too many wrong passwords" in with_password(site, PASSWORD, name).text
    assert is_in(with_password(site, PASSWORD, "editor"))
    assert is_in(site.researcher())


def test_guesses_spread_over_many_names_are_throttled_until_they_are_old(site):
    set_password(site.researcher())
    with site.database.write() as db:
        db.add_all(SignInTry(name_sha256=str(number)) for number in range(MAX_TRIES_OF_ALL))

    assert "too many wrong passwords" in with_password(site, PASSWORD).text
    with site.database.write() as db:
        db.execute(update(SignInTry).values(at=SignInTry.at - 15 * 60))
    assert is_in(with_password(site, PASSWORD))


def test_a_form_on_another_site_cannot_sign_a_browser_in(site):
    visitor = Visitor(site)

    visitor.request("POST", site.sign_in_link(), headers={"Sec-Fetch-Site": "cross-site"})

    assert not is_in(visitor)
