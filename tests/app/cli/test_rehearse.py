import json
from collections import Counter

import pytest

from study.common.errors import UserError
from tests.support.cli import sim2human
from tests.support.protocols import protocol_data, write_protocol
from tests.support.site import read_csv


def rehearse(protocol, out, *options):
    result = sim2human("rehearse", protocol, "--scripted", "--out", out, *options)
    assert result.status == 0, result.stderr
    return read_csv(out / "participants.csv")


def test_forty_scripted_participants_complete_ten_in_each_arm(home, tmp_path):
    out = tmp_path / "out"

    rows = rehearse("persuasion", out, "--participants", 40, "--concurrency", 20)

    arms = ("base", "single", "verbalized", "co-training")
    assert Counter((row["arm"], row["status"]) for row in rows) == {
        (arm, "completed"): 10 for arm in arms
    }
    assert {(row["included"], row["attention_failures"]) for row in rows} == {("true", "0")}
    for table in set(out.glob("*.csv")) - {out / "codebook.csv"}:
        assert {row["simulated"] for row in read_csv(table)} == {"true"}, table.name
    assert list(home.iterdir()) == []
    played = Counter((row["arm"], row["post_hoc"]) for row in read_csv(out / "panel.csv"))
    assert played == {(arm, "false"): 3 * 80 for arm in arms}

    options = ("--arm", "arm", "--outcome", "donation", "--control", "single", "--json")
    again = json.loads(sim2human("contrast", out / "participants.csv", *options).stdout)
    exported = [row for row in read_csv(out / "contrasts.csv") if row["outcome"] == "donation"]
    assert {row["arm"]: float(row["p_adjusted"]) for row in exported} == pytest.approx(
        {row["arm"]: row["p_adjusted"] for row in again}
    )


def test_every_kind_of_question_is_answered_and_the_seed_decides_how(tmp_path):
    questionnaire = [
        {"name": "age", "kind": "number", "prompt": "Age?", "minimum": 18, "maximum": 99},
        {"name": "why", "kind": "text", "prompt": "Why?"},
    ]
    outcomes = [{"name": "gave", "source": "donation", "at_least": 1, "primary": True}]
    contrasts = [{"outcome": "gave", "control": "aardvark", "test": "fisher"}]
    data = protocol_data(questionnaire=questionnaire, outcomes=outcomes, contrasts=contrasts)
    protocol = write_protocol(tmp_path, data)

    def answers(name, seed):
        rows = rehearse(
            protocol, tmp_path / name, "--participants", 4, "--concurrency", 1, "--seed", seed
        )
        return [(row["arm"], row["questionnaire_age"], row["gave"]) for row in rows]

    assert answers("first", 1) == answers("again", 1) != answers("other", 2)


def test_a_folder_in_use_is_refused_before_the_rehearsal(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    result = sim2human(
        "rehearse", "persuasion", "--participants", 4, "--scripted", "--out", tmp_path
    )

    assert result.status == 1
    assert result.stderr.startswith("Error:")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_rehearsal_that_stops_says_why_and_logs_no_traceback(tmp_path, monkeypatch, caplog):
    def no_player(*_):
        raise UserError("Nobody can play.")

    monkeypatch.setattr("app.simulation.rehearsal.runner.player_for", no_player)
    protocol = write_protocol(tmp_path, protocol_data())

    result = sim2human(
        "rehearse", protocol, "--scripted", "--participants", 2, "--out", tmp_path / "out"
    )

    assert "Error: The rehearsal stopped. Nobody can play." in result.stderr
    assert "Traceback" not in result.stderr + caplog.text


def test_a_scripted_customer_service_rehearsal_gives_contrasts_on_success_and_naturalness(tmp_path):
    rows = rehearse("customer-service", tmp_path / "out", "--participants", 16)

    assert {(row["status"], row["success"]) for row in rows} == {
        ("completed", "0.0"),
        ("completed", "1.0"),
    }
    contrasts = read_csv(tmp_path / "out" / "contrasts.csv")
    assert Counter((row["outcome"], row["test"], bool(row["p"])) for row in contrasts) == {
        ("success", "fisher", True): 3,
        ("naturalness", "welch", True): 3,
    }


def test_a_scripted_rehearsal_of_question_answering_gives_its_contrasts_and_verifies(tmp_path):
    rows = rehearse("qa", out := tmp_path / "out", "--participants", 12)

    assert {(row["status"], row["f1"]) for row in rows} == {
        ("completed", "0.0"),
        ("completed", "1.0"),
    }
    assert [row["outcome"] for row in read_csv(out / "contrasts.csv")] == ["f1", "followed_wrong"]
    assert sim2human("verify", out).status == 0
