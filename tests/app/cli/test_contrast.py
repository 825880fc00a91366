import json
import sys

import pytest

from app.cli.main import run
from tests.support.cli import sim2human
from tests.support.needs import shared

GIFTS = (
    "arm,gift\nsingle,0.5\nsingle,0.75\nsingle,0\npopulation,1.25\npopulation,1.5\npopulation,2\n"
)


def contrast(path, *options, outcome="gift", control="single"):
    arguments = [str(path), "--arm", "arm", "--outcome", outcome, "--control", control, *options]
    result = sim2human("contrast", *arguments)
    assert result.status == 0, result.stderr
    return result


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    ("key", "outcome", "test"),
    [
        ("welch_quality", "quality", "welch"),
        ("mann_whitney_quality", "quality", "mann-whitney"),
        ("fisher_good", "good", "fisher"),
    ],
)
def test_agrees_with_r_on_a_published_study(key, outcome, test) -> None:
    expected = json.loads(shared("oracles/statistics/expected.json").read_text())[key]
    path = shared("oracles/statistics/halie.csv")

    result = contrast(path, "--test", test, "--json", outcome=outcome, control="Jumbo")

    for row, expected_row in zip(json.loads(result.stdout), expected, strict=True):
        defined = {name: value for name, value in row.items() if value is not None}
        assert defined.pop("significant") == (expected_row["p_adjusted"] < 0.05)
        assert defined == pytest.approx(expected_row, abs=1e-6)


def test_json_stands_alone_and_a_cell_of_one_stays_in_the_family(table) -> None:
    table.write_text(GIFTS + "base,1\nbase,NA\n")

    result = contrast(table, "--json", control="SINGLE")

    base, population = json.loads(result.stdout)
    assert (base["note"], base["p_adjusted"]) == ("not estimable: base has only one value", None)
    # R: t.test(c(1.25, 1.5, 2), c(0.5, 0.75, 0))
    assert population["p_adjusted"] == pytest.approx(2 * 0.0200921070131)
    assert result.stderr == "Left out line 9: the outcome is 'NA'.\n"


def test_the_table_fits_80_columns_with_every_figure_whole(table, monkeypatch) -> None:
    monkeypatch.setenv("COLUMNS", "80")
    table.write_text(GIFTS.replace("population", "[b]population-" + "x" * 60) + "base,1\n")

    lines = contrast(table).stdout.splitlines()

    assert max(map(len, lines)) <= 80
    row = next(line for line in lines if line.startswith("[b]population"))
    assert row.split()[1:9] == ["3", "1.17", "[0.301,", "2.03]", "3.74", "4.0", "0.020", "0.040"]
    assert "base: not estimable: base has only one value." in lines
    # R: 2 / choose(6, 3), as no value of one arm reaches the other's.
    assert "no difference shown (randomisation p: 0.100)." in " ".join(" ".join(lines).split())


def test_an_export_of_simulated_participants_says_so(table) -> None:
    table.write_text(
        "arm,simulated,included,gift\n"
        "single,true,true,false\nsingle,true,true,false\nbase,true,true,true\nbase,true,false,false\n",
        encoding="utf-8-sig",
    )

    result = contrast(table, "--test", "fisher", "--json")

    assert json.loads(result.stdout)[0]["estimate"] == 0.5
    assert "Simulated data: 4 of the 4 rows" in result.stderr
    assert "'included' is false in 1 of the 4 rows" in result.stderr


def test_an_export_of_people_gets_no_notice(table) -> None:
    table.write_text(GIFTS.replace("\n", ",false\n").replace("false", "simulated", 1))

    assert contrast(table).stderr == ""


def test_a_constant_arm_under_welch_gets_a_notice(table) -> None:
    table.write_text(GIFTS + "base,0\nbase,0\n")

    assert "Arm 'base' has no variance" in contrast(table).stderr


def test_a_mistake_gets_one_message_and_a_failing_status(table, monkeypatch, capsys) -> None:
    arguments = ["contrast", str(table), "--arm", "a", "--outcome", "b", "--control", "c", "--json"]
    monkeypatch.setattr(sys, "argv", ["sim2human", *arguments])

    with pytest.raises(SystemExit, match="1"):
        run()

    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith(f"Error: Cannot read {table}")
    assert output.err.count("\n") == 1
