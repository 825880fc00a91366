import shutil

import pytest
import tomli_w

from tests.support.protocols import ARMS, protocol_data
from tests.support.seeds import copy_shipped

NEW = "/admin/new-study"


def toml(**changes):
    return tomli_w.dumps(protocol_data(**changes), multiline_strings=True)


def create(researcher, content=None, **boxes):
    researcher.get(NEW)
    files = content is not None and {"file": ("mine.toml", content)}
    return researcher.fill("main form", {"name": "fresh"} | boxes, files or None)


def test_a_study_starts_from_a_built_in_protocol_with_its_weights_in_store(site):
    create(site.researcher("editor"))

    assert site.protocol("fresh").name == "fresh"
    assert site.protocol("fresh").arm_names == ["base", "single", "verbalized", "co-training"]
    # Four arms and three simulators.
    assert len(site.settings.model_store.names()) == 7


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_study_starts_from_a_file_as_any_editor_saves_it(site, encoding):
    content = toml(title="Überzeugung").replace("\n", "\r\n").encode(encoding)

    create(site.researcher(), content, start="upload")

    assert site.protocol("fresh").title == "Überzeugung"
    assert "\r" not in site.protocol("fresh").pages.consent


def test_a_copy_keeps_its_weights_when_the_run_has_gone(site, home):
    copy_shipped("single", home / "runs" / "mine")
    arms = [{"name": ARMS[0], "run": "mine"}, {"name": "base", "run": "demo/base"}]
    researcher = site.researcher()
    create(researcher, toml(arms=arms).encode(), start="upload", name="first")
    shutil.rmtree(home / "runs")

    create(researcher, start="copy", source="first")
    researcher.edit("arms", {"arms.0.name": "renamed"}, study="fresh")

    assert site.protocol("fresh").arm_names == ["renamed", "base"]
    assert site.protocol("first").arm_names == [ARMS[0], "base"]


def test_a_download_uploads_as_the_same_protocol(site):
    site.draft_study()
    researcher = site.researcher()

    content = researcher.get("/admin/studies/persuasion/protocol.toml").content
    create(researcher, content, start="upload")

    assert site.protocol("fresh") == site.protocol().model_copy(update={"name": "fresh"})
    assert ("owner", "downloaded", "protocol.toml") in site.log()


def test_a_bad_upload_changes_nothing_and_says_why(site):
    site.draft_study()
    researcher = site.researcher()
    before = site.protocol(), site.log()
    uploads = {
        "Choose a protocol's TOML file": None,
        "title: this key is required": b"",
        "not valid TOML": b"title = ",
        "not UTF-8": b"PK\x03\x04\xff\xfe\x00\x81",
        "Did you mean 'title'": toml(titel="x").encode(),
        "Upgrade sim2human": toml(format=2).encode(),
        "is not a run": toml(arms=[{"name": name, "run": "gone"} for name in ARMS]).encode(),
        "too deep": b"a = " + b"[" * 5000,
        "number too long": b"a = " + b"9" * 5000,
        "The limit is 1 MB": b"#" * 1_000_001,
    }

    for message, content in uploads.items():
        assert create(researcher, content, start="upload").status_code in (413, 422)
        assert message in researcher.text
        researcher.get("/admin/studies/persuasion/protocol")
        files = None if content is None else {"file": ("mine.toml", content)}
        researcher.fill("form[action$=upload-protocol]", files=files)
        assert message in researcher.text

    assert (site.protocol(), site.log()) == before


def test_an_upload_does_not_overwrite_an_edit_that_its_page_had_not_seen(site):
    site.draft_study()
    uploader, files = site.researcher(), {"file": ("mine.toml", toml(title="Uploaded").encode())}
    uploader.get("/admin/studies/persuasion/protocol")
    site.researcher("editor").edit("sample", {"sample.target": "80"})

    uploader.fill("form[action$=upload-protocol]", files=files)
    assert "Someone else has changed" in uploader.text
    assert site.protocol().sample.target == 80

    uploader.fill("form[action$=upload-protocol]", files=files)
    assert site.protocol().title == "Uploaded"


@pytest.mark.parametrize(
    ("name", "message"), [("My study", "lower-case"), ("persuasion", "Another study")]
)
def test_a_bad_name_keeps_the_form(site, name, message):
    site.draft_study()
    researcher = site.researcher()

    create(researcher, name=name, start="copy")

    assert message in researcher.errors["name"]
    assert researcher.boxes("main form")["start"] == ["copy"]


def test_a_study_that_is_not_running_can_be_archived_and_brought_back(site):
    site.open_study(name="running")
    site.draft_study()
    researcher = site.researcher()

    def archived():
        researcher.get("/admin")
        return [link["href"] for link in researcher.page.select("details .study-link")]

    researcher.get("/admin/studies/persuasion")
    form = researcher.boxes("form[action$=archive]")
    assert researcher.post("/admin/studies/running/archive", **form).status_code == 422
    researcher.post("/admin/studies/persuasion/archive", **form)
    assert archived() == ["/admin/studies/persuasion"]
    researcher.get("/admin/studies/persuasion")
    researcher.fill("form[action$=archive]")
    assert archived() == []
