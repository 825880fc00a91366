import asyncio
import os

import pytest

from app.recruiting.prolific.client import Client, ProlificError
from study.common.errors import UserError
from study.common.proxies import proxy_for
from study.dialogue.client import Connections
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import ModelError
from study.dialogue.remedies import explained
from tests.study.dialogue.test_client import reply
from tests.support.model_stand_in import default_reply
from tests.support.proxy import proxy_to, tls_for


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxied(stand_in, monkeypatch):
    """What the proxy has been asked."""
    with proxy_to(stand_in.url) as (port, heads):
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://me:hunter2@127.0.0.1:{port}")
        yield heads


def test_a_model_is_reached_through_the_proxy_unless_it_is_on_this_machine(stand_in, proxied):
    far = reply(Endpoint(url="http://models.invalid/v1", model="m"))
    near = reply(stand_in.endpoint("m"))

    assert far.text == near.text == default_reply("m")
    [head] = proxied
    assert head.startswith("POST http://models.invalid/v1/chat/completions")
    assert "Proxy-Authorization: Basic bWU6aHVudGVyMg==" in head


def test_the_proxy_sees_no_key_for_https_and_its_password_is_in_no_error(proxied, monkeypatch):
    monkeypatch.setenv("A_KEY", "sesame")

    with pytest.raises(ModelError, match="the proxy answered HTTP 407") as model:
        reply(Endpoint(url="https://models.invalid/v1", model="m", api_key_env="A_KEY"), 1)
    with pytest.raises(ProlificError, match="Check HTTPS_PROXY") as recruiter:
        Client("https://recruiter.invalid/api", "sesame", attempts=1).send_once("POST", "pay/")

    assert [head.split()[:2] for head in proxied] == [
        ["CONNECT", "models.invalid:443"],
        ["CONNECT", "recruiter.invalid:443"],
    ]
    assert "sesame" not in "".join(proxied)
    assert "hunter2" not in f"{model.value} {recruiter.value}"
    assert not recruiter.value.in_doubt
    far = Endpoint(url="https://models.invalid/v1", model="m")
    assert "HTTPS_PROXY" in str(asyncio.run(explained(model.value, Connections(), far)))


def test_a_tunnel_carries_requests_to_a_server_that_is_trusted(stand_in, monkeypatch, tmp_path):
    server, trusting = tls_for("far.invalid", tmp_path)
    endpoint = Endpoint(url="https://far.invalid/v1", model="m", api_key_env="A_KEY")
    monkeypatch.setenv("A_KEY", "sesame")
    with proxy_to(stand_in.url, server) as (port, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{port}")
        with pytest.raises(ModelError, match="certificate"):
            reply(endpoint, 1)
        # Each library's copy of the system's certificates is made once for the process.
        monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
        monkeypatch.setattr("app.recruiting.prolific.client._tls", lambda: trusting)

        assert reply(endpoint, 1).text == default_reply("m")
        assert Client("https://far.invalid/v1", "sesame").get("models")["object"] == "list"

    [sent] = [request.headers for request in stand_in.requests]
    assert (sent["Authorization"], sent["Proxy-Authorization"]) == ("Bearer sesame", None)
    assert [head.split()[:2] for head in heads] == [["CONNECT", "far.invalid:443"]] * 3
    assert "sesame" not in "".join(heads)


@pytest.mark.parametrize(
    ("url", "is_direct"),
    [
        ("https://models.invalid/v1", False),
        ("https://gpu.lab.invalid:8443/v1", True),
        ("https://notlab.invalid/v1", False),
        ("https://10.1.2.3/v1", True),
        ("https://11.1.2.3/v1", False),
        ("https://localhost:8000/v1", True),
        ("https://127.0.0.2/v1", True),
        ("https://[::1]:8000/v1", True),
        ("http://models.invalid/v1", True),
    ],
)
def test_which_addresses_bypass_the_proxy(monkeypatch, url, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", "other.invalid, .lab.invalid,10.0.0.0/8")

    assert proxy_for(url) == (None if is_direct else "http://proxy.invalid:3128")


@pytest.mark.parametrize("proxy", ["socks5://me:hunter2@proxy.invalid", "http://me:hunter2@:x"])
def test_a_proxy_that_cannot_be_used_is_named_and_not_quoted(monkeypatch, proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy)

    with pytest.raises(UserError, match="HTTPS_PROXY is not") as refusal:
        proxy_for("https://models.invalid/v1")

    assert "hunter2" not in str(refusal.value)
