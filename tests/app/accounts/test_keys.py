"""Each host is a stand-in on loopback, and the key is made up."""

import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import tomli_w

from app.jobs.background import Job
from app.jobs.processes import can_run_models
from app.runs import recipes
from app.settings import Settings
from app.storage.opening import open_database
from app.storage.tables import Status
from study.common.errors import UserError
from study.dialogue.endpoint import Endpoint
from tests.support import panel
from tests.support.cli import sim2human
from tests.support.console_runs import plant
from tests.support.model_stand_in import StandIn
from tests.support.needs import require
from tests.support.protocols import ARMS, protocol_data, write_protocol
from tests.support.released_archive import released_database
from tests.support.site import wait_until

HERE, KEYS = "/admin/studies/persuasion", "/admin/keys"
VARIABLE, SECRET = "MADE_UP_KEY", "made-up-secret"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(VARIABLE, SECRET)


@pytest.fixture
def elsewhere():
    with StandIn() as server:
        yield server


def host(server):
    return server.url.removesuffix("/v1")


def keyed(url, model="m"):
    return {"url": url, "model": model, "api_key_env": VARIABLE}


def keyed_arms(url):
    return [{"name": arm, "endpoint": keyed(url, f"model-{arm}")} for arm in ARMS[:2]]


def keys_seen_by(server):
    return {one.headers["Authorization"] for one in server.requests} - {None}


def press(researcher, address, **fields):
    researcher.get("/admin/account")
    return researcher.post(address, csrf=researcher.boxes("main form")["csrf"], **fields)


def create(site, url):
    """As someone at the command line does."""
    made = sim2human(
        "study", "create", write_protocol(site.folder, protocol_data(arms=keyed_arms(url)))
    )
    assert made.status == 0, made.stderr
    return made


def upload(editor, data):
    editor.get("/admin/new-study")
    file = {"file": ("p.toml", tomli_w.dumps(data))}
    editor.fill("main form", {"name": "persuasion", "start": "upload"}, files=file)


def test_an_editors_draft_gets_no_key_however_it_is_run(site, elsewhere):
    create(site, site.model_url)
    editor = site.researcher("editor")
    editor.edit("arms", {f"arms.{number}.endpoint.url": elsewhere.url for number in (0, 1)})
    # An owner who saves another part has not vouched for the host.
    site.researcher().edit("sample", {"sample.target": "80"})
    editor.get("/admin/new-study?copy=persuasion")
    editor.fill("main form", {"name": "again"})

    told = [press(editor, f"{HERE}/{button}").text for button in ("preflight", "preview")]
    told += [sim2human("study", command, "again").stderr for command in ("check", "register")]

    assert keys_seen_by(elsewhere) == set()
    for text in told:
        assert f"{VARIABLE} is not bound to {host(elsewhere)}" in " ".join(text.split())


def test_an_amendment_from_the_console_takes_no_key_to_a_new_host(site, stand_in, elsewhere):
    create(site, site.model_url)
    for command in ("register", "open"):
        assert sim2human("study", command, "persuasion").status == 0
    editor = site.researcher("editor")

    editor.edit("arms", {"arms.1.endpoint.url": elsewhere.url})
    editor.amend()

    assert (keys_seen_by(stand_in), keys_seen_by(elsewhere)) == ({f"Bearer {SECRET}"}, set())
    moved = protocol_data(arms=[keyed_arms(site.model_url)[0], keyed_arms(elsewhere.url)[1]])
    assert panel.amend(site, moved).status == 0
    assert keys_seen_by(elsewhere) == {f"Bearer {SECRET}"}


@pytest.mark.parametrize("way", ["upload", "run"])
def test_a_panels_simulator_gets_no_key(site, elsewhere, way):
    member = panel.simulator(elsewhere.url) | {"endpoint": keyed(elsewhere.url)}
    data = panel.two_arms(site.model_url, panel={"episodes": 2, "simulators": [member]})
    if way == "run":
        plant(site, "trained", simulators=[member])
        data["arms"][1]["run"], data["panel"] = "trained", {"episodes": 2}
    upload(editor := site.researcher("editor"), data)

    panel.start(editor)
    panel.wait_for_the_end(site)

    assert keys_seen_by(elsewhere) == set()
    assert "is not bound to" in editor.text


