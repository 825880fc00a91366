"""A stand-in for Prolific, on loopback, that misbehaves on request.

    submission = prolific.start()
    prolific.complete(submission, site.person(submission.link).reach_chat().finish().code)
    prolific.queue("POST bulk-bonus-payments/{id}/pay/", LostReply())

A call takes the next fault that is queued for it, or is answered by `prolific_rules`.
"""

import base64
import hmac
import json
import re
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.prolific_rules import Refused, Reply, Rules, Submission, new_id

TOKEN = "stand-in-token-0Zq7"
KEYS = "GET /.well-known/study/jwks.json"
PAY = "POST bulk-bonus-payments/{id}/pay/"
HOLDS_A_PLACE = ("RESERVED", "ACTIVE", "AWAITING REVIEW", "APPROVED", "PARTIALLY APPROVED")


@dataclass
class Fail:
    """An error, with nothing done. `body` replaces the usual shape."""

    status: int
    detail: object = "The stand-in refuses."
    body: object = None
    headers: dict = field(default_factory=dict)


def throttle(retry_after="0"):
    return Fail(429, "Request was throttled.", headers={"Retry-After": retry_after})


@dataclass
class LostReply:
    """The connection drops, after the call has had its effect or (`acts=False`) before."""

    acts: bool = True


@dataclass
class Stall:
    """Silence until `resume` is set, and then the usual answer."""

    resume: threading.Event = field(default_factory=threading.Event)
    reached: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class Call:
    # Such as "GET studies/{id}/".
    route: str
    # The JSON body, or else the query.
    sent: dict


@cache
def signing_key(name):
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture
def prolific(monkeypatch):
    with ProlificStandIn() as server:
        monkeypatch.setenv("SIM2HUMAN_PROLIFIC_URL", server.url)
        monkeypatch.setenv("SIM2HUMAN_PROLIFIC_TOKEN", TOKEN)
        yield server


