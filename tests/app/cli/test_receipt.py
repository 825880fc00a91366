import json

import pytest

from tests.support.cli import sim2human

KEYS = {"simulators", "uses", "results", "diversity", "training", "checks", "humans"}


def test_runs_alone_give_both_files_and_print_the_warnings(tmp_path, home):
    outcome = sim2human("receipt", "demo/base", "demo/single", "--out", tmp_path / "new/receipt")

    receipt = json.loads((tmp_path / "new/receipt/receipt.json").read_text())
    assert set(receipt) == KEYS | {"format", "software", "warnings"}
    assert (outcome.status, receipt["format"], receipt["humans"]) == (0, 1, None)
    *_, warning = receipt["warnings"]
    assert f"Warning (one_seed): {warning['message']}" in outcome.stdout
    assert (
        "Nothing in it is evidence about people"
        in (tmp_path / "new/receipt/receipt.html").read_text()
    )
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give one or more runs, or --study."),
        (["demo/singel"], "Did you mean 'demo/single'?"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(tmp_path, arguments, message):
    outcome = sim2human("receipt", *arguments, "--out", tmp_path / "out")

    assert (outcome.status, (tmp_path / "out").exists()) == (1, False)
    assert message in outcome.stderr


def test_an_out_that_is_a_file_is_left_alone(tmp_path):
    (out := tmp_path / "notes").write_text("mine")

    outcome = sim2human("receipt", "demo/base", "--out", out)

    assert (outcome.status, out.read_text()) == (1, "mine")
    assert "Choose another folder" in outcome.stderr


def test_an_unknown_study_is_named(site, tmp_path):
    outcome = sim2human("receipt", "demo/single", "--study", "nope", "--out", tmp_path / "out")

    assert (outcome.status, (tmp_path / "out").exists()) == (1, False)
    assert "There is no study 'nope'." in outcome.stderr
