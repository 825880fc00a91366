import io
import zipfile
from pathlib import Path

from app.storage.tables import Study
from tests.support.cli import sim2human
from tests.support.protocols import protocol_data
from tests.support.site import read_csv

FORM = "form[action='/admin/import']"
TABLES = Path(__file__).parents[2] / "study/importing/tables"
TABLE = "arm;quality\nbaseline;1.250\nbaseline;2\ncandidate;4\ncandidate;5\n"


def test_the_console_answers_with_the_export_and_keeps_only_a_log_entry(site, home):
    editor = site.researcher("editor")
    editor.get("/admin")
    editor.get(editor.page.find("a", string="Import a study")["href"])
    files = set(home.rglob("*"))

    answer = editor.fill(FORM, {"decimal": "point"}, files={"table": ("t.csv", TABLE)})

    archive = zipfile.ZipFile(io.BytesIO(answer.content))
    assert ",candidate,baseline,2,2,2.875," in archive.read("contrasts.csv").decode()
    assert "Read 4 participants from t.csv" in archive.read("import-notes.txt").decode()
    assert site.log()[-1] == ("editor", "downloaded", "imported-study.zip")
    assert set(home.rglob("*")) == files


def test_an_error_is_shown_beside_its_box_and_the_protocol_is_kept(site):
    # Errors must survive the journey from the child process.
    site.report_in_a_child_process()
    editor = site.researcher("editor")
    editor.get("/admin/import")
    mine = "# </textarea><b>Mine\r\n" + editor.boxes(FORM)["protocol"]

    for protocol, table, box, message in [
        (mine, None, "table", "Choose the table"),
        (mine + "tset = 1", TABLE, "protocol", "tset: unknown key. Did you mean 'test'?"),
        (mine, "arm,quality\n<i>,1\nbaseline,1\n", "table", "Line 2: '<i>' is not an arm"),
        (mine, "arm\nbaseline\n", "table", "no column 'quality'"),
        (mine, TABLE, "decimal", "could be 1.25 or 1250. Choose the mark"),
    ]:
        files = table and {"table": ("t.csv", table)}
        assert editor.fill(FORM, {"protocol": protocol}, files=files).status_code == 422
        assert list(editor.errors) == [box]
        assert message in editor.errors[box]
        assert editor.boxes(FORM)["protocol"] == protocol


def test_an_export_comes_back_with_the_same_contrasts_and_labels(site, tmp_path, monkeypatch):
    arms = protocol_data(site.model_url)["arms"][:2]
    arms[1]["name"] = "=candidate"
    items = ["naturalness", "manipulated"]
    site.open_study(
        arms=arms,
        scales=[{"name": "liking", "items": items}],
        analysis={"missing": "multiple-imputation"},
        exclusions=[{"signal": "attention_failures", "above": 0}],
    )
    for n in range(7):
        answers = {"naturalness": str(n + 1), "attention": "2" if n else "5"}
        site.person().reach_chat().hurry(f"{n * n / 25:.2f}", **answers)
    site.person().reach_chat()
    leaver = site.person().reach_chat()
    leaver.get(f"{leaver.here}/withdraw")
    leaver.submit()
    monkeypatch.setattr(Study, "simulated", True)
    monkeypatch.setattr(Study, "is_pilot", True)
    first, again = site.export(), tmp_path / "again"

    ran = sim2human(
        "import", first / "participants.csv", "--protocol", first / "protocol.toml", "--out", again
    )

    assert "Read 9 simulated pilot participants" in ran.stdout
    for name in ("contrasts.csv", "contrasts-per-protocol.csv"):
        before = [row | {"exploratory": "true"} for row in read_csv(first / name)]
        assert read_csv(again / name) == before
        assert before[0]["p"]
    kept = ("arm", "status", "simulated", "pilot", "included", "exclusion_reason", "broken_rules")
    people = [
        [[row[column] for column in kept] for row in read_csv(folder / "participants.csv")]
        for folder in (first, again)
    ]
    assert people[0] == people[1]
    assert {"withdrawn", "in_progress"} < {row[1] for row in people[1]}


def test_the_console_reads_a_qualtrics_export_and_refuses_what_the_command_does(site):
    editor = site.researcher("editor")
    editor.get("/admin/import")
    plan = (TABLES / "plan.toml").read_text()

    def sent(name, protocol=plan):
        table = (name, (TABLES / name).read_text().replace(",", "\t").encode("utf-16"))
        return editor.fill(FORM, {"protocol": protocol}, files={"table": table})

    assert sent("repeated-people.csv").status_code == 422
    assert "column 'participant'. One participant" in editor.errors["table"]
    assert sent("qualtrics-previews.csv", "a." * 40_000 + "a = 1").status_code == 422
    assert "a key of over 16 parts" in editor.errors["protocol"]
    archive = zipfile.ZipFile(io.BytesIO(sent("qualtrics-previews.csv").content))
    # R: t.test gives b - a = 2.833333 for the twelve people.
    assert ",b,a,6,6,2.83333" in archive.read("contrasts.csv").decode()
    assert "Left out lines 2, 3, 4: a preview" in archive.read("import-notes.txt").decode()
