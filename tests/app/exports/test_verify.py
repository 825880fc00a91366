"""Each forger recomputes the manifest's hashes, so that those alone would catch nothing."""

import csv
import hashlib
import json
import shutil
from zipfile import ZipFile

import pytest

from study.tasks import TASKS
from tests.app.cli.running import sim2human
from tests.app.site import read_csv

PEOPLE = ("participants.csv", "assignments.csv", "transcripts.jsonl")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def change(folder, name, how):
    """`how` changes the file's rows, or its JSON, in place."""
    path = folder / name
    if path.suffix == ".csv":
        how(rows := read_csv(path))
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    elif path.suffix == ".jsonl":
        how(rows := [json.loads(line) for line in path.read_bytes().splitlines()])
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        how(data := json.loads(path.read_bytes()))
        path.write_text(json.dumps(data))


def set_cell(name, row, **cells):
    return lambda folder: change(folder, name, lambda rows: rows[row].update(cells))


def set_manifest(**facts):
    return lambda folder: change(folder, "manifest.json", lambda data: data.update(facts))


def everywhere(how, names=PEOPLE):
    return lambda folder: [change(folder, name, how) for name in names]


def replace_text(name, old, new):
    def forge(folder):
        content = (folder / name).read_bytes()
        assert old.encode() in content
        (folder / name).write_bytes(content.replace(old.encode(), new.encode()))

    return forge


def swap_arms(rows):
    other = next(row for row in rows[1:] if row["arm"] != rows[0]["arm"])
    rows[0]["arm"], other["arm"] = other["arm"], rows[0]["arm"]


def flip_a_success(rows):
    row = next(row for row in rows if row["success"] == "0.0")
    row["success"] = "1.0"


def other_checkpoint(rows):
    rows[0]["checkpoint"] = str(int(rows[0]["checkpoint"]) % 3 + 1)


def verified(folder, *, rehash=True):
    if rehash:
        hashes = {one.name: sha256(one) for one in folder.iterdir() if one.name != "manifest.json"}
        set_manifest(files=hashes)(folder)
    outcome = sim2human("verify", folder, "--json")
    answer = json.loads(outcome.stdout)
    failed = any(check["result"] == "failed" for check in answer["checks"])
    assert (outcome.status, answer["passed"]) == (int(failed), not failed)
    return {
        check["name"]: " ".join([check["result"], check["detail"], *check["differences"]])
        for check in answer["checks"]
    }


def test_an_honest_export_passes_every_check_as_a_zip(exported):
    outcome = sim2human("verify", exported.with_suffix(".zip"))

    assert outcome.status == 0
    assert outcome.stdout.endswith(" passed, 0 failed, 0 skipped.\n")
    for expected in (
        f"registration.json has the SHA-256 {sha256(exported / 'registration.json')}",
        "passed   randomisation: 13 assignments replayed",
        "passed   contrasts-per-protocol.csv",
        "passed   transfer.csv",
        "What this can't prove",
    ):
        assert expected in outcome.stdout


