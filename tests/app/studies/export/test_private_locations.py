"""An export says nothing of the folders and servers that a study ran on."""

import hashlib
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from app.storage.tables import Status
from study.common.files import digest
from tests.support.cli import sim2human
from tests.support.console_runs import plant
from tests.support.model_stand_in import StandIn
from tests.support.panel import create, simulator
from tests.support.protocols import protocol_data

BASE = "/home/imogen/models/tiny"
SERVED = "/home/imogen/models/served"
RELEASED = Path(__file__).parents[3] / "released/0.1.0.tar.xz"


@pytest.fixture(autouse=True)
def simulators_are_never_asked(monkeypatch):
    """Their addresses here are other people's, and the preflight would send requests to them."""
    for module in ("app.studies.preflight", "study.protocol.preflight"):
        monkeypatch.setattr(f"{module}.cast_of", lambda *_: [])


def private_protocol(site, url):
    if not (run := site.settings.runs / "imogen/mine").exists():
        manifest = plant(site, "imogen/mine") / "manifest.json"
        manifest.write_text(re.sub('"base": "(?=\\w)', f'"base": "{BASE}-', manifest.read_text()))
    local = {"base": f"{BASE}-stranger", "adapter": str(run / "checkpoints/4")}
    return protocol_data(
        name="persuasion",
        arms=[
            {"name": "aardvark", "run": str(run), "endpoint": {"url": url, "model": "mine"}},
            {"name": "barnacle", "endpoint": {"url": url, "model": SERVED}},
        ],
        panel={
            "simulators": [
                simulator("http://10.1.2.3:8000/v1"),
                {"name": "local", "family": "f", "use": "held-out", "weights": local},
                {"name": "met", "family": "f", "use": "held-out"}
                | {"weights": {"base": f"{BASE}-stranger"}},
                simulator("https://api.openai.com/v1", "public"),
            ]
        },
    )


def run(*arguments):
    result = sim2human(*arguments)
    assert result.status == 0, result.stdout + result.stderr
    return result.stdout


def test_an_export_names_no_folder_or_private_server_and_still_verifies(site, stand_in):
    create(site, private_protocol(site, stand_in.url))
    registered = re.search(
        r"[0-9a-f]{64}", run("study", "register", "persuasion").replace("\n", "")
    )
    site.move(Status.OPEN)
    with StandIn() as moved:
        path = site.folder / "protocol.toml"
        path.write_text(path.read_text().replace(stand_in.url, moved.url))
        run("study", "amend", "persuasion", path, "--reason", f"It moved to {moved.url}.")
        for _ in range(2):
            site.person().reach_chat().hurry()
    run("study", "close", "persuasion")

    export = site.export()

    texts = {path.name: path.read_text(encoding="utf-8") for path in export.iterdir()}
    for page in ("registration/osf", "registration/aspredicted", "registration-2.json"):
        texts[page] = site.researcher().get(f"/admin/studies/persuasion/{page}").text
    guessable = digest([stand_in.url, SERVED])[:24]
    secrets = ("imogen", "127.0.0.1", "10.1.2.3", str(site.settings.home), guessable)
    assert [(name, one) for name, text in texts.items() for one in secrets if one in text] == []
    # The people met the moved server, which was asked for its model by the real name.
    assert {body["model"] for body in moved.bodies[-2:]} == {"mine", SERVED}
    assert hashlib.sha256((export / "registration.json").read_bytes()).hexdigest() == registered[0]
    run("verify", export)
    (amendment,) = json.loads(texts["manifest.json"])["amendments"]
    assert amendment["changes"] == [
        "arms › aardvark › endpoint › url: changed.",
        "arms › barnacle › endpoint › url: changed.",
    ]
    assert "https://api.openai.com/v1" in texts["registration.json"]
    assert "named another model" not in texts["report.html"]
    # The receipt still knows the study's simulator for the one on the run's own panel.
    simulators = json.loads(texts["receipt.json"])["simulators"]
    assert {one["model"] for one in simulators if one["name"] in ("met", "stranger")} == {
        "…/tiny-stranger"
    }


def test_an_exported_protocol_can_be_edited_into_an_amendment(site, stand_in):
    create(site, private_protocol(site, stand_in.url))
    run("study", "register", "persuasion")
    path = shutil.copy(site.export() / "protocol.toml", site.folder / "edited.toml")
    path.write_text(path.read_text().replace("idle_minutes = 20", "idle_minutes = 25"))

    told = run("study", "amend", "persuasion", path, "--reason", "More time.")

    assert [line.strip() for line in told.splitlines() if "›" in line] == [
        "sample › idle_minutes: from “20” to “25”."
    ]


def test_a_study_that_was_registered_whole_hides_only_what_is_new(home, tmp_path, stand_in):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(tmp_path / "sim2human.db", home)
    path = tmp_path / "export/protocol.toml"
    added = '[[panel.simulators]]\nname = "new"\nfamily = "f"\nuse = "held-out"\n'
    added += 'endpoint = { url = "http://10.1.2.3:8000/v1", model = "m" }\n'
    path.write_text(path.read_text().replace("simulators = []\n", "") + added)

    run("study", "amend", "persuasion", path, "--reason", "One more simulator.")
    run("export", "persuasion", "--out", out := tmp_path / "again")

    run("verify", out)
    assert "10.1.2.3" not in (out / "amendment-2.json").read_text()
    changes = json.loads((out / "manifest.json").read_text())["amendments"][-1]["changes"]
    assert changes == ["panel › simulators › new: added."]
