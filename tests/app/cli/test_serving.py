"""The commands as real processes, from a built wheel and from another folder."""

import os
import re
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from huggingface_hub import try_to_load_from_cache

from study.runs.manifest import open_run
from tests.support.cli import sim2human
from tests.support.crowd.served import Served
from tests.support.needs import ROOT, require
from tests.support.protocols import ARMS
from tests.support.site import Person, Visitor, read_csv

WITHOUT_TORCH = """
from importlib.machinery import PathFinder
find, absent = PathFinder.find_spec, ("torch", "transformers", "peft")
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The unpacked wheel, with nothing of the checkout in it."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def installed(wheel, tmp_path):
    @contextmanager
    def start(*arguments, first=""):
        program = f"import sys\n{first}\nfrom app.cli.main import run\nrun()"
        with subprocess.Popen(
            [sys.executable, "-c", program, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(wheel)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def printed(process, path):
    """Return the origin and the path of the next link to `path` that the process prints."""
    seen = ""
    for line in process.stdout:
        seen += line
        if found := re.search(rf"(http://[\d.:]+)({path}\S+)", line):
            return SimpleNamespace(url=found[1]), found[2]
    pytest.fail(seen)


def model_server(process):
    [child] = [
        one for one in psutil.Process(process.pid).children() if "model-server" in one.cmdline()
    ]
    return child


def test_without_torch_the_app_serves_and_prints_a_one_time_sign_in(installed):
    with installed("serve", "--port", 0, first=WITHOUT_TORCH) as server:
        site, link = printed(server, "/admin/sign-in/")
        researcher = Visitor(site)
        assert researcher.get("/healthz").status_code == 200
        researcher.post(link)
        assert "No studies yet" in researcher.text
        stylesheet = researcher.page.select_one("[rel=stylesheet]")["href"]
        assert researcher.get(stylesheet).status_code == 200

        server.send_signal(signal.SIGINT)

        assert (server.wait(), server.stdout.read()) == (0, "")


def test_without_torch_a_scripted_rehearsal_works_and_the_demo_says_what_it_needs(
    installed, tmp_path
):
    arguments = ("rehearse", "persuasion", "--participants", 4, "--scripted", "--out", "out")
    with installed(*arguments, first=WITHOUT_TORCH) as rehearsal:
        assert rehearsal.wait() == 0, rehearsal.stdout.read()
    assert [row["status"] for row in read_csv(tmp_path / "out/participants.csv")] == [
        "completed"
    ] * 4

    with installed("demo", first=WITHOUT_TORCH) as demo:
        assert "needs the `train` extra" in demo.stdout.read()


@pytest.fixture
def demo_model():
    base = open_run("demo/base").weights(0)
    cached = try_to_load_from_cache(base.base, "model.safetensors", revision=base.revision)
    require(cached or os.environ.get("CI") == "true", f"{base.base}, which `make demo` downloads")


@pytest.mark.downloads
@pytest.mark.usefixtures("demo_model")
def test_workers_share_one_model_server(home, postgres):
    served = Served(home, database_url=postgres.new_database(), workers=2)
    short = {"max_tokens": 8}
    runs = ("demo/base", "demo/single", "demo/verbalized", "demo/population")
    arms = [
        {"name": arm, "run": run, "decoding": short} for arm, run in zip(ARMS, runs, strict=True)
    ]
    with served:
        served.open_study(None, arms=arms)
        link = f"/s/persuasion?PROLIFIC_PID={'a' * 24}&STUDY_ID=1&SESSION_ID={'b' * 24}"

        assert len(Person(served, link).reach_chat().chat("Why?", "And?").messages) == 5

        family = psutil.Process(served.process.pid).children(recursive=True)
        assert [one for one in family if "model-server" in one.cmdline()] == [
            model_server(served.process)
        ]
    assert not any(one.is_running() for one in family)


@pytest.mark.downloads
@pytest.mark.usefixtures("demo_model")
def test_the_demo_chats_with_a_shipped_policy_and_leaves_no_process_behind(installed):
    with installed("demo", "--port", 0) as demo:
        person = Person(*printed(demo, "/s/demo")).reach_chat().chat("What do they do?")
        assert len(person.messages) == 3

        model_server(demo).kill()
        assert len(person.chat("Are you still there?").messages) == 5

        restarted = model_server(demo)
    _, alive = psutil.wait_procs([restarted], timeout=30)
    assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = sim2human("serve", "--port", taken.getsockname()[1])

    assert result.status == 1
    assert "already in use. Choose another --port" in result.stderr
