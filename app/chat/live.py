"""A reply while it is being written. It lives in memory only; the database gets the whole."""

import asyncio
import time

from app.chat.records import Chat


class LiveReply:
    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.began_at = time.time()
        self.text = ""
        self.first_token_at: float | None = None
        self.over = False
        # The chat with this reply in it, once that has been committed.
        self.result: Chat | None = None
        self._listeners: list[asyncio.Future[None]] = []

    def show(self, text: str) -> None:
        if text != self.text:
            self.text = text
            self.first_token_at = (self.first_token_at or time.time()) if text else None
            self.wake()

    def end(self) -> None:
        self.over = True
        self.wake()

    def change(self) -> asyncio.Future[None]:
        """Resolve when there is news, or when a listener should show that it is still there."""
        self._listeners.append(listener := asyncio.get_running_loop().create_future())
        return listener

    def wake(self) -> None:
        for listener in self._listeners:
            if not listener.cancelled():
                listener.set_result(None)
        self._listeners.clear()
