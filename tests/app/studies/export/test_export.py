import hashlib
import json

import pandas as pd
import pytest

from app.storage import tables
from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.export import export_study
from app.studies.snapshot import take_snapshot
from study.api import UserError, analyse, read_protocol
from study.dialogue.task import Limits
from study.protocol.randomisation import allocation
from study.tasks.persuasion import Persuasion
from tests.support.protocols import ARMS
from tests.support.site import read_csv

PID, SUBMISSION = "5f1e2d3c4b5a69788796a5b4", "60a1b2c3d4e5f60718293a4b"


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def test_an_export_holds_no_identifier_and_no_formula(site):
    site.open_study()
    person = site.person(site.link(PID, SUBMISSION)).reach_chat()
    person.chat(
        f"I am {PID.upper()}", "Write to jo.b@example.org or +1 (202) 555-0143", "=1+1", 'a,"b"\nc'
    )
    person.finish(comments=f"@SUM(A1) from {SUBMISSION}")

    out = site.export()

    everything = "".join(path.read_text(encoding="utf-8") for path in out.iterdir()).lower()
    for secret in (PID, SUBMISSION, "5" * 24, "example.org", "555-0143", person.here[3:].lower()):
        assert secret not in everything
    sent = [row["text"] for row in read_csv(out / "messages.csv") if row["role"] == "user"]
    assert sent[:4] == ["I am [id]", "Write to [email] or [phone]", "'=1+1", 'a,"b"\nc']
    assert read_csv(out / "participants.csv")[0]["survey_comments"] == "'@SUM(A1) from [id]"
    assert json.loads((out / "transcripts.jsonl").read_text())["events"][5]["text"] == "=1+1"


def test_exporting_an_open_study_is_an_unblinding_and_keeps_the_seed_secret(site):
    study = site.open_study()

    out = site.export()

    assert len(manifest(out)["unblinded_early"]) == 1
    assert not any(study.seed in path.read_text(encoding="utf-8") for path in out.iterdir())
    assert {row["note"][:13] for row in read_csv(out / "contrasts.csv")} == {"not estimable"}


def test_a_closed_export_can_be_checked_without_the_database(site):
    site.open_study()
    for number in range(8):
        site.person().reach_chat().finish(amount=f"0.{number}", naturalness=str(number % 7 + 1))
    site.move(Status.CLOSED)

    out = site.export()

    facts = manifest(out)
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in out.iterdir()}
    assert facts["files"] == {
        name: hash for name, hash in hashes.items() if name != "manifest.json"
    }
    assert hashes["registration.json"] == facts["protocol_sha256"]
    assert (
        facts["protocol_sha256"]
        in site.researcher().get("/admin/studies/persuasion/registration").text
    )
    registered = json.loads((out / "registration.json").read_text(encoding="utf-8"))
    assert hashlib.sha256(facts["seed"].encode()).hexdigest() == registered["seed_sha256"]

    table = pd.read_csv(out / "participants.csv")
    design = {
        "seed": facts["seed"],
        "stratum": "",
        "arms": ARMS,
        "block_repeats": 1,
        "scenarios": ["s"],
    }
    assert list(table["arm"]) == [allocation(slot=slot, **design)[0] for slot in range(8)]
    again = analyse(read_protocol(out / "protocol.toml"), table).contrasts
    assert list(again["p_adjusted"]) == pytest.approx(
        list(pd.read_csv(out / "contrasts.csv")["p_adjusted"])
    )
    assert not facts["unblinded_early"]


@pytest.mark.usefixtures("each_database")
def test_what_a_reader_sees_does_not_move_under_it(site):
    site.open_study()
    person = site.person().reach_chat()

    with site.database.read() as db:
        study = lifecycle.find(db, "persuasion")
        person.finish()
        site.person().reach_chat()
        rows = take_snapshot(db, study).participants

    assert [(row["status"], row["user_messages"]) for row in rows] == [("in_progress", 0)]
    assert len(site.rows()) == 2


def test_a_refused_export_writes_nothing_and_unblinds_nothing(site, tmp_path):
    site.open_study()
    with pytest.raises(UserError, match="not an empty folder"):
        export_study(site.database, "persuasion", tmp_path, actor="test")
    with pytest.raises(UserError, match="Did you mean 'persuasion'"):
        export_study(site.database, "persuation", tmp_path / "out", actor="test")

    assert [path.name for path in tmp_path.iterdir()] == ["protocol.toml"]
    assert "masked until" in site.researcher().get("/admin/studies/persuasion/results").text


def test_a_later_version_with_other_limits_and_rules_exports_the_same_rows(site, monkeypatch):
    site.open_study()
    site.person().reach_chat().finish()
    before = site.rows()

    monkeypatch.setattr(Persuasion, "limits", Limits(min_user_messages=6))
    monkeypatch.setattr("study.protocol.coherence.RECORD_COLUMNS", ["naturalness"])
    tables.parsed_plan.cache_clear()

    assert site.rows() == before


def test_arm_names_that_look_like_formulas_survive_the_round_trip(site):
    arms = [
        {"name": name, "endpoint": {"url": site.model_url, "model": "m"}} for name in ("=a", "+b")
    ]
    site.open_study(arms=arms, contrasts=[{"outcome": "donation", "control": "=a"}])
    for _ in range(2):
        site.person().reach_chat().finish()

    out = site.export()

    table = pd.read_csv(out / "participants.csv")
    assert set(table["arm"]) == {"'=a", "'+b"}
    assert set(analyse(read_protocol(out / "protocol.toml"), table).arms["n"]) == {1}
    assert read_csv(out / "messages.csv")[0]["model"] == "m"
