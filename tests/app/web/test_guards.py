import socket

import httpx
import pytest

from app.recruiting.prolific.entry import PREVIEWS_AN_HOUR
from app.web.middleware import guards
from tests.support.cli import sim2human
from tests.support.crowd.served import Served
from tests.support.site import Site


def answer_to(url, *parts):
    """Send the start of a request, and return the answer that comes without the rest."""
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as line:
        line.sendall(b"".join(parts))
        answer = b""
        while b"</html>" not in answer and (part := line.recv(65536)):
            answer += part
        return answer.decode()


def test_every_kind_of_answer_has_the_strict_headers(site, monkeypatch):
    site.open_study()
    person = site.person().reach_chat()
    paths = ("/", person.here, f"{person.here}/reply", "/nowhere", "/static/style.css", "/admin")
    answers = [httpx.get(site.url + path) for path in paths]
    monkeypatch.setattr("app.participants.journey.current_step", None)
    answers.append(httpx.get(site.url + person.here))

    assert [one.status_code for one in answers] == [200, 200, 200, 404, 200, 303, 500]
    for answer in answers:
        policy = answer.headers["content-security-policy"]
        assert policy.startswith("default-src 'none';")
        assert "unsafe" not in policy
        assert answer.headers["referrer-policy"] == "no-referrer"
        assert "strict-transport-security" not in answer.headers


@pytest.mark.parametrize(
    ("headers", "secure"),
    [({}, False), ({"X-Forwarded-Proto": "https"}, True), ({"Host": "study.example.org"}, True)],
)
def test_behind_a_proxy_the_cookie_is_secure(stand_in, tmp_path, monkeypatch, headers, secure):
    monkeypatch.setenv("SIM2HUMAN_PUBLIC_URL", "https://Study.example.org/")
    with Site(tmp_path, stand_in.url) as site:
        answer = httpx.post(site.url + site.sign_in_link(), headers=headers)

    flags = answer.headers["set-cookie"].lower().split("; ")
    assert {"httponly", "samesite=lax", "path=/admin"} <= set(flags)
    assert ("secure" in flags) == ("strict-transport-security" in answer.headers) == secure
    assert answer.headers["location"] == "/admin"


def test_a_real_server_refuses_long_headers_and_believes_only_its_own_proxy(home, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_TRUSTED_PROXIES", "192.0.2.0/24")
    with Served(home) as served:
        claimed = httpx.get(served.url, headers={"X-Forwarded-Proto": "https"})
        long = answer_to(served.url, b"GET / HTTP/1.1\r\nCookie: ", b"a" * 65_000, b"\r\n\r\n")
        endless = answer_to(served.url, b"GET / HTTP/1.1\r\nCookie: ", b"a" * 512_000)
        usual = httpx.get(served.url, headers={"Cookie": "a" * 60_000})

    assert "strict-transport-security" not in claimed.headers
    assert "over 64 kB" in long
    assert "over 64 kB" in endless
    assert usual.status_code == 200


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PUBLIC_URL", "study.example.org"),
        ("PUBLIC_URL", "https://example.org/study"),
        ("TRUSTED_PROXIES", "proxy"),
        ("LOG_LEVEL", "loud"),
    ],
)
def test_a_setting_that_would_not_work_is_refused_at_the_start(monkeypatch, name, value):
    monkeypatch.setenv(f"SIM2HUMAN_{name}", value)

    result = sim2human("serve", "--port", 0)

    assert result.status == 1
    assert f"SIM2HUMAN_{name}" in result.stderr


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(site):
    head = b"POST /p/x/messages HTTP/1.1\r\nHost: a\r\nContent-Length: 900000000\r\n\r\n"
    assert "The limit is 1 MB" in answer_to(site.url, head)

    unannounced = httpx.post(f"{site.url}/p/x/messages", content=iter([b"a" * 600_000] * 2))
    crowded = httpx.post(f"{site.url}/p/x/messages", content=b"a&" * 10_000)
    assert (unannounced.status_code, crowded.status_code) == (413, 413)


@pytest.mark.parametrize("boundary", ["", "; boundary=x"])
def test_a_damaged_upload_is_refused_with_advice(site, boundary):
    headers = {"Content-Type": f"multipart/form-data{boundary}"}

    answer = httpx.post(f"{site.url}/p/x/messages", content=b"--y\r\nhalf", headers=headers)

    assert answer.status_code == 400
    assert "That upload was damaged" in answer.text


@pytest.mark.parametrize(("parts", "status"), [(1000, 404), (1001, 400)])
def test_an_upload_of_too_many_parts_is_refused(site, parts, status):
    fields = [("text", (None, "a"))] * parts

    assert httpx.post(f"{site.url}/p/x/problem", files=fields).status_code == status


def test_text_that_is_sent_unescaped_is_read_as_utf_8(site):
    def sign_in(name):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return httpx.post(f"{site.url}/admin/sign-in", content=b"name=" + name, headers=headers)

    assert 'value="Zoë Zoë \ufffd"' in sign_in(b"Zo\xc3\xab+Zo%C3%AB+\xff").text
    assert sign_in("ë".encode() * 400_000).status_code == 413


def test_a_body_that_stops_coming_is_given_up(site, monkeypatch):
    monkeypatch.setattr("app.web.forms.BODY_SECONDS", 0.1)
    head = b"POST /p/x/messages HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\ntext"

    assert answer_to(site.url, head).startswith("HTTP/1.1 408")


def test_a_flood_is_refused_for_that_person_alone_and_loses_nothing(site, monkeypatch):
    site.open_study()
    # So that the allowance does not come back while the test runs.
    monkeypatch.setattr(guards, "A_SECOND", 0.001)
    monkeypatch.setattr(guards, "BURST", 30)
    flooder, neighbour = site.person().reach_chat(), site.person().reach_chat()

    with httpx.Client(base_url=site.url) as http:
        for path in (flooder.here, flooder.link):
            statuses = [http.get(path).status_code for _ in range(32)]
            assert (statuses[0] < 400, statuses[-1]) == (True, 429)
    flooder.stream(f"{flooder.here}/messages", {"text": "Hello", "turn": "1"})

    assert flooder.response.headers["retry-after"] == "5"
    assert "too many requests" in flooder.response.json()["problem"]
    assert len(neighbour.chat("Hello").messages) == 3
    assert [row["user_messages"] for row in site.rows()] == ["0", "1"]


def test_the_allowance_comes_back_at_its_stated_rate(monkeypatch):
    limit, scope = guards.RateLimiter(), {"path": "/p/token"}
    for now, allowed in ((0, 300), (2, 10), (10_000, 300)):
        monkeypatch.setattr(guards, "time", type("Clock", (), {"monotonic": lambda now=now: now}))
        assert sum(limit.allows(scope) for _ in range(1000)) == pytest.approx(allowed, abs=1)


def test_previews_by_link_are_limited_and_people_are_not(site):
    site.open_study()
    with httpx.Client(base_url=site.url) as http:
        statuses = [
            http.get(site.link(submission=f"preview-{number}")).status_code
            for number in range(PREVIEWS_AN_HOUR + 1)
        ]

    assert statuses == [303] * PREVIEWS_AN_HOUR + [429]
    assert site.person().step == "consent"