class ProlificStandIn(Rules):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.key_id = "first"
        # When set, every call gets this fault.
        self.outage = None
        self._queues = defaultdict(deque)
        self._stalls = []
        self._lock = threading.RLock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v1/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for stall in self._stalls:
            stall.resume.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def study(self):
        """The study that was created last."""
        return [*self.studies.values()][-1]

    def queue(self, route, *faults):
        assert route in (KEYS, *self.routes())
        self._queues[route] += faults

    def sent(self, route):
        return [call.sent for call in self.calls if call.route == route]

    def start(self, study=None, participant=None, child=None):
        """Have someone take a place. The submission's `link` is the one that they would open."""
        with self._lock:
            study = study or self.study
            submission = Submission(study["id"], participant or new_id(), child=child)
            ours = [one for one in self.submissions.values() if one.study == study["id"]]
            assert study["status"] == "ACTIVE", f"the study is {study['status']}"
            taken = sum(one.status in HOLDS_A_PLACE for one in ours)
            assert taken < study["total_available_places"], "no place is free"
            self.submissions[submission.id] = submission
        submission.link = self.link(submission)
        return submission

    def link(self, submission, *, age=0, key=None, **claims):
        """Fill in the study's link. If it is signed, the arguments can spoil its token."""
        study = self.studies[submission.study]
        values = {
            "PROLIFIC_PID": submission.participant,
            "STUDY_ID": submission.child or submission.study,
            "SESSION_ID": submission.id,
        }
        link = re.sub(r"\{\{%(\w+)%\}\}", lambda name: values[name[1]], study["external_study_url"])
        if not study["is_external_study_url_secure"]:
            return link
        issued = int(time.time()) - age
        usual = {
            "iss": "https://www.prolific.com",
            "iat": issued,
            "exp": issued + 120,
            "aud": link,
            "sub": submission.id,
            "prolific": values | {"workspace_id": self.workspace},
        }
        key = signing_key(key or self.key_id)
        token = jwt.encode(usual | claims, key, "RS256", {"kid": self.key_id})
        return f"{link}&prolific_token={token}"

    def complete(self, submission, code, *, minutes=10):
        with self._lock:
            study = self.studies[submission.study]
            ended = datetime.fromisoformat(submission.started_at) + timedelta(minutes=minutes)
            submission.completed_at = ended.isoformat().replace("+00:00", "Z")
            submission.status, submission.code = "AWAITING REVIEW", code
            known = {one["code"]: one["actions"] for one in study["completion_codes"]}
            actions = [action["action"] for action in known.get(code, [])]
            if "AUTOMATICALLY_APPROVE" in actions:
                self.approve(submission)
            if "REQUEST_RETURN" in actions:
                submission.return_requested = submission.completed_at
            ours = [one for one in self.submissions.values() if one.study == study["id"]]
            finished = sum(one.status in HOLDS_A_PLACE[2:] for one in ours)
            if finished >= study["total_available_places"] and study["status"] == "ACTIVE":
                study["status"] = "AWAITING REVIEW"

    def paid(self, submission):
        """Return all that a submission has been paid, in cents."""
        return submission.reward + sum(submission.bonuses)

    def release(self):
        """Carry out the payments that have waited since `held` was set to a list."""
        with self._lock:
            waiting, self.held = self.held, None
            for work in waiting:
                work()

    def deliver(self, submission, *, age=0, secret=None):
        """Send each subscriber the submission's status, and return their HTTP statuses."""
        event = "submission.status.change"
        about = {"resource_id": submission.id, "participant_id": submission.participant}
        body = json.dumps({"event_type": event, **about, "status": submission.status})
        timestamp = str(int(time.time()) - age)
        digest = hmac.digest(
            (secret or self.hook_secret).encode(), (timestamp + body).encode(), "sha256"
        )
        headers = {
            "X-Prolific-Request-Signature": base64.b64encode(digest).decode(),
            "X-Prolific-Request-Timestamp": timestamp,
            "X-Event-ID": new_id(),
        }
        targets = [
            one["target_url"]
            for one in self.subscriptions.values()
            if one["is_enabled"] and one["event_type"] == event
        ]
        assert all(urlsplit(target).hostname == "127.0.0.1" for target in targets)
        return [
            httpx.post(target, content=body, headers=headers, verify=False).status_code
            for target in targets
        ]

    def answer(self, method, target, authorization, body):
        """Return the reply to a request, or None to hang up."""
        address = urlsplit(target)
        path = address.path.removeprefix("/api/v1/")
        ids = re.findall("[0-9a-f]{24}", path)
        route = f"{method} {re.sub('[0-9a-f]{24}', '{id}', path)}"
        sent = json.loads(body) if body else dict(parse_qsl(address.query))
        with self._lock:
            self.calls.append(Call(route, sent))
            fault = self._queues[route].popleft() if self._queues[route] else self.outage
        if isinstance(fault, Fail):
            return Reply(fault.status, fault.body or _error(fault), fault.headers)
        if isinstance(fault, Stall):
            self._stalls.append(fault)
            fault.reached.set()
            fault.resume.wait()
        if fault == LostReply(acts=False):
            return None
        with self._lock:
            reply = self._act(route, authorization, sent, ids)
            if not isinstance(reply.body, bytes):
                reply.body = json.dumps(reply.body).encode()
        return None if isinstance(fault, LostReply) else reply

    def _act(self, route, authorization, sent, ids):
        try:
            if route == KEYS:
                assert authorization is None, "the public keys need no token"
                public = signing_key(self.key_id).public_key()
                key = jwt.algorithms.RSAAlgorithm.to_jwk(public, as_dict=True)
                return Reply(200, {"keys": [key | {"kid": self.key_id, "alg": "RS256"}]})
            if authorization != f"Token {TOKEN}":
                raise Refused(401, "Invalid token.")
            if route not in self.routes():
                raise Refused(404, "Not found.")
            result = self.routes()[route](sent, *ids)
        except Refused as refusal:
            return Reply(refusal.status, _error(refusal))
        return result if isinstance(result, Reply) else Reply(200, result)


def _error(fault):
    title = "The request could not be completed."
    inner = {"status": fault.status, "error_code": 140000, "title": title, "detail": fault.detail}
    return {"error": inner}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if body and self.headers["Content-Type"] != "application/json":
            reply = Reply(415, _error(Refused(415, "Unsupported media type.")))
        else:
            stand_in = self.server.stand_in
            reply = stand_in.answer(self.command, self.path, self.headers["Authorization"], body)
        if reply is None:
            return
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        # A client may hang up at any moment.
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in (headers | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_PATCH = do_DELETE = do_GET
