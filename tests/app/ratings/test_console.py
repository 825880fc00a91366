import csv
import io

import pytest
from sqlalchemy import select

from app.ratings.raters import MAX_RATERS
from app.storage.tables import LogEntry
from app.studies import lifecycle
from app.studies.records.ratings import rating_rows
from tests.support.protocols import ARMS
from tests.support.rating import TAB, ScriptedRater, add_raters, open_rated_study, stored

ADD = "#raters > form"


def at_the_tab(site, role="editor"):
    researcher = site.researcher(role)
    researcher.get(TAB)
    return researcher


def linked_raters(site, researcher):
    links = researcher.page.select("#raters code")
    return [ScriptedRater(site, link.get_text().removeprefix(site.url)) for link in links]


def logged(site):
    with site.database.read() as db:
        entries = db.scalars(select(LogEntry).filter_by(actor="editor").order_by(LogEntry.id))
        return [(entry.action, entry.detail) for entry in entries if entry.study]


def test_ratings_become_outcomes_with_an_agreement_figure(site):
    open_rated_study(site, chats=3, raters_per_transcript=2)
    editor = at_the_tab(site)
    editor.submit(ADD, labels="=Ada\r\n\r\n  Ben   B ")
    scores = {"Chat 0": (1, 2), "Chat 1": (4, 4), "Chat 2": (6, 7)}
    for index, rater in enumerate(linked_raters(site, editor)):
        rater.look()
        while rater.chat:
            rater.rate(fluent=scores[rater.chat][index], pushy=2 + index)

    editor.get(TAB)
    assert "6 of 6 ratings" in editor.text
    assert [row[:3] for row in editor.table("#raters table")[1:]] == [
        ["=Ada rater-1", "3", "0"],
        ["Ben B rater-2", "3", "0"],
    ]
    fluent, pushy = editor.table("#agreement table")[1:]
    # pingouin 0.7.0, intraclass_corr: the rows ICC(A,1) and ICC(A,k).
    assert fluent[:5] == ["Fluent", "0.95 [0.20, 1.00]", "0.97 [0.34, 1.00]", "3", "2"]
    assert "ICC(2,1)" in fluent[5]
    assert pushy[1] == "not estimable: no variance between transcripts"

    rows = site.rows()
    assert [(row["fluent"], row["raters"]) for row in rows] == [
        ("1.5", "2"),
        ("4.0", "2"),
        ("6.5", "2"),
    ]
    assert {(row["ratings_pushy"], row["not_pushy"]) for row in rows} == {("2.5", "5.5")}
    assert not any(
        word in editor.received for word in (*ARMS, *(one["participant"] for one in rows))
    )

    header, *raw = csv.reader(io.StringIO(editor.submit("#progress form").text))
    assert header == ["participant", "rater", "fluent", "pushy"]
    assert raw == sorted(raw)
    assert [row[1:] for row in raw if row[0] == rows[0]["participant"]] == [
        ["'=Ada", "1", "2"],
        ["Ben B", "2", "3"],
    ]
    assert logged(site) == [
        ("added raters", "rater-1, rater-2"),
        ("unblinded the raters' scores", ""),
        ("downloaded", "ratings.csv"),
    ]
    with site.database.read() as db:
        exported = rating_rows(db, lifecycle.find(db, "persuasion"))
    assert [row["rater"] for row in exported] == ["rater-1", "rater-2"] * 3


@pytest.mark.parametrize("each_database", ["postgresql"], indirect=True)
@pytest.mark.usefixtures("each_database")
def test_revoking_frees_the_transcript_and_renewing_makes_a_new_link(site):
    open_rated_study(site, chats=2, raters_per_transcript=1)
    rater, other = add_raters(site, 2)
    editor = at_the_tab(site)
    held = rater.look().rate().chat

    editor.submit("form[action$='rater-1/revoke']")
    assert rater.rate().response.status_code == 404
    assert other.look().chat == held
    editor.submit("form[action$='rater-1/renew']")

    renewed, _ = linked_raters(site, editor)
    assert "You have rated 1 transcript" in renewed.look().text
    assert rater.get(rater.link).status_code == rater.get("/r/%00").status_code == 404
    assert len(stored(site)) == 1
    assert logged(site) == [
        ("revoked a rater's link", "rater-1"),
        ("renewed a rater's link", "rater-1"),
    ]


def test_faulty_labels_add_nobody_and_stay_in_the_box(site):
    open_rated_study(site)
    editor = at_the_tab(site)
    editor.submit(ADD, labels="Ada")
    faults = {
        " ": "Enter a label",
        "Ben\nADA": "“ADA” would be the label of two raters",
        "Ben\nben": "“ben” would be the label of two raters",
        "x" * 61: "up to 60 characters",
        "\n".join(map(str, range(MAX_RATERS))): "that would make 201",
    }

    for typed, message in faults.items():
        assert editor.submit(ADD, labels=typed).status_code == 422
        assert message in editor.text
        assert editor.page.select_one("textarea").get_text().strip() == typed.strip()
        assert len(linked_raters(site, editor)) == 1


def test_a_read_only_account_gets_no_link_and_changes_nothing(site):
    open_rated_study(site)
    [rater] = add_raters(site, 1)

    reader = at_the_tab(site, "read-only")

    assert reader.table("#raters table")[1] == ["Script 0 rater-1", "0", "0", "–", "active"]
    assert rater.link not in reader.received
    assert reader.page.select("main form, main button") == []
    csrf = reader.page.select_one("[name=csrf]")["value"]
    for path in ("", "/download", "/rater-1/revoke", "/rater-1/renew"):
        assert reader.post(TAB + path, csrf=csrf, labels="Ada").status_code == 403


def test_a_study_with_no_rating_questions_says_so_and_takes_no_raters(site):
    site.open_study()

    editor = at_the_tab(site)

    assert "This study has no rating questions" in editor.text
    csrf = editor.page.select_one("[name=csrf]")["value"]
    assert editor.post(TAB, csrf=csrf, labels="Ada").status_code == 409
    assert editor.post(f"{TAB}/rater-1/renew", csrf=csrf).status_code == 404
