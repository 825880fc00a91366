import base64
import csv
import html
import json
import re
import tomllib
import unicodedata
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest
from bs4 import BeautifulSoup

from study.common.spreadsheets import unguarded
from tests.support.identifiers import PLANTED
from tests.support.site import read_csv
from tests.support.synthetic_study import HOSTILE, assert_same_table, rerun

ARMS = {"=1+1", '<b>"中文", \\input{x} $5% é</b>'}


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def readable(content):
    """Undo every encoding that an identifier could hide in."""
    text = re.sub(
        r"base64,([\w+/=]+)",
        lambda found: base64.b64decode(found[1]).decode(errors="replace"),
        content.decode(),
    )
    text = re.sub(r"\\+u([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), text)
    return folded(text + unquote(html.unescape(text)))


def folded(text):
    return unicodedata.normalize("NFKC", text).casefold()


def test_no_planted_identifier_is_in_any_file(exported):
    with ZipFile(exported.with_suffix(".zip")) as archive:
        texts = {name: readable(archive.read(name)) for name in archive.namelist()}

    secrets = [*map(folded, PLANTED.values()), "gpu-7"]
    assert all(folded(part) in folded(whole) for whole, part in PLANTED.items())
    assert [(name, one) for name, text in texts.items() for one in secrets if one in text] == []
    # They did reach every place where they were planted.
    assert {name for name, text in texts.items() if "[phone" in text} >= {
        *("participants.csv", "messages.csv", "transcripts.jsonl", "panel-transcripts.jsonl"),
        *("manifest.json", "preregistration.md", "report.html"),
    }
    assert re.search(r"asked to by\W+id", texts["report.html"])
    assert texts["participants.csv"].count("[id]thanks") >= 2
    assert "marnie@example.com" in texts["messages.csv"]


def test_the_codebook_describes_every_column_and_the_cells_fit_it(exported):
    book = {(row["file"], row["column"]): row for row in read_csv(exported / "codebook.csv")}
    patterns = {"integer": r"-?\d+", "boolean": "true|false", "time": r"20\d\d-.*\+00:00"}
    patterns |= {"number": r"-?[\d.]+(e[+-]\d+)?", "text": r"(?s).*"}

    columns = set()
    for path in exported.glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        columns |= {(path.name, name) for name in header}
        for name, cell in (pair for row in rows for pair in zip(header, row, strict=True)):
            entry = book[path.name, name]
            assert not cell or re.fullmatch(patterns[entry["type"]], cell), entry
            assert entry["type"] != "text" or not re.match(r"\s*[=+\-@]", cell), entry

    assert columns == set(book)
    assert {("codebook.csv", "meaning"), ("ratings.csv", "simulated")} < columns
    assert not any("imported table" in row["meaning"] for row in book.values())
    raw, recoded = (book["participants.csv", name] for name in ("survey_frustration", "calm"))
    assert raw["range"] == "from 1 to 7"
    assert "“How frustrated did you feel?” (1 is “Not at all frustrated”" in raw["meaning"]
    assert "recoded as 8 minus that. It is 1 where this is at least 4" in recoded["meaning"]


def test_names_and_free_text_come_out_as_text(exported):
    def text(name):
        return (exported / name).read_text(encoding="utf-8")

    for name in ("participants.csv", "assignments.csv", "messages.csv", "panel.csv", "arms.csv"):
        assert {unguarded(row["arm"]) for row in read_csv(exported / name)} == ARMS
    for name in ("transcripts.jsonl", "panel-transcripts.jsonl"):
        assert {line["arm"] for line in lines(exported / name)} == ARMS
    assert {arm["name"] for arm in tomllib.loads(text("protocol.toml"))["arms"]} == ARMS
    assert set(json.loads(text("analysis-plan.json"))["arms"]) == ARMS
    # The third participant, who typed the third of these, withdrew.
    typed = set(HOSTILE) - {HOSTILE[2]}
    assert {unguarded(row["text"]) for row in read_csv(exported / "messages.csv")} > typed
    about = {
        unguarded(row["questionnaire_about"]) for row in read_csv(exported / "participants.csv")
    }
    assert about > typed

    for name in ("report.html", "receipt.html"):
        page = BeautifulSoup(text(name), "html.parser")
        assert not page.select("script")
        assert all(arm in page.get_text() for arm in ARMS)
    for figure in exported.glob("*.svg"):
        assert not any(one.tag.endswith("}b") for one in ElementTree.parse(figure).iter())
    assert "\\input" not in text("tables.tex")
    assert not re.search(r"(?<!\\)<(b|script)>", text("preregistration.md"))


def test_the_panel_is_labelled_as_simulated_and_a_failure_is_not_a_zero(exported):
    rows, chats = read_csv(exported / "panel.csv"), lines(exported / "panel-transcripts.jsonl")

    assert [row["simulated"] for row in rows] == ["true"] * 8
    assert [chat["simulated"] for chat in chats] == [True] * 8
    assert (rows[0]["stop_reason"], rows[0]["success"]) == ("server_error", "")
    assert chats[0]["events"] == [{"role": "user", "reason": "server_error", "kind": "failed"}]


@pytest.mark.parametrize("script", ["analysis.R", "analysis.py"])
def test_a_script_reproduces_the_contrasts_from_the_participants_alone(exported, tmp_path, script):
    for name in (script, "participants.csv"):
        (tmp_path / name).write_bytes((exported / name).read_bytes())

    reproduced = rerun(tmp_path, script)

    assert_same_table(reproduced, read_csv(exported / "contrasts.csv"))
    assert all(row["p"] for row in reproduced)
