from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from app.storage.account_tables import SignInToken
from tests.support.cli import sim2human
from tests.support.site import Visitor

TEAM = "/admin/team"


def invite(owner, name, role):
    owner.get(TEAM)
    owner.fill(f"form[action='{TEAM}']", {"name": name, "role": role})
    member = Visitor(owner.site)
    member.post(owner.page.select_one("#invitation").text)
    return member


def change(owner, number, **boxes):
    owner.get(TEAM)
    return owner.fill(f"form[action='{TEAM}/{number}']", boxes)


@pytest.mark.usefixtures("each_database")
def test_a_change_of_role_and_a_removal_take_effect_at_once(site):
    site.draft_study()
    owner = site.researcher()
    member = invite(owner, "Second  Editor", "editor")
    assert member.edit("sample", {"sample.target": "80"}).status_code == 200

    change(owner, 2, **{"role-2": "read-only"})
    assert member.edit("sample", {"sample.target": "40"}).status_code == 403
    change(owner, 2, do="remove")

    assert member.get("/admin").url.path == "/admin/sign-in"
    assert site.protocol().sample.target == 80
    owner.get("/admin/log")
    assert [row[1:] for row in owner.table("main table")[1:6]] == [
        ["owner", "", "Removed an account second editor"],
        [
            "owner",
            "",
            "Changed an account second editor (editor) is now second editor (read-only).",
        ],
        ["second editor", "persuasion", "Edited the draft sample › target"],
        ["second editor", "", "Signed in By a one-time link."],
        ["owner", "", "Added an account second editor, as editor."],
    ]


@pytest.mark.usefixtures("each_database")
def test_there_is_always_an_owner(site):
    owners = [site.researcher()]
    assert change(owners[0], 1, do="remove").status_code == 422
    owners.append(invite(owners[0], "other", "owner"))
    for owner in owners:
        owner.get(TEAM)

    def step_down(number):
        return owners[number - 1].fill(
            f"form[action='{TEAM}/{number}']", {f"role-{number}": "editor"}
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(step_down, (1, 2)))

    assert sorted(owner.get(TEAM).status_code for owner in owners) == [200, 403]


@pytest.mark.usefixtures("each_database")
def test_a_stale_page_never_removes_whoever_was_added_next(site):
    stale, owner = site.researcher(), site.researcher()
    invite(owner, "sam", "editor")
    stale.get(TEAM)
    change(owner, 2, do="remove")
    another_sam = invite(owner, "sam", "editor")

    stale.fill(f"form[action='{TEAM}/2']", {"do": "remove"})

    assert another_sam.get("/admin").url.path == "/admin"
    assert "That account has been removed" in stale.text


def test_a_stale_page_gives_back_no_role_that_was_taken_away(site):
    stale, owner = site.researcher(), site.researcher()
    member = invite(owner, "sam", "owner")
    stale.get(TEAM)
    change(owner, 2, **{"role-2": "read-only"})

    stale.fill(f"form[action='{TEAM}/2']", {"name-2": "samuel"})

    assert member.get(TEAM).status_code == 403
    assert "is now sam (read-only)" in stale.text


@pytest.mark.parametrize("shown", [0, 1])
def test_a_double_click_on_add_shows_a_link_that_works_once(site, shown):
    owner, links = site.researcher(), []
    owner.get(TEAM)
    form = owner.boxes(f"form[action='{TEAM}']") | {"name": "sam"}
    for _ in range(2):
        assert owner.post(TEAM, **form).status_code == 200
        links.append(owner.page.select_one("#invitation").text)

    statuses = [Visitor(site).post(links[one]).status_code for one in (shown, 1 - shown)]

    assert statuses == [200, 403]
    assert owner.post(TEAM, **form).status_code == 422


def test_a_new_link_cancels_an_earlier_one(site):
    earlier = site.sign_in_link()
    with site.database.write() as db:
        db.execute(update(SignInToken).values(expires_at=SignInToken.expires_at - 60))

    site.sign_in_link()

    assert Visitor(site).post(earlier).status_code == 403


@pytest.mark.parametrize("name", ["", " OWNER", "ｏwner", "command line", "x" * 61])
def test_a_name_that_is_empty_or_could_pass_for_another_is_refused(site, name):
    owner = site.researcher()
    owner.get(TEAM)

    assert (
        owner.fill(f"form[action='{TEAM}']", {"name": name, "role": "read-only"}).status_code == 422
    )

    assert owner.boxes(f"form[action='{TEAM}']")["role"] == "read-only"
    assert len(owner.page.select("details.item")) == 1


def test_the_command_line_lets_any_account_back_in(site):
    site.researcher("editor")
    visitor = Visitor(site)

    visitor.post(sim2human("sign-in", "editor").stdout.strip())

    assert "Your role is editor" in visitor.get("/admin/account").text
    assert "Did you mean 'editor'" in sim2human("sign-in", "editer").stderr
