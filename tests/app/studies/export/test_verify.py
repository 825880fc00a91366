import shutil
from zipfile import ZipFile

from study.tasks import TASKS
from tests.support.cli import sim2human
from tests.support.forging import change, remove, replace_text, set_manifest, sha256, verified


def test_an_honest_export_passes_every_check_as_a_zip(exported):
    outcome = sim2human("verify", exported.with_suffix(".zip"))

    assert outcome.status == 0
    assert outcome.stdout.endswith(" passed, 0 failed, 0 skipped.\n")
    for expected in (
        f"registration.json has the SHA-256 {sha256(exported / 'registration.json')}",
        "passed   randomisation: 10 assignments replayed",
        "Those who withdrew (3) have no slot on record, so their assignments are unchecked.",
        "passed   contrasts-per-protocol.csv",
        "passed   transfer.csv",
        "passed   agreement.csv",
        "It was unblinded early, at 20",
        "By arm: 2 in '=1+1', 1 in",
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


def test_a_file_that_every_export_has_is_missed_though_it_is_not_listed(copy, monkeypatch):
    monkeypatch.setattr("study.export.verify.result_checks", lambda _: [])
    remove("codebook.csv", "preregistration.md")(copy)

    assert verified(copy)["files"].endswith("codebook.csv is missing preregistration.md is missing")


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
    monkeypatch.setattr("study.export.verify.reader.MAX_ZIP_BYTES", 100)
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
