import csv
import json

import pytest
import tomli_w
from bs4 import BeautifulSoup

from study.common.files import file_digest
from tests.support.cli import sim2human
from tests.support.needs import shared
from tests.support.site import read_csv

HOSTILE = ['=HYPERLINK("x")', "<script>alert(1)</script>", "a,'b' \\input{x} 对照"]


def imported(folder, table, *options, **protocol):
    (folder / "p.toml").write_text(tomli_w.dumps({"title": "A study"} | protocol), encoding="utf-8")
    out = folder / "out"
    ran = sim2human("import", table, "--protocol", folder / "p.toml", "--out", out, *options)
    return ran, out


def written(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def report(out):
    return BeautifulSoup((out / "report.html").read_text(encoding="utf-8"), "html.parser")


def one_outcome(arms, **more):
    return {
        "arms": arms,
        "outcomes": [{"name": "gift", "primary": True, **more}],
        "contrasts": [{"outcome": "gift", "control": arms[0]}],
    }


def test_a_published_table_gives_the_contrasts_that_r_gives(tmp_path):
    table = shared("oracles/statistics/halie.csv")
    expected = json.loads(shared("oracles/statistics/expected.json").read_text())
    families = {
        "welch_quality": ("quality", "welch"),
        "mann_whitney_quality": ("quality", "mann-whitney"),
        "fisher_good": ("good", "fisher"),
        "ols_quality_with_scenario_effects_hc2": ("quality", "ols"),
    }

    ran, out = imported(
        tmp_path,
        table,
        arms=["Jumbo", "Davinci", "InstructBabbage", "InstructDavinci"],
        outcomes=[{"name": "quality", "primary": True}, {"name": "good"}],
        contrasts=[
            {"outcome": outcome, "control": "Jumbo", "test": test, "family": family}
            for family, (outcome, test) in families.items()
        ],
    )

    assert "47 in 'Jumbo'" in ran.stdout
    assert str(out / "report.html") in ran.stdout
    rows = {(row["family"], row["arm"]): row for row in read_csv(out / "contrasts.csv")}
    assert len(rows) == 12
    for family in families:
        for theirs in expected[family]:
            ours = rows[family, theirs["arm"]]
            if "se" in theirs:
                ours["se"] = float(ours["estimate"]) / float(ours["statistic"])
            for key in theirs.keys() - {"arm", "control"}:
                assert float(ours[key]) == pytest.approx(theirs[key], abs=1e-6), (family, key)
            assert ours["exploratory"] == "true"
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["source"] == {
        "name": "halie.csv",
        "sha256": file_digest(table),
        "panel_sha256": None,
    }
    assert manifest["files"]["import-notes.txt"] == file_digest(out / "import-notes.txt")
    assert "not preregistered here" in report(out).get_text()


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([], "no values"),
        ([("a", 1), ("a", 2)], "b has no values"),
        ([("a", 1), ("b", 1)] * 2, "no variance"),
    ],
)
def test_a_table_with_nothing_to_compare_still_gives_a_report(tmp_path, rows, reason):
    table = written(tmp_path / "t.csv", [("arm", "gift"), *rows])

    _, out = imported(tmp_path, table, **one_outcome(["a", "b"]))

    assert reason in read_csv(out / "contrasts.csv")[0]["note"]
    assert reason in report(out).get_text()


def test_a_panel_gets_verdicts_and_hostile_arm_names_stay_text(tmp_path):
    scores = [(arm, 5 * at + n % 3) for at, arm in enumerate(HOSTILE) for n in range(9)]
    table = written(tmp_path / "t.csv", [("arm", "gift"), *scores])
    played = [("arm", "gift", "simulator"), *((*row, "@sim") for row in scores)]

    ran, out = imported(
        tmp_path,
        table,
        *("--panel", written(tmp_path / "panel.csv", played)),
        **one_outcome(HOSTILE, smallest_effect=1),
        simulators=[{"name": "@sim", "family": "Qwen", "use": "held-out"}],
    )

    assert "Read 27 simulated episodes of 1 simulator" in ran.stdout
    source = json.loads((out / "manifest.json").read_text())["source"]
    assert source["panel_sha256"] == file_digest(tmp_path / "panel.csv")
    for name in ("participants.csv", "panel.csv"):
        assert {row["arm"] for row in read_csv(out / name)} == {f"'{HOSTILE[0]}", *HOSTILE[1:]}
    page = report(out)
    assert page.script is None
    assert all(arm in page.get_text() for arm in HOSTILE)
    assert f"{HOSTILE[1]} against {HOSTILE[0]}: transferred." in page.get_text()


def test_a_refusal_leaves_no_folder(tmp_path):
    table = written(tmp_path / "t.csv", [("arm", "gift"), ("a", -99)])

    ran, _ = imported(tmp_path, table, **one_outcome(["a", "b"], minimum=0))

    assert ran.status == 1
    assert "Line 2: '-99' is out of range, which is at least 0" in ran.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p.toml", "t.csv"]
