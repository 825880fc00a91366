import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from hatchling.builders.wheel import WheelBuilder

from study.common.spreadsheets import csv_text
from study.export import write_export
from study.export.scripts import TEMPLATES, scripts
from study.export.verify import verify
from study.stats.hypothesis_tests import TESTS
from tests.support.needs import ROOT
from tests.support.synthetic_study import HOSTILE, assert_same_table, read_rows, rerun, study

IMPUTED = "multiple-imputation"


def explained_by_age(snapshot):
    rows = [row | {"shop": row["shop"] and row["age"]} for row in snapshot.participants]
    return replace(snapshot, participants=rows)


def unequal_arms():
    """Arms that need no randomisation test, and arms that take each way of drawing for it."""
    sizes = {"a": 150, "few": 8, "skewed": 45, "many": 150}
    snapshot = study(6, sizes=sizes, missing=IMPUTED, scenarios=1, adjusted=False)
    kept = [one for one in snapshot.design.comparisons if one.outcome == "amount"]
    design = snapshot.design.model_copy(update={"comparisons": kept})
    unknown = snapshot.participants[0] | {"arm": "a", "status": "unrecognised", "included": False}
    return replace(snapshot, design=design, participants=[unknown, *snapshot.participants])


STUDIES = {
    "unequal": unequal_arms(),
    "complete cases": study(1, sizes=dict.fromkeys(HOSTILE, 12) | {"one": 1, "none": 0}),
    "imputed": explained_by_age(study(2, sizes={"NA": 30, "007": 25, "7": 20}, missing=IMPUTED)),
    "sparse": study(3, sizes={"a": 7, "b\r\nc": 6, "+": 3}, missing=IMPUTED, scenarios=1),
    "empty": study(4, sizes={"a": 0, "b": 0}, missing=IMPUTED, adjusted=False),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Only the files that bear on the scripts, since a whole export takes seconds."""
    made = {name: tmp_path_factory.mktemp("an export ") for name in STUDIES}
    for name, snapshot in STUDIES.items():
        rows = [one.row for one in snapshot.analyse().primary]
        files = dict(scripts(snapshot.design))
        files["participants.csv"] = csv_text(snapshot.columns, snapshot.participants)
        files["contrasts.csv"] = csv_text(list(rows[0]), rows)
        for file, text in files.items():
            (made[name] / file).write_bytes(text.encode())
    return made


@pytest.mark.parametrize("name", STUDIES)
def test_r_reproduces_the_contrasts_from_any_folder(folders, name, tmp_path):
    reproduced = rerun(folders[name], "analysis.R", cwd=tmp_path)

    assert_same_table(reproduced, read_rows(folders[name] / "contrasts.csv"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STUDIES)
def test_python_reproduces_the_contrasts_from_any_folder(folders, name):
    (written := folders[name] / "contrasts-reproduced.csv").unlink(missing_ok=True)

    runpy.run_path(str(folders[name] / "analysis.py"), run_name="__main__")

    assert_same_table(read_rows(written), read_rows(folders[name] / "contrasts.csv"))


@pytest.mark.parametrize("script", ["analysis.R", "analysis.py"])
def test_a_script_refuses_a_test_that_it_lacks(folders, script, tmp_path):
    shutil.copy(folders["sparse"] / "participants.csv", tmp_path)
    text = (folders["sparse"] / script).read_text(encoding="utf-8")
    (tmp_path / script).write_text(text.replace("ols", "unknown", 1), encoding="utf-8")

    with pytest.raises(AssertionError, match="has a test, unknown, that this script lacks"):
        rerun(tmp_path, script)

    assert not (tmp_path / "contrasts-reproduced.csv").exists()


def test_these_studies_reach_every_kind_of_row(folders):
    rows = [row for folder in folders.values() for row in read_rows(folder / "contrasts.csv")]

    estimated = {(row["test"], row["sample"].endswith("imputed")) for row in rows if row["p"]}
    assert estimated == {
        (name, imputed) for name, test in TESTS.items() for imputed in (False, test.pools)
    }
    claims = {(bool(row["p_randomisation"]), row["significant"]) for row in rows if row["p"]}
    assert claims >= {(False, "true"), (True, "true"), (True, "false")}
    reasons = (
        *("no values", "only one value", "in either arm", "is tied", "told apart"),
        *("too few participants", "no variance is left"),
    )
    assert [one for one in reasons if not any(one in row["note"] for row in rows)] == []


@pytest.mark.parametrize("size", [0, 5])
def test_a_study_from_elsewhere_is_exported_as_such_and_verifies(tmp_path, size):
    snapshot = study(5, sizes=dict.fromkeys(HOSTILE[:2], size))
    design = snapshot.design
    one_outcome = {"outcomes": design.outcomes[:1], "comparisons": design.comparisons[:2]}

    write_export(replace(snapshot, design=design.model_copy(update=one_outcome)), tmp_path)

    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["source"] == {"name": "table.csv", "sha256": "0" * 64, "panel_sha256": None}
    assert (manifest["preregistered_here"], manifest["protocol_sha256"]) == (False, None)
    for name in ("README.md", "analysis.R", "analysis.py"):
        assert "not preregistered here" in (tmp_path / name).read_text(encoding="utf-8")
    checks = {check.name: check for check in verify(tmp_path)}
    assert [name for name, check in checks.items() if check.result == "failed"] == []
    assert checks["contrasts.csv"].result == "passed"
    assert "come from elsewhere" in checks["randomisation"].detail


def test_the_wheel_holds_the_templates():
    packed = {file.path for file in WheelBuilder(str(ROOT)).recurse_included_files()}

    assert {
        str(TEMPLATES / name) for name in ("analysis.R.txt", "analysis.py.txt", "README.md")
    } < packed


def test_the_web_process_can_import_the_export_without_the_numerical_libraries():
    check = "import sys, study.export; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0
