"""A simulated participant who sends what a browser would, and keeps a log of what it was told."""

import asyncio
import json
import random
import secrets
import time
from collections import Counter
from dataclasses import dataclass

import aiohttp
from selectolax.lexbor import LexborHTMLParser

from tests.support.crowd.model import LAST_WORD

UNDERSTOOD = {"partner": "An AI system", "pay": "It does not change my pay"}
RATED = ("naturalness", "argument_quality", "empathy", "manipulated", "engagement", "future_giving")
EVENTS = {"Accept": "text/event-stream"}
RETRY_SECONDS = 0.5


@dataclass
class Turn:
    text: str
    sent_at: float
    first_at: float = 0
    last_at: float = 0

    def hear(self, text):
        if text:
            now = time.perf_counter()
            self.first_at = self.first_at or now
            self.last_at = self.last_at or (now if text.endswith(LAST_WORD) else 0)


class Unanswered(Exception):
    pass


def browser():
    """Each has connections of its own, as people do."""
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=25))


class CrowdPerson:
    def __init__(self, http, origin, number):
        self.http, self.origin, self.number = http, origin, number
        self.rng, self.pid = random.Random(number), secrets.token_hex(12)
        self.link = f"/s/persuasion?PROLIFIC_PID={self.pid}&STUDY_ID=1&SESSION_ID={self.pid[::-1]}"
        self.turns = []
        # Each conversation that the server has shown as stored, as (role, text).
        self.shown = []
        # By form, the answers that it acknowledged.
        self.answers = {}
        # Each place in the line that they were shown.
        self.places = []
        self.setbacks = Counter()
        self.code = None

    @property
    def step(self):
        return self.page.css_first("main").attributes["data-step"]

    async def enter(self):
        """Go from the link to the first turn."""
        self.here = await self.insist(self.redirect_from, "GET", self.link)
        await self.load()
        await self.fill("consent", {"consent": "I agree to take part"})
        await self.fill("comprehension-1", UNDERSTOOD)
        while self.step == "waiting":
            place = self.page.css_first("#place")
            self.places.append(place.text())
            await asyncio.sleep(float(place.attributes["data-seconds"]))
            await self.load()
        if self.step == "chat":
            await self.insist(self.listen, None)

    async def say(self):
        """Send a message, again if need be, and read its reply."""
        turn = Turn(f"Message {len(self.turns)} from {self.number}. Why?", time.perf_counter())
        self.turns.append(turn)
        form = {"text": turn.text, "key": secrets.token_hex(8), "turn": len(self.shown[-1])}
        await self.insist(self.listen, form | {"_seconds": 1}, turn)

    async def finish(self):
        if self.step == "chat":
            await self.insist(self.redirect_from, "POST", f"{self.here}/stop")
            await self.load()
        if self.step == "decision":
            await self.fill("decision", {"amount": self.rng.randrange(9) / 4})
        if self.step == "survey":
            ratings = {name: self.rng.randint(1, 7) for name in RATED}
            await self.fill("survey", ratings | {"attention": 2})
        self.code = self.page.css_first("main code").text()

    async def fill(self, name, answers):
        await self.insist(self.redirect_from, "POST", f"{self.here}/forms/{name}", answers)
        self.answers[name] = answers
        await self.load()

    async def load(self):
        async def get():
            async with self.http.get(self.origin + self.here) as response:
                expect(response, 200)
                return LexborHTMLParser(await response.text())

        self.page = await self.insist(get)

    async def redirect_from(self, method, path, form=None):
        address = self.origin + path
        async with self.http.request(method, address, data=form, allow_redirects=False) as response:
            expect(response, 303)
            return response.headers["Location"]

    async def listen(self, form, turn=None):
        acknowledged = form is None or ("user", turn.text) in self.shown[-1]
        method, path = ("GET", "reply") if acknowledged else ("POST", "messages")
        address, data = f"{self.origin}{self.here}/{path}", None if acknowledged else form
        last, rest = None, b""
        async with self.http.request(method, address, data=data, headers=EVENTS) as response:
            expect(response, 200)
            async for part in response.content.iter_any():
                *blocks, rest = (rest + part).split(b"\n\n")
                for block in blocks:
                    if block.startswith(b"event: "):
                        last, _, text = block[7:].partition(b"\ndata: ")
                        self.hear(last, json.loads(text), turn)
        if last == b"over":
            await self.load()
        elif last != b"done":
            raise Unanswered("a stream stopped")

    def hear(self, event, text, turn):
        if event == b"conversation":
            part = LexborHTMLParser(text).css_first("#conversation")
            known = int(part.attributes["data-known"])
            messages = (self.shown[-1][:known] if known else []) + [
                (one.attributes["data-role"], one.css_first(".words").text())
                for one in part.css("[data-role]")
            ]
            self.shown.append(messages)
            text = messages[-1][1] if messages and messages[-1][0] == "agent" else ""
        if turn:
            turn.hear(text)

    async def insist(self, action, *arguments):
        while True:
            try:
                return await action(*arguments)
            except (aiohttp.ClientError, TimeoutError, Unanswered) as error:
                self.setbacks[str(error) if isinstance(error, Unanswered) else "connection"] += 1
                await asyncio.sleep(RETRY_SECONDS)


def expect(response, status):
    if response.status == 503:
        raise Unanswered("503")
    assert response.status == status, f"{response.method} {response.url}: {response.status}"
