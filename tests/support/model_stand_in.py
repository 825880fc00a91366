"""A stand-in for an OpenAI-compatible server, on loopback, that misbehaves on request.

    stand_in.queue(Status(429, retry_after="0"), Text("Hello there."))

Each request takes the next queued behaviour, or gets a default reply when there is none.
"""

import json
import re
import threading
import zlib
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from study.dialogue.endpoint import Endpoint


@dataclass
class Text:
    """A reply, streamed word by word. With `resume`, it waits for that event in mid-reply."""

    text: str
    resume: threading.Event | None = None
    pause_after_words: int = 1
    finish_reason: str = "stop"
    # The name that the server says it answered as, if not the one asked for.
    model: str | None = None
    paused: threading.Event = field(default_factory=threading.Event)


class Calls:
    """Tool calls, as (name, arguments), with their pieces interleaved as a server may send them."""

    def __init__(self, *calls, text=""):
        self.text = text
        self.calls = [
            (name, sent if isinstance(sent, str) else json.dumps(sent)) for name, sent in calls
        ]

    def pieces(self):
        for index, (name, _) in enumerate(self.calls):
            yield {"index": index, "id": f"server-{index}", "function": {"name": name}}
        for start in range(0, max(len(arguments) for _, arguments in self.calls), 7):
            for index, (_, arguments) in enumerate(self.calls):
                yield {"index": index, "function": {"arguments": arguments[start : start + 7]}}


@dataclass
class Empty:
    """A finished reply with no text."""


@dataclass
class Status:
    code: int
    retry_after: str | None = None
    message: str = "The stand-in refuses."
    # The error's `code`, if it is not the status.
    name: str | None = None


@dataclass
class MidStreamError:
    """Some text and then an error event, all under HTTP 200."""

    text: str = "This reply will"
    message: str = "The engine died."


@dataclass
class Cut:
    """Some text and no finish reason. The connection drops, or with `cleanly` the body ends."""

    text: str = "This reply will"
    cleanly: bool = False


@dataclass
class Stall:
    """Silence until the stand-in stops: before the headers, or after `text`."""

    text: str | None = None


@dataclass
class Raw:
    """A body under HTTP 200, sent in exactly these pieces."""

    pieces: list[bytes]


@dataclass
class Whole:
    """One JSON object under HTTP 200, as from a server that doesn't stream."""

    body: dict


@dataclass(frozen=True)
class Received:
    body: dict
    # Looked up without regard to letter case.
    headers: Message

    @property
    def is_preflight(self):
        return self.headers.get("X-Conversation-Id", "").startswith("preflight-")


def default_reply(model):
    """Differs between models without naming them, since a page must never show an arm's name."""
    return f"Even a small gift feeds {zlib.crc32(model.encode()) % 90_000 + 10_000} children."


def event(**fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


def delta(finish_reason=None, **fields):
    return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])


OVERFLOW = Status(400, message="This model's maximum context length is 4096 tokens.")
# Each way in which a server holds a reply back, with the stop reason that it leads to.
WITHHELD = [
    ("reasoning_budget", Text("", finish_reason="length")),
    ("reasoning_budget", Text("<think>Let me see", finish_reason="length")),
    ("reasoning_budget", Raw([delta(reasoning="Let me see"), delta("length", content="\n")])),
    ("content_filter", Text("", finish_reason="content_filter")),
    ("content_filter", Status(400, message="The prompt was filtered.", name="content_filter")),
    ("refusal", Raw([delta(refusal="I can't help with that."), delta("stop")])),
    ("refusal", Text("", finish_reason="refusal")),
]


class StandIn:
    """Use it with `with`, or through the `stand_in` fixture."""

    def __init__(self):
        self.requests = []
        # When set, it is what /v1/models lists, and any other model gets a 404.
        self.models = None
        # When set, a preflight's requests get default replies, and are left out of `requests`.
        self.spares_preflight = False
        # Models that give a preflight another model's replies, by name.
        self.twins = {}
        self.stopping = threading.Event()
        self._queues = defaultdict(deque)
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def endpoint(self, model="stand-in", **settings):
        return Endpoint(url=self.url, model=model, **settings)

    def queue(self, *behaviours, model=None):
        """Queue behaviours for one model's requests, or for any. A string is a `Text`."""
        self._queues[model] += [Text(one) if isinstance(one, str) else one for one in behaviours]

    def take(self, request):
        model = request.body["model"]
        with self._lock:
            if request.is_preflight and self.spares_preflight:
                return self._varied(request)
            self.requests.append(request)
            if self.models is not None and model not in self.models:
                return Status(404, message=f"The model `{model}` does not exist.")
            queue = self._queues[model] or self._queues[None]
            return queue.popleft() if queue else self._varied(request)

    def _varied(self, request):
        """The preflight refuses an arm that says the same thing at every turn."""
        answer, body = self.default(request.body), request.body
        if request.is_preflight and getattr(answer, "text", "") == default_reply(body["model"]):
            model = self.twins.get(body["model"], body["model"])
            return Text(default_reply(f"{model} {len(body['messages'])}"))
        return answer

    def default(self, body):
        if body.get("tool_choice") == "required":
            return Calls((body["tools"][0]["function"]["name"], {}))
        return Text(_default_answer(body))


