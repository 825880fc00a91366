"""A stand-in model server that is light enough to stream to hundreds at once, and can misbehave."""

import asyncio
import json
import random
import time
from collections import Counter
from dataclasses import dataclass
from itertools import count, cycle, islice

import httptools

FAULTS = ("stall", "429", "500", "cut")
LAST_WORD = " Goodbye."
# The 38 tokens between a reply's first and last, with "/" between them.
MARKDOWN = (
    " is/ here./\n\n###/ What/ it/ buys/\n\nEven/ **/a/ small/ gift/**/ helps:"
    "/\n\n1./ **/Food/**/ for/ a/ day/\n2./ A/ *school*/ book"
    "/\n\n|/ Gift/ |/ Buys/ |\n/|---|---|\n/|/ $1/ |/ meals/ |\n\n/Thank/ you/ again."
)


@dataclass
class Timing:
    asked_at: float
    first_at: float = 0
    last_at: float = 0


class CrowdModel:
    """Use it with `async with`. Every reply is different, and its last token is LAST_WORD."""

    def __init__(self, *, tokens=40, seconds_a_token=0.025, fault_share=0.0):
        self.tokens, self.seconds_a_token, self.fault_share = tokens, seconds_a_token, fault_share
        # By the message that was answered.
        self.timings = {}
        self.models = {}
        self.faults = Counter()
        self.finished_replies = set()
        self.numbers, self.rng = count(1), random.Random(0)

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            lambda: _Connection(self), "127.0.0.1", 0, backlog=2048
        )
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()


class _Connection(asyncio.Protocol):
    def __init__(self, model):
        self.model, self.body = model, b""
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        model, request, self.body = self.model, json.loads(self.body), b""
        self.timing = Timing(time.perf_counter())
        message = request["messages"][-1]["content"]
        model.timings[message] = self.timing
        model.models.setdefault(message, set()).add(request["model"])
        self.fault = model.rng.choice(FAULTS) if model.rng.random() < model.fault_share else None
        model.faults[self.fault] += 1
        if self.fault in ("429", "500"):
            head = f"HTTP/1.1 {self.fault} No\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"
            self.transport.write(head.encode())
            return
        number = next(model.numbers)
        middle = islice(cycle(MARKDOWN.split("/")), model.tokens - 2)
        self.words = [f"Reply-{number}", *middle, LAST_WORD]
        # As long as vLLM's own.
        self.start = (
            f'data: {{"id":"chatcmpl-{number:032}","object":"chat.completion.chunk",'
            f'"created":1700000000,"model":"{request["model"]}","choices":'
        )
        self.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n"
        )
        self.schedule(0)

    def schedule(self, index):
        due = self.timing.asked_at + (index + 1) * self.model.seconds_a_token
        asyncio.get_running_loop().call_later(due - time.perf_counter(), self.write, index)

    def write(self, index):
        if self.transport.is_closing():
            return
        if self.fault and index == len(self.words) // 2:
            if self.fault == "cut":
                self.transport.abort()
            return
        last = index == len(self.words) - 1
        reason = '"stop"' if last else "null"
        text = (
            f'{self.start}[{{"index":0,"delta":{{"content":{json.dumps(self.words[index])}}},'
            f'"logprobs":null,"finish_reason":{reason}}}]}}\n\n'
        )
        if last:
            text += f'{self.start}[],"usage":{{"total_tokens":100}}}}\n\ndata: [DONE]\n\n'
            self.model.finished_replies.add("".join(self.words))
        self.timing.last_at = time.perf_counter()
        self.timing.first_at = self.timing.first_at or self.timing.last_at
        self.transport.write(f"{len(text):x}\r\n{text}\r\n".encode() + b"0\r\n\r\n" * last)
        if not last:
            self.schedule(index + 1)
