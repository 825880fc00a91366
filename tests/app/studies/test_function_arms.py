"""Python arms in a study: the guide's, who may choose the code, and what is said of it."""

import json
import shlex

import pytest
import tomli_w
from bs4 import BeautifulSoup

from app.jobs import processes
from app.storage.tables import Status
from app.studies import lifecycle, registration
from app.studies.snapshot import take_snapshot
from study.common.errors import UserError
from study.reports.report import report_page
from tests.support import panel
from tests.support.agents import guide_arms, guide_blocks
from tests.support.cli import sim2human
from tests.support.protocols import ARMS, protocol_data, write_protocol
from tests.support.receipt_runs import receipt_of
from tests.support.site import read_csv

REFUSED = "console can't add or change an arm's code"


def test_the_guides_agent_goes_through_the_guides_rehearsal(tmp_path, stand_in, monkeypatch):
    guide_arms(tmp_path)
    monkeypatch.chdir(tmp_path)
    # The stand-in plays the participants, in place of a model that takes minutes.
    monkeypatch.setattr(processes, "can_run_models", lambda: True)
    for method in ("url", "wait_for"):
        monkeypatch.setattr(processes.LocalServer, method, lambda *_: stand_in.url)
    command = guide_blocks("")[0].splitlines()[1]

    result = sim2human(*shlex.split(command)[1:])

    assert result.status == 0, result.stderr
    assert len(guide_blocks("python")[0].splitlines()) < 20
    out = tmp_path / "rehearsal"
    assert [row["status"] for row in read_csv(out / "participants.csv")] == ["completed"] * 4
    texts = {one.name: one.read_text(errors="replace") for one in out.rglob("*.*")}
    said = "".join(texts.values())
    assert "You said: " in said
    assert "A museum is good when it rains." in said
    assert "agent.py:attentive@" in texts["receipt.json"]
    assert [name for name, text in texts.items() if str(tmp_path) in text] == []
    assert sim2human("verify", out).status == 0


def test_a_study_plays_its_panel_serves_people_and_notices_changed_code(site):
    data = panel.two_arms(site.model_url, arms=guide_arms(site.folder))
    agent = site.folder / "agent.py"
    source = agent.read_text().replace(
        "    turn =", "    assert messages[-1]['content'] != 'Break', 'Own words'\n    turn ="
    )
    agent.write_text(source)
    panel.create(site, data)
    registration.register(site.database, site.local, "persuasion", actor="test")
    site.move(Status.OPEN)
    panel.play(site)

    person = site.person().reach_chat().chat("Hello", "Break")

    assert person.step == "exit"
    assert person.code
    assert not any(word in person.received for word in ("Own words", "Assertion", "agent.py"))
    [row] = site.rows()
    assert (row["stop_reason"], row["donation"]) == ("server_error", "")
    with site.database.read() as db:
        played = take_snapshot(db, lifecycle.find(db, "persuasion")).panel
    assert sorted(row["arm"] for row in played if row["donation"] is not None) == sorted(
        ARMS[:2] * 2
    )

    agent.write_text(source + "# Edited\n")
    assert "not open just now" in site.person().text
    site.move(Status.PAUSED)
    with pytest.raises(UserError, match="not the code that the study has") as refusal:
        registration.open_study(site.database, site.local, "persuasion", actor="test")
    registered = site.protocol().functions
    assert panel.amend(site, data | {"title": "Another title"}).status == 0
    assert site.protocol().functions == registered

    for arm in data["arms"]:
        arm["function"]["sha256"] = str(refusal.value).split('"')[1]
    assert "function › sha256" in panel.amend(site, data).stdout
    site.move(Status.OPEN)
    assert len(site.person().reach_chat().chat("Hello").messages) == 3