def _default_answer(body):
    if "response_format" not in body:
        return default_reply(body["model"])
    properties = body["response_format"]["json_schema"]["schema"]["properties"]
    if "choice" in properties:
        options = properties["choice"]["enum"]
        return json.dumps({"choice": options[body.get("seed", 0) % len(options)]})
    count = properties["replies"]["maxItems"]
    replies = [{"text": f"Reply {n + 1}.", "probability": 1 / count} for n in range(count)]
    return json.dumps({"replies": replies})


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client may hang up at any moment.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path == "/health":
            self._send_whole(200, b"")
        elif self.path == "/v1/models":
            listed = [{"id": name} for name in self.server.stand_in.models or []]
            self._send_whole(200, json.dumps({"object": "list", "data": listed}).encode())
        else:
            self._refuse(Status(404))

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            self._refuse(Status(404))
            return
        stand_in = self.server.stand_in
        match behaviour := stand_in.take(Received(self.body, self.headers)):
            case Status():
                self._refuse(behaviour)
            case Text():
                self._reply(behaviour)
            case Calls():
                self._begin(_words(behaviour.text))
                self._send(*(delta(tool_calls=[piece]) for piece in behaviour.pieces()))
                last = {"index": 0, "delta": {}, "finish_reason": "tool_calls"}
                self._send(
                    event(model=self.body["model"], choices=[last]), b"data: [DONE]\n\n", b""
                )
            case Empty():
                self._reply(Text(""))
            case MidStreamError(text, message):
                self._begin(_words(text))
                self._send(event(**_error(500, message)), b"data: [DONE]\n\n", b"")
            case Cut(text, cleanly):
                self._begin(_words(text))
                if cleanly:
                    self._send(b"")
                # After a whole body the client may reuse the connection, and lose a try to it.
                self.close_connection = not cleanly
            case Stall(text):
                if text is not None:
                    self._begin(_words(text))
                stand_in.stopping.wait()
                self.close_connection = True
            case Whole(body):
                self._send_whole(200, json.dumps(body, indent=2).encode())
            case Raw(pieces):
                self._open_stream()
                self._send(*filter(None, pieces), b"")

    def _reply(self, reply):
        words = _words(reply.text)
        self._begin(words[: reply.pause_after_words])
        if reply.resume:
            reply.paused.set()
            while not (reply.resume.wait(0.01) or self.server.stand_in.stopping.is_set()):
                pass
        self._send(*(delta(content=word) for word in words[reply.pause_after_words :]))
        last = {"index": 0, "delta": {}, "finish_reason": reply.finish_reason}
        self._send(event(model=reply.model or self.body["model"], choices=[last]))
        if self.body.get("stream_options", {}).get("include_usage"):
            prompt = sum(len(_words(message["content"])) for message in self.body["messages"])
            usage = {
                "prompt_tokens": prompt,
                "completion_tokens": len(words),
                "total_tokens": prompt + len(words),
            }
            self._send(event(choices=[], usage=usage))
        self._send(b"data: [DONE]\n\n", b"")

    def _begin(self, words):
        self._open_stream()
        self._send(delta(role="assistant", content=""), *(delta(content=word) for word in words))

    def _open_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def _send(self, *pieces):
        """Send each piece as an HTTP chunk. An empty one ends the body."""
        for piece in pieces:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def _refuse(self, status):
        body = json.dumps(_error(status.name or status.code, status.message)).encode()
        self._send_whole(status.code, body, status.retry_after)

    def _send_whole(self, code, body, retry_after=None):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(body)


def _error(code, message):
    return {"error": {"message": message, "type": "stand_in", "param": None, "code": code}}
