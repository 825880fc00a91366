import pytest

from tests.support.browser import press, screens, see
from tests.support.protocols import ARMS


@pytest.mark.parametrize("screen", screens("phone"))
def test_an_owner_signs_in_changes_their_password_and_binds_a_key(site, page, inspect):
    endpoint = {"url": site.model_url, "model": "m", "api_key_env": "MADE_UP_KEY"}
    site.draft_study(arms=[{"name": arm, "endpoint": endpoint} for arm in ARMS[:2]])
    page.goto(site.sign_in_link())
    # The first press of a double click, whose answer the browser throws away.
    page.evaluate("""() => fetch(location.href, {
        method: "POST", body: new FormData(document.forms[0]), credentials: "omit"
    }).then(() => null)""")
    press(page, "Sign in")

    press(page, "Account")
    page.get_by_label("Set a password").fill("correct horse battery")
    press(page, "Save password")
    page.get_by_label("Current password").fill("a guess")
    page.get_by_label("New password").fill("another horse battery")
    press(page, "Save password")
    see(page, "That is not your current password.")
    inspect("account")

    press(page, "Keys")
    inspect("keys-waiting")
    page.locator("#waiting button").click()
    see(page, "Unbind")
    inspect("keys")
    assert site.log()[-1][:2] == ("owner", "bound a key")