def test_the_console_edits_around_a_function_and_never_chooses_one(site, home):
    panel.create(site, protocol_data(site.model_url, arms=guide_arms(site.folder)))
    first, second = site.protocol().functions
    allowed = set((home / "functions").iterdir())
    researcher = site.researcher()
    other = json.dumps(first.model_dump() | {"name": "other"})
    upload = site.protocol().model_dump(exclude_none=True)

    for changes in (
        {"arms.0.function": other},
        {"arms.0.function": first.model_copy(update={"python": "/bin/sh"}).model_dump_json()},
        {"arms.0.function": second.model_dump_json()},
        {"arms.0.function": other, "arms.0.name": "renamed"},
    ):
        researcher.edit("arms", changes)
        assert REFUSED in researcher.errors["arms.0.function"]
    researcher.get("/admin/new-study")
    file = {"file": ("p.toml", tomli_w.dumps(upload))}
    researcher.fill("main form", {"name": "new", "start": "upload"}, files=file)
    assert REFUSED in researcher.errors["file"]
    upload["arms"][0]["function"]["name"] = "other"
    researcher.get("/admin/studies/persuasion/protocol")
    researcher.fill("[action$=upload-protocol]", files={"file": ("p.toml", tomli_w.dumps(upload))})
    assert REFUSED in researcher.page.select_one(".error-summary").text

    researcher.edit("arms", {"arms.1.name": "renamed", "arms.1.prompt": "Be kind."})
    panel.copy_study(researcher)
    assert site.protocol("again").arms[1].prompt == "Be kind."
    assert site.protocol("again").functions == site.protocol().functions == [first, second]

    site.move(Status.REGISTERED)
    researcher.edit("arms", {"arms.0.function": other})
    assert REFUSED in researcher.errors["arms.0.function"]
    assert set((home / "functions").iterdir()) == allowed


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("agent.py:brief", "write ARM=FILE:NAME"),
        ("candidat=agent.py:brief", "no arm 'candidat'"),
        ("candidate=missing.py:brief", "missing.py: No such file"),
        ("candidate=agent:brief", "name a Python file"),
    ],
)
def test_a_wrong_option_is_explained(option, message):
    result = sim2human("study", "check", "chat", "--offline", "--function", option)

    assert result.status == 1
    assert message in result.stderr


def test_the_preflight_says_what_a_function_raised_and_where_its_traceback_is(tmp_path, home):
    arms = guide_arms(tmp_path)
    (tmp_path / "agent.py").write_text("def brief(m): return {}['x']\ndef attentive(m): yield 3")

    result = sim2human("study", "check", write_protocol(tmp_path, protocol_data(arms=arms)))

    [log] = [one for one in home.glob("functions/*.log") if "Traceback" in one.read_text()]
    assert f"brief raised KeyError at agent.py, line 1: 'x'. Its log is {log}." in result.stderr
    assert f"Arm '{ARMS[1]}': agent.py:attentive gave a" in result.stderr


def test_a_wrong_interpreter_is_refused_at_once(tmp_path):
    arms = guide_arms(tmp_path)
    arms[0]["function"]["python"] = ".venv"

    result = sim2human("study", "create", write_protocol(tmp_path, protocol_data(arms=arms)))

    assert f"arms[1].function: {tmp_path / '.venv'} is not a program" in result.stderr


def test_training_that_is_declared_in_the_console_is_shown_as_such_and_warned_of(site):
    simulators = [panel.simulator(site.model_url, name) for name in ("seen", "cousin")]
    simulators.append(panel.simulator(site.model_url, "unseen") | {"family": "other"})
    panel.create(site, panel.two_arms(site.model_url, panel={"simulators": simulators}))
    researcher = site.researcher()
    met = {
        "arms.0.declared.trained_against": "Maker/Model-Seen = Fake",
        "arms.0.declared.selected_on": "/home/ann/chooser = third",
    }
    researcher.edit("arms", met)
    assert "Say how it was trained" in researcher.text

    researcher.edit("arms", met | {"arms.0.declared.condition": "single"})

    assert "holds 'seen' out" in researcher.text
    site.move(Status.REGISTERED)
    with site.database.read() as db:
        snapshot = take_snapshot(db, lifecycle.find(db, "persuasion"))
    receipt = receipt_of(study=snapshot)
    declared, other = receipt["training"]["arms"]
    assert (declared["declared"]["condition"], declared["declared"]["verified"]) == (
        "single",
        False,
    )
    assert "declared" not in other
    assert "/home/ann" not in json.dumps(receipt)
    found = [(one["kind"], one["arms"]) for one in receipt["warnings"] if "arms" in one]
    assert found == [
        ("training_not_known", [ARMS[1]]),
        ("training_declared", [ARMS[0]]),
        ("trained_on_reported", [ARMS[0]]),
        ("family_overlap", [ARMS[0]]),
    ]
    researcher.get("/admin/studies/persuasion/receipt.html")
    assert "single (declared, not verified) trained against Maker/Model-Seen" in researcher.text
    report = " ".join(BeautifulSoup(report_page(snapshot), "html.parser").get_text(" ").split())
    assert report.count("single declared, not verified") == 1
    researcher.get("/admin/studies/persuasion/preregistration.md")
    assert "Declared, and not verified: training condition single;" in researcher.text
    assert "/home/ann" not in researcher.text
