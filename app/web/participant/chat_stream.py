"""Sends a chat to the browser as server-sent events, until it is the person's turn.

`conversation` is its HTML, without the messages that the browser has, and holds only what has been
committed. `append` and `replace` change the HTML of the reply that is being written, and
`looking-up` and `retrying` say why it has no words. The last event is `done`, or `over` if the chat
has ended. A stream that stops without either is opened again.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress

from anyio.to_thread import run_sync
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from app.participants.chat import queries, transcript
from app.participants.chat.queries import Chat
from app.storage.database import UNAVAILABLE, Database
from app.web.context import AppContext
from app.web.markdown import GrowingReply
from app.web.pages import EVENT_STREAM, fragment
from app.web.participant.views import conversation
from study.dialogue.episode import AGENT, spoken
from study.dialogue.loop import is_looking_up

# How often to look for a reply that another worker is writing.
POLL_SECONDS = 0.25
# Proxies close a connection that stays silent for long.
KEEP_ALIVE_SECONDS = 10
# A reply that takes more effort to render is rendered less often, so that it can't hog the loop.
SMALL_EFFORT, EFFORT_A_SECOND = 500, 10_000
_STILL_HERE = b": waiting\n\n"


class ChatStream(Response):
    """Starlette's own streaming response would add two tasks to every turn."""

    def __init__(
        self,
        chat: Chat | None,
        services: AppContext,
        *,
        status: int = 200,
        error: str = "",
        known: int = 0,
    ) -> None:
        self._chat, self._services, self._error, self._known = chat, services, error, known
        self.status_code, self.background, self.media_type = status, None, EVENT_STREAM
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        with suppress(*UNAVAILABLE):
            async for part in self._events(Request(scope, receive)):
                await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body"})

    async def _events(self, request: Request) -> AsyncIterator[bytes]:
        chat, replies = self._chat, self._services.replies
        messages = None
        while chat and chat.speaker == AGENT:
            if len(spoken(chat.events)) != messages:
                yield self._conversation(chat)
                messages = self._known
            after = None
            if live := replies.live(chat.reply_key):
                if is_looking_up(chat.plan.task, chat.events):
                    yield _event("looking-up")
                reply, text, html, is_retrying = GrowingReply(), "", "", False
                while not live.over:
                    if live.failed_attempt and not is_retrying:
                        yield _event("retrying")
                    is_retrying = live.failed_attempt is not None
                    if live.text == text:
                        await live.change()
                        if live.text == text and not live.over:
                            yield _STILL_HERE
                        continue
                    text, before = live.text, html
                    html = reply.render(text)
                    if not (before and html.startswith(before)):
                        yield _event("replace", html)
                    elif html != before:
                        yield _event("append", html[len(before) :])
                    if reply.effort > SMALL_EFFORT:
                        await asyncio.sleep(min(reply.effort / EFFORT_A_SECOND, 1))
                after = live.result
            elif replies.is_ending or await request.is_disconnected():
                return
            else:
                yield _STILL_HERE
                await asyncio.sleep(POLL_SECONDS)
            chat = after or await run_sync(read_chat, self._services.database, chat.token)
        yield self._conversation(chat) + _event("done") if chat and chat.speaker else _event("over")

    def _conversation(self, chat: Chat) -> bytes:
        said = transcript.read(chat.plan.task, chat.events, chat.keys, chat.signals, self._known)
        context = conversation(chat.plan, chat.events, chat.action, said, self._known)
        context |= {"here": f"/p/{chat.token}", "errors": {"text": self._error}}
        self._known += len(said)
        return _event("conversation", fragment("participant/chat/conversation.html", context))


def read_chat(database: Database, token: str) -> Chat | None:
    with database.snapshot() as connection:
        return queries.load(connection, token)


def _event(name: str, text: str = "") -> bytes:
    return f"event: {name}\ndata: {json.dumps(text)}\n\n".encode()
