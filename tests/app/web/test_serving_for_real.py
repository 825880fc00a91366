"""`sim2human serve` as a process: stopping it, its workers, its log, its metrics and its disk."""

import json
import os
import random
import resource
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cli import sim2human
from tests.support.crowd.served import Served
from tests.support.model_stand_in import Text
from tests.support.postgres import Postgres
from tests.support.protocols import ARMS
from tests.support.site import Person, Site, Visitor, wait_until

LINK = f"/s/persuasion?PROLIFIC_PID={'a' * 24}&STUDY_ID={'b' * 24}&SESSION_ID={'c' * 24}"


def chatting(served):
    return Person(served, LINK).reach_chat()


def scrape(url):
    page = httpx.get(f"{url}/metrics", headers={"Authorization": "Bearer sesame"}).text
    assert not any(arm in page for arm in ARMS)
    samples = (one for family in text_string_to_metric_families(page) for one in family.samples)
    return {(one.name, *sorted(one.labels.values())): one.value for one in samples}


def refuses_connections(url):
    try:
        httpx.get(url, timeout=1)
    except httpx.TransportError as error:
        return isinstance(error, httpx.ConnectError)
    return False


@pytest.mark.parametrize("workers", [1, 2])
def test_a_shutdown_lets_a_reply_finish_and_leaves_no_process(home, stand_in, postgres, workers):
    served = Served(home, database_url=postgres.new_database(), workers=workers)
    served.open_study(stand_in.url)
    with served, ThreadPoolExecutor(1) as pool:
        person, processes = chatting(served), served.worker_processes()
        stand_in.queue(reply := Text("One two three.", threading.Event()))
        streaming = pool.submit(person.send_streamed, "Why?")
        assert reply.paused.wait(30)

        served.process.send_signal(signal.SIGTERM)
        wait_until(lambda: refuses_connections(served.url))
        reply.resume.set()

        *_, (_, conversation), last = streaming.result()
        assert ("One two three." in conversation, last) == (True, ("done", ""))
        assert served.process.wait(60) == 0
    assert not any(one.is_running() for one in processes)
    assert (served.log.read_text(), len(stand_in.requests)) == ("", 2)


def test_workers_are_replaced_share_their_metrics_and_end_with_their_supervisor(
    home, stand_in, postgres, monkeypatch
):
    monkeypatch.setenv("SIM2HUMAN_METRICS_TOKEN", "sesame")
    served = Served(home, database_url=postgres.new_database(), workers=2)
    served.open_study(stand_in.url)
    with served:
        person = chatting(served).chat("One")
        for worker in served.worker_processes():
            worker.kill()

        assert len(person.chat("Two").messages) == 5
        assert scrape(served.url)["sim2human_replies_total", "said"] == 3

        workers = served.worker_processes()
        served.process.kill()
        _, left = psutil.wait_procs(workers, timeout=30)
    assert len(workers) == 2
    assert [one for one in left if one.status() != psutil.STATUS_ZOMBIE] == []


def test_several_workers_on_sqlite_are_refused():
    result = sim2human("serve", "--port", 0, "--workers", 2)

    assert (result.status, "need PostgreSQL" in result.stderr) == (1, True)


def test_metrics_need_their_token_and_name_no_arm_or_person(site, monkeypatch):
    site.open_study()
    assert Visitor(site).get("/metrics").status_code == 404
    monkeypatch.setenv("SIM2HUMAN_METRICS_TOKEN", "sesame")
    for header in (b"", b"Bearer", b"Bearer sesam\xe9", b"Basic sesame"):
        assert (
            httpx.get(f"{site.url}/metrics", headers={"Authorization": header}).status_code == 401
        )
    before = scrape(site.url)

    person = site.person().reach_chat().chat("Hello")

    after, sent = scrape(site.url), ("sim2human_requests_total", "/p/{token}/messages", "303")
    assert after[sent] - before.get(sent, 0) == 1
    assert after["sim2human_participants", "in_progress", "persuasion"] == 1
    assert (after["sim2human_ready",], after["sim2human_replies_owed",]) == (1, 0)
    assert person.here not in str(after)


