"""Sends a chat to the browser as server-sent events, until it is the person's turn.

`conversation` is the whole of it as HTML, and holds only what has been committed. `append` and
`replace` change the reply that is being written. The last event is `done`, or `over` if the chat
has ended. A stream that stops without either is opened again.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress

from anyio.to_thread import run_sync
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from app.participants.chat import queries
from app.participants.chat.queries import Chat
from app.storage.database import UNAVAILABLE, Database
from app.web.context import AppContext
from app.web.pages import EVENT_STREAM, fragment
from app.web.participant.views import conversation
from study.dialogue.episode import AGENT, spoken
from study.dialogue.loop import is_looking_up

# How often to look for a reply that another worker is writing.
POLL_SECONDS = 0.25
# Proxies close a connection that stays silent for long.
KEEP_ALIVE_SECONDS = 10
_STILL_HERE = b": waiting\n\n"


class ChatStream(Response):
    """Starlette's own streaming response would add two tasks to every turn."""

    def __init__(
        self, chat: Chat | None, services: AppContext, *, status: int = 200, error: str = ""
    ) -> None:
        self._chat, self._services, self._error = chat, services, error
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
        messages, shown = None, ""
        while chat and chat.speaker == AGENT:
            if len(spoken(chat.events)) != messages:
                messages, shown = len(spoken(chat.events)), ""
                yield self._conversation(chat)
            after = None
            if live := replies.live(chat.reply_key):
                if is_looking_up(chat.plan.task, chat.events):
                    yield _event("looking-up")
                    shown = ""
                while not live.over:
                    if (text := live.text) == shown:
                        await live.change()
                        if live.text == shown and not live.over:
                            yield _STILL_HERE
                        continue
                    grew = text.startswith(shown)
                    yield _event("append", text[len(shown) :]) if grew else _event("replace", text)
                    shown = text
                after = live.result
            elif replies.is_ending or await request.is_disconnected():
                return
            else:
                yield _STILL_HERE
                await asyncio.sleep(POLL_SECONDS)
            chat = after or await run_sync(read_chat, self._services.database, chat.token)
        yield self._conversation(chat) + _event("done") if chat and chat.speaker else _event("over")

    def _conversation(self, chat: Chat) -> bytes:
        context = conversation(chat.plan, chat.events, chat.keys)
        context |= {"here": f"/p/{chat.token}", "errors": {"text": self._error}}
        return _event("conversation", fragment("participant/chat/conversation.html", context))


def read_chat(database: Database, token: str) -> Chat | None:
    with database.snapshot() as connection:
        return queries.load(connection, token)


def _event(name: str, text: str = "") -> bytes:
    return f"event: {name}\ndata: {json.dumps(text)}\n\n".encode()