def test_litter_and_a_rerun_are_no_fault_and_no_script_is_run(copy, tmp_path):
    (copy / "analysis.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    verified(copy)
    for name in (".DS_Store", "._arms.csv", "Thumbs.db", "contrasts-reproduced.csv"):
        (copy / name).touch()
    zipped_again = shutil.make_archive(tmp_path / "again", "zip", tmp_path, copy.name)

    assert all(one.startswith("passed") for one in verified(zipped_again, rehash=False).values())
    assert not (tmp_path / "ran").exists()


def test_changed_missing_and_unlisted_files_are_named(copy):
    (copy / "report.html").write_text("All is well.")
    (copy / "analysis.R").unlink()
    (copy / "notes\npassed \x1b[2J").touch()
    replace_text("arms.csv", "\r\n", "\n")(copy)
    change(copy, "manifest.json", lambda data: data["files"].update({"../outside": "0"}))
    (copy.parent / "outside").touch()

    outcome = sim2human("verify", copy)

    assert outcome.status == 1
    assert [line.strip() for line in outcome.stdout.splitlines()[1:7]] == [
        "FAILED   files: The files are not those that manifest.json lists.",
        "analysis.R is missing",
        "arms.csv has changed in its line endings",
        "report.html has changed",
        "../outside is missing",
        "notes\\npassed \\x1b[2J is not listed",
    ]


FORGERIES = {
    "an arm swapped in the table": (
        everywhere(swap_arms, PEOPLE[:1]),
        {"randomisation": "disagree", "participants": "no transcript"},
    ),
    "an arm swapped everywhere": (everywhere(swap_arms), {"randomisation": "› arm is"}),
    "another checkpoint": (
        everywhere(other_checkpoint, PEOPLE[:2]),
        {"randomisation": "› checkpoint is"},
    ),
    "a participant dropped from the table": (
        everywhere(lambda rows: rows.pop(0), PEOPLE[:1]),
        {"randomisation": "participants.csv lacks", "contrasts.csv": "› n"},
    ),
    "participants dropped everywhere": (
        everywhere(lambda rows: [rows.pop(0) for _ in range(8)]),
        {"randomisation": "Somebody is missing"},
    ),
    "a participant counted twice": (
        everywhere(lambda rows: rows.append(rows[0] | {"participant": "twin"})),
        {"randomisation": "was given 2 times"},
    ),
    "a stratum made up": (
        everywhere(lambda rows: rows[0].update(stratum='["new"]'), PEOPLE[:2]),
        {"randomisation": "does not allow"},
    ),
    "a withdrawal that fits no slot": (
        everywhere(lambda rows: rows[-1].update(scenario="another")),
        {"randomisation": "do not fit"},
    ),
    "a changed outcome": (
        everywhere(flip_a_success, PEOPLE[:1]),
        {"contrasts.csv": "row 2 › estimate is", "transfer.csv": "› people is"},
    ),
    "a changed rating": (
        set_cell("participants.csv", 0, ease="1.25"),
        {"participants": "› ease is 1.25", "contrasts.csv": "row 4"},
    ),
    "someone left out by hand": (
        set_cell("participants.csv", 0, included="false"),
        {"participants": "› included is false, and should be true"},
    ),
    "a changed p": (
        set_cell("contrasts.csv", 1, p_adjusted="0.049"),
        {"contrasts.csv": "row 3 › p_adjusted is 0.049"},
    ),
    "a contrast left out": (
        everywhere(list.pop, ["contrasts-per-protocol.csv"]),
        {"contrasts-per-protocol.csv": "2 rows, and should have 3"},
    ),
    "a changed panel": (set_cell("panel.csv", 2, success="0"), {"transfer.csv": "› panel is"}),
    "a label taken off": (
        set_cell("contrasts.csv", 0, exploratory="false"),
        {"contrasts.csv": "› exploratory is false"},
    ),
    "another seed": (set_manifest(seed="1" * 32), {"seed": "not the registered one"}),
    "the seed held back": (set_manifest(seed=None, status="open"), {"seed": "gives no seed"}),
    "an amendment held back": (set_manifest(amendments=[]), {"registration": "amendment-1.json"}),
    "a changed analysis plan": (
        replace_text("analysis-plan.json", '"ols"', '"welch"'),
        {"analysis plan": "comparisons 2 › test is 'welch', and should be 'ols'"},
    ),
    "a changed protocol": (
        replace_text("protocol.toml", "alpha = 0.05", "alpha = 0.1"),
        {"protocol": "alpha is 0.1"},
    ),
    "a changed registration": (
        replace_text("registration.json", '"alpha":0.05', '"alpha":0.1'),
        {"registration": "registration.json has the SHA-256"},
    ),
    "text among the numbers": (
        set_cell("participants.csv", 3, success="yes"),
        {"results": "participants.csv, row 5 has 'yes' under 'success'"},
    ),
    "a plan of another shape": (
        lambda folder: (folder / "amendment-1.json").write_text('{"protocol": 1}'),
        {"protocol": "not as sim2human writes"},
    ),
    "a later format": (set_manifest(format=2), {"manifest": "Upgrade sim2human"}),
    "a broken manifest": (set_manifest(amendments=3), {"manifest": "amendments"}),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_fails(copy, name, monkeypatch):
    forge, expected = FORGERIES[name]
    if not any(check.endswith((".csv", "results")) for check in expected):
        # These take nearly all of the time.
        monkeypatch.setattr("study.verification.result_checks", lambda _: [])
    forge(copy)

    checks = verified(copy)

    assert checks.get("files", "passed").startswith("passed")
    for check, words in expected.items():
        assert checks[check].startswith("failed"), checks[check]
        assert words in checks[check]


def test_a_secret_seed_and_a_task_that_is_not_installed_are_said_to_be_skipped(copy, monkeypatch):
    (copy / "assignments.csv").unlink()
    set_manifest(seed=None, status="open")(copy)
    monkeypatch.setattr(type(TASKS), "__contains__", lambda *_: False)
    monkeypatch.setattr(type(TASKS), "__getitem__", None)

    checks = verified(copy)

    assert checks["randomisation"] == "skipped The seed is secret until the study closes."
    assert "'customer-service' is not installed" in checks["analysis plan"]
    assert not any(check.startswith("failed") for check in checks.values())


def test_what_is_not_an_export_gets_one_message(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("Not a zip.")
    for name, entries in {
        "large.zip": {"manifest.json": "0" * 101},
        "twice.zip": {"manifest.json": "{}", "../manifest.json": "{}"},
    }.items():
        with ZipFile(tmp_path / name, "w") as archive:
            for entry, text in entries.items():
                archive.writestr(entry, text)
    monkeypatch.setattr("study.verification.export.MAX_ZIP_BYTES", 100)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))

    for name, words in {
        "absent": "There is nothing at",
        "": "has no manifest.json",
        "notes.txt": "Can't unpack",
        "large.zip": "unpack it and give the folder",
        "twice.zip": "two files of one name",
    }.items():
        outcome = sim2human("verify", tmp_path / name, "--json")
        assert (outcome.status, outcome.stdout) == (1, "")
        assert words in outcome.stderr
    assert not any(scratch.iterdir())