def test_the_log_is_json_and_has_no_words_or_ids_even_in_an_error(home, stand_in, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_LOG_LEVEL", "debug")
    served = Served(home)
    served.open_study(stand_in.url)
    with served:
        person = chatting(served).chat("My secret")
        with served.write() as db:
            damage = "UPDATE events SET event = replace(event, 'said', 'My secret')"
            db.connection().exec_driver_sql(damage)
        assert person.get(person.here).status_code == 500

    log = served.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    assert {"route": "/p/{token}/messages", "status": 303} in [
        {key: line.get(key) for key in ("route", "status")} for line in lines
    ]
    [failure] = [line for line in lines if line["level"] == "error"]
    assert failure["error"] == "ValidationError"
    assert any("tables.py" in frame for frame in failure["trace"])
    for private in ("secret", person.here[3:], "a" * 24, "c" * 24, "127.0.0.1", *ARMS):
        assert private not in log


@pytest.mark.usefixtures("postgres")
def test_readiness_follows_the_database(stand_in, tmp_path, monkeypatch):
    with Postgres() as server:
        monkeypatch.setenv("SIM2HUMAN_DATABASE_URL", server.new_database())
        with Site(tmp_path, stand_in.url) as site:
            site.open_study()
            person = site.person().reach_chat()
            stand_in.queue(reply := Text("Kept through it.", threading.Event()))
            person.send("Why?")
            assert reply.paused.wait(30)

            server.crash()
            reply.resume.set()
            assert person.get("/healthz").status_code == 503
            assert "database is not working" in person.reload().text

            server.start()
            wait_until(lambda: person.get("/healthz").status_code == 200, every=0.2)
            assert person.reload().read_reply().messages[-1] == "Kept through it."
    assert len(stand_in.requests) == 2


@pytest.fixture(params=["a real disk", "a limit on files"])
def disk(request, home):
    """Yield a function that takes all of a server's free space, or gives it back."""
    if request.param == "a limit on files":

        def set_full(served, full):
            size = 1 if full else resource.RLIM_INFINITY
            resource.prlimit(
                served.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
            )

        yield set_full
        return
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", home]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")

    def fill(_, full):
        free = os.statvfs(home)
        (home / "filler").write_bytes(b"x" * free.f_bavail * free.f_frsize * full)

    yield fill
    subprocess.run(["umount", "--lazy", home], check=True)


def test_a_full_disk_acknowledges_nothing_and_loses_nothing(home, disk, stand_in, request):
    served = Served(home)
    served.open_study(stand_in.url)
    with served:
        person = chatting(served)
        other = Person(
            served, LINK.replace("a" * 24, "d" * 24).replace("c" * 24, "1" * 24)
        ).reach_chat()
        reader = Person(served, LINK.replace("a" * 24, "e" * 24).replace("c" * 24, "2" * 24))
        stand_in.queue(reply := Text("Written meanwhile.", threading.Event()))
        other.send("Why?")
        assert reply.paused.wait(30)

        disk(served, True)
        reply.resume.set()

        assert person.send_streamed("Not saved", key="k") == []
        assert person.response.status_code == reader.consent().response.status_code == 503
        if "real disk" in request.node.name:
            assert "not saved, because the server's disk is full" in person.response.text
            assert Visitor(served).get("/healthz").text == "the database's disk is full"
            assert "No backup was made" in sim2human("backup", "--out", home / "b.zip").stderr
        assert len(person.reload().messages) == 1

        disk(served, False)

        person.send_streamed("Saved", key="k")
        assert other.reload().read_reply().messages[1:] == ["Why?", "Written meanwhile."]
        served.kill_a_worker(random.Random(0))
        assert person.reload().messages[1] == "Saved"
        assert reader.reload().consent().step == "instructions"