def test_neither_the_check_nor_the_job_of_a_consoles_recipe_gets_a_key(site, elsewhere):
    require(can_run_models(), "the train extra")
    simulator = {"name": "hosted", "family": "fake", "endpoint": keyed(elsewhere.url)}
    text = tomli_w.dumps({"extends": "toy/single", "simulator": simulator})

    # A run that is resumed, or a fit, is such a job too. With --check it needs no torch.
    job = Job(site.folder / "job")
    job.launch(["train", str(job.recipe), "--check"], recipe=text)
    with pytest.raises(UserError, match="is not bound to"):
        recipes.checked(recipes.read_pasted(text))

    wait_until(job.ending.exists)
    assert "is not bound to" in job.read_ending()


@pytest.mark.usefixtures("each_database")
def test_an_owner_binds_and_unbinds_a_key_on_the_record(site, stand_in):
    upload(editor := site.researcher("editor"), protocol_data(arms=keyed_arms(site.model_url)))
    for status in (Status.REGISTERED, Status.OPEN):
        site.move(status)
    assert site.person().response.status_code == 503
    assert press(editor, KEYS, variable=VARIABLE, host=host(stand_in)).status_code == 403
    owner = site.researcher()
    owner.get(KEYS)

    owner.fill("#waiting form")
    person = site.person().reach_chat()
    assert keys_seen_by(stand_in) == {f"Bearer {SECRET}"}
    asked = len(stand_in.requests)
    owner.fill("#bound form")
    person.chat("Hello?")

    assert len(stand_in.requests) == asked
    assert [entry for entry in site.log() if "a key" in entry[1]] == [
        ("owner", "bound a key", f"{VARIABLE} to {host(stand_in)}"),
        ("owner", "unbound a key", f"{VARIABLE} from {host(stand_in)}"),
    ]
    owner.fill("#bind", {"variable": SECRET, "host": "example.org"})
    assert set(owner.errors) == {"variable", "host"}
    assert SECRET not in owner.received


def test_a_binding_covers_one_scheme_host_and_port(site):
    """Nothing is sent here. The key is only read."""

    def gets_the_key(url, variable=VARIABLE):
        try:
            return Endpoint(url=url, model="m", api_key_env=variable).api_key() == SECRET
        except UserError as error:
            if "is not bound" not in str(error):
                raise
            return False

    assert sim2human("keys", "bind", VARIABLE, "https://Models.example.org:443/v1/").status == 0

    assert f"{VARIABLE} to https://models.example.org: bound" in sim2human("keys", "list").stdout
    assert gets_the_key("https://models.example.org/v2")
    assert not gets_the_key("https://models.example.org/v1", "NOT_EVEN_SET")
    for other in ("http://{}", "https://{}:8443", "https://{}.example.net", "https://a.{}"):
        assert not gets_the_key(other.format("models.example.org"))
    assert sim2human("keys", "unbind", VARIABLE, "https://models.example.org").status == 0
    assert not gets_the_key("https://models.example.org/v1")


def test_a_bound_host_cannot_redirect_a_request(site, elsewhere):
    class Redirecting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", f"{elsewhere.url}/chat/completions")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        create(site, f"http://127.0.0.1:{server.server_port}/v1")
        told = sim2human("study", "check", "persuasion").stderr
        server.shutdown()

    assert ("HTTP 307" in told, elsewhere.requests) == (True, [])


def test_a_study_from_before_there_were_bindings_keeps_its_key_for_its_own_host(home, elsewhere):
    with closing(sqlite3.connect(released_database(home))) as old, old:
        old.execute(
            "UPDATE protocol_versions SET canonical = json_set(canonical, '$.arms[0].endpoint', "
            "json(?))",
            [json.dumps(keyed(elsewhere.url))],
        )

    with open_database(Settings()):
        assert Endpoint(**keyed(elsewhere.url)).api_key() == SECRET
        with pytest.raises(UserError, match="is not bound"):
            Endpoint(**keyed("https://models.example.org")).api_key()
