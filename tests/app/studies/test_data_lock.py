import io
import json
import runpy
import time
import zipfile

import pytest
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from bs4 import BeautifulSoup
from sqlalchemy import select, update

from app.rights import retention
from app.settings import BUNDLED
from app.storage.tables import DataLock, LockedVisit, Participant, Status
from app.studies import lifecycle
from study.export.verify import verify
from tests.support.cli import sim2human
from tests.support.protocols import ARMS, protocol_data
from tests.support.rating import add_raters, amend, open_rated_study
from tests.support.site import read_csv

HERE = "/admin/studies/persuasion"
PRIMARY = ("participants.csv", "contrasts.csv", "arms.csv", "messages.csv", "transcripts.jsonl")
[MIGRATION] = BUNDLED.glob("migrations/versions/0006_*.py")
GIFTS = {ARMS[0]: ["0", "0.5", "1"], ARMS[1]: ["1", "1.5", "2"]}


def two_arms(site):
    return {
        "arms": protocol_data(site.model_url)["arms"][:2],
        "randomisation": {"block_repeats": 1},
        "sample": {"target": 8},
    }


def six_donors(site):
    gifts = {arm: iter(amounts) for arm, amounts in GIFTS.items()}
    people = [site.person().reach_chat() for _ in range(6)]
    for person, (_, _, arm) in zip(people, site.assignments(), strict=True):
        person.hurry(next(gifts[arm]))
    return people


def let_everyone_idle(site):
    with site.database.write() as db:
        db.execute(update(Participant).values(idle_since=time.time() - 86400))


def is_masked(researcher):
    researcher.get(f"{HERE}/results")
    return "Results are masked" in researcher.text


def report(folder):
    page = BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")
    return " ".join(page.get_text(" ").split())


def primary(folder, names=PRIMARY):
    return {name: (folder / name).read_text(encoding="utf-8") for name in names}


def failures(folder):
    return [one for one in verify(folder) if one.result == "failed"]


@pytest.mark.usefixtures("each_database")
def test_results_stay_masked_after_the_close_until_the_last_person_has_finished(site):
    site.open_study()
    last, researcher = site.person().reach_chat(), site.researcher()

    researcher.get(f"{HERE}/close")
    researcher.fill("form[action$=close]")

    assert "1 participant in progress" in researcher.text
    assert site.person().response.status_code == 410
    assert is_masked(researcher)
    assert last.hurry().code
    assert not is_masked(researcher)
    assert "1 participant was randomised" in researcher.text
    assert ("sim2human", "locked the data", "") in site.log()


def test_a_dropout_who_finishes_after_the_lock_is_paid_and_reported_apart(site):
    site.open_study(**two_arms(site))
    six_donors(site)
    late = site.person().reach_chat()
    let_everyone_idle(site)
    site.move(Status.CLOSED)
    before = primary(site.export())

    assert late.chat("I am back.").hurry("2").code
    after = site.export()

    assert primary(after) == before
    assert read_csv(after / "participants.csv")[-1]["status"] == "dropout"
    # R: t.test(c(1, 1.5, 2), c(0, 0.5, 1))
    assert float(read_csv(after / "contrasts.csv")[0]["p"]) == pytest.approx(0.070484, abs=1e-6)
    returned = read_csv(after / "after-lock-participants.csv")[-1]
    assert (float(returned["donation"]), returned["paid"]) == (2, "true")
    [chat] = (after / "after-lock-transcripts.jsonl").read_text().splitlines()
    assert "I am back." in chat
    apart = read_csv(after / "after-lock-contrasts.csv")[0]
    assert (int(apart["n"]) + int(apart["n_control"]), apart["exploratory"]) == (7, "true")
    assert "Answers from 1 participant were added after the lock" in report(after)
    assert "no other deviation" not in report(after)
    assert failures(after) == []

    with site.database.write() as db:
        retention.apply(db, lifecycle.find(db, "persuasion"), text=True, actor="test")
    tables = ("participants.csv", "contrasts.csv", "after-lock-contrasts.csv")
    assert primary(site.export(), tables) == primary(after, tables)


def test_the_lock_waits_for_the_raters_and_a_later_rater_moves_nothing(site):
    contrasts = [{"outcome": "fluent", "control": ARMS[0]}]
    open_rated_study(site, **two_arms(site), contrasts=contrasts, raters_per_transcript=1)
    six_donors(site)
    site.move(Status.CLOSED)
    first, second = add_raters(site, 2)
    researcher = site.researcher()
    assert is_masked(researcher)

    first.look()
    for score in "123567":
        first.rate(fluent=score)
    assert not is_masked(researcher)
    before = primary(site.export(), (*PRIMARY, "ratings.csv"))
    amend(site, raters_per_transcript=2)
    second.look()
    for _ in range(6):
        second.rate(fluent="7")
    after = site.export()

    assert primary(after, before) == before
    assert {row["rater"] for row in read_csv(after / "after-lock-ratings.csv")} == {"rater-2"}
    assert {row["raters"] for row in read_csv(after / "after-lock-participants.csv")} == {"2"}
    assert "6 ratings came after the lock" in report(after)
    assert failures(after) == []


def test_an_amendment_after_the_lock_is_analysed_apart(site):
    site.open_study(**two_arms(site))
    six_donors(site)
    site.move(Status.CLOSED)
    files = (*PRIMARY, "protocol.toml", "analysis-plan.json")
    before = primary(site.export(), files)

    amend(
        site,
        outcomes=[{"name": "gave", "source": "donation", "at_least": 1, "primary": True}],
        contrasts=[{"outcome": "gave", "control": ARMS[0], "test": "fisher"}],
    )
    after = site.export()

    assert primary(after, files) == before
    [apart] = read_csv(after / "after-lock-contrasts.csv")
    # R: fisher.test(matrix(c(3, 0, 1, 2), 2))
    assert (apart["outcome"], float(apart["p"])) == ("gave", pytest.approx(0.4))
    assert "Amendment 1 changed the analysis after the lock" in report(after)
    assert failures(after) == []


def test_a_researcher_can_lock_early_and_the_report_says_what_was_cut_off(site):
    site.open_study()
    slow, researcher = site.person().reach_chat(), site.researcher()
    assert "Close it before" in sim2human("study", "lock", "persuasion").stderr
    assert "1 participant in progress" in sim2human("study", "close", "persuasion").stdout

    researcher.get(f"{HERE}/lock")
    researcher.fill("form[action$=lock]")
    assert sim2human("study", "lock", "persuasion").status == 0
    assert slow.hurry().code

    assert not is_masked(researcher)
    assert "locked the data early, with 1 participant in progress" in researcher.text
    assert [row["donation"] for row in site.rows()] == [""]
    researcher.get(HERE)
    assert "0 of 160 finished" in researcher.text
    assert "1 more finished after the lock" in researcher.text


@pytest.mark.usefixtures("each_database")
def test_an_upgrade_locks_a_closed_study_as_it_stands(site):
    open_rated_study(site, **two_arms(site), raters_per_transcript=2)
    six_donors(site)
    dropout = site.person().reach_chat()
    let_everyone_idle(site)
    chatting = site.person().reach_chat()
    first, second = add_raters(site, 2)
    first.rate_all()
    site.move(Status.CLOSED)
    before = site.rows()
    with site.database.changing_schema() as connection:
        for table in (LockedVisit, DataLock):
            table.__table__.drop(connection)
        with Operations.context(MigrationContext.configure(connection)):
            runpy.run_path(str(MIGRATION))["_add_data_locks"]()

    dropout.hurry()
    chatting.hurry()
    second.rate_all()

    assert [row["status"] for row in before[-2:]] == ["dropout", "in_progress"]
    assert site.rows() == before
    assert not is_masked(researcher := site.researcher())
    assert "They were locked on upgrading" in researcher.text


def test_exporting_between_the_close_and_the_lock_is_an_unblinding(site):
    site.open_study()
    site.person().reach_chat()
    site.move(Status.CLOSED)

    manifest = json.loads((site.export() / "manifest.json").read_text())

    assert (len(manifest["unblinded_early"]), manifest["lock"]) == (1, None)


def test_a_withdrawal_after_the_lock_deletes_and_is_dated_and_the_counts_agree(site):
    site.open_study(**two_arms(site))
    early, late, *_ = six_donors(site)
    early.post(f"{early.here}/withdraw")
    site.move(Status.CLOSED)
    late.post(f"{late.here}/withdraw")
    researcher = site.researcher()

    export = zipfile.ZipFile(io.BytesIO(researcher.get(f"{HERE}/export.zip").content))

    assert [row["donation"] != "" for row in site.rows()] == [False] * 2 + [True] * 4
    assert not [name for name in export.namelist() if name.startswith("after-lock")]
    assert json.loads(export.read("receipt.json"))["humans"]["sample"]["finished"] == 6
    researcher.get(f"{HERE}/results")
    today = f"{time.gmtime().tm_mday} {time.strftime('%B %Y', time.gmtime())}"
    assert f"On {today}, after the lock, 1 participant withdrew" in researcher.text
    assert "6 finished, short of the registered 8. Of those, 2 later withdrew." in researcher.text
    researcher.get(HERE)
    assert "6 of 8 finished · 2 of them later withdrew" in researcher.text


def test_someone_whom_prolific_does_not_know_is_not_analysed(site):
    site.open_study(**two_arms(site))
    six_donors(site)
    site.move(Status.CLOSED)
    with site.database.write() as db:
        db.scalars(select(Participant)).first().unrecognised_at = time.time()

    export = site.export()

    first = read_csv(export / "participants.csv")[0]
    assert (first["status"], first["included"], first["donation"]) == ("unrecognised", "false", "")
    contrast = read_csv(export / "contrasts.csv")[0]
    assert int(contrast["n"]) + int(contrast["n_control"]) == 5
    assert "after the lock, 1 participant turned out to be unknown to Prolific" in report(export)
    assert failures(export) == []


def test_the_report_says_that_a_running_study_was_restored(site, tmp_path, monkeypatch):
    site.open_study()
    assert sim2human("backup", "--out", tmp_path / "backup.zip").status == 0
    monkeypatch.setenv("SIM2HUMAN_HOME", str(tmp_path / "elsewhere"))

    sim2human("restore", tmp_path / "backup.zip")
    sim2human("study", "close", "persuasion")
    sim2human("export", "persuasion", "--out", tmp_path / "export")

    assert "It was restored from a backup on" in report(tmp_path / "export")
