"""Imports a researcher's function, and calls it for the function server.

It may be run by the researcher's own interpreter, from Python 3.9 on, and their modules may be
named `app` or `study`. So it is run as a script, and imports only the standard library. Requests
and replies are lines of JSON on a socket, which leaves standard output to the function.
"""

from __future__ import annotations

import asyncio
import ctypes
import faulthandler
import importlib
import inspect
import json
import os
import re
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

OPTIONAL_PARAMETERS = ("tools", "conversation_id", "decoding")
PIECE_CHARACTERS = 16_384
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


class Misuse(Exception):
    """The function broke a rule of its interface, so calling it again would not help."""


class Blocked(BaseException):
    """Raised inside an async function that holds up everyone else's."""


def without_keys(text: str) -> str:
    """In the function's process, this also finds those that it has loaded from a file."""
    for name, value in os.environ.copy().items():
        if _SECRET.search(name) and len(value.strip()) >= 8:
            text = text.replace(value.strip(), "[key]")
    return text


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket, self._lock = socket.socket(fileno=descriptor), threading.Lock()
        self._socket.set_inheritable(False)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with suppress(OSError):
            yield from map(json.loads, self._socket.makefile("rb"))

    def send(self, number: int, **message: Any) -> None:
        line = json.dumps({"number": number, **message}).encode() + b"\n"
        with self._lock:
            self._socket.sendall(line)

    def send_failure(self, number: int, error: BaseException) -> None:
        if isinstance(error, Misuse):
            self.send(number, failure=str(error), final=True, logged=False)
            return
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        sys.stderr.write(without_keys("".join(lines)))
        frames = traceback.extract_tb(error.__traceback__)
        own = [one for one in frames if _is_the_researchers(one.filename)]
        at = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        if isinstance(error, Blocked):
            failure = f"is async, and blocked every other chat{at}. Make it a plain `def`"
            self.send(number, failure=failure, final=True)
        else:
            words = without_keys(str(error))[:2000]
            self.send(number, failure=f"raised {type(error).__name__}{at}", words=words)


def _is_the_researchers(file: str) -> bool:
    return file.startswith(sys.path[0]) and file != __file__ and "site-packages" not in file


def load(module: str, name: str) -> Callable[[dict[str, Any]], Any]:
    """Return what calls the function with the parts of a request that it asks for."""
    if (top := module.partition(".")[0]) in sys.modules:
        raise Misuse(f"can't be imported, since Python has a module named {top}. Rename it")
    function = getattr(importlib.import_module(module), name, None)
    if not callable(function):
        raise Misuse("is not a function of that file. Check its `name`")
    signature = inspect.signature(function)
    takes_all = any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values())
    wanted = [one for one in OPTIONAL_PARAMETERS if takes_all or one in signature.parameters]
    try:
        signature.bind([], **dict.fromkeys(wanted))
    except TypeError:
        others = ", ".join(OPTIONAL_PARAMETERS)
        raise Misuse(f"must take the messages first, and then may take only {others}") from None
    return lambda request: function(request["messages"], **{one: request[one] for one in wanted})


def read_piece(piece: Any) -> tuple[str, list[dict[str, str]]]:
    """Return the words and the calls in a text, or in an assistant's message."""
    if isinstance(piece, str):
        return piece, []
    message = piece.model_dump() if hasattr(piece, "model_dump") else piece
    if isinstance(message, dict) and message.keys() & {"content", "tool_calls"}:
        with suppress(AttributeError, KeyError, TypeError):
            if isinstance(text := message.get("content") or "", str):
                return text, [_read_call(one) for one in message.get("tool_calls") or ()]
    raise Misuse(
        f"gave a value of the type {type(piece).__name__}. Return or yield a str, or "
        '{"tool_calls": [{"name": …, "arguments": {…}}]}'
    )


def _read_call(call: Any) -> dict[str, str]:
    call = call.get("function", call)
    arguments = call.get("arguments", {})
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"name": str(call["name"]), "arguments": written}


class Runner:
    """A plain function gets a thread for each call. Async ones share the main thread's loop."""

    def __init__(self, channel: Channel, timeout_seconds: float, frozen_seconds: float) -> None:
        self._channel, self._timeout, self._frozen = channel, timeout_seconds, frozen_seconds
        self._loop = asyncio.new_event_loop()
        self._running: dict[int, threading.Thread | asyncio.Task[None]] = {}
        self._beats = 0

    def run(self, module: str, name: str, import_seconds: float) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        faulthandler.dump_traceback_later(import_seconds, exit=True)
        asyncio.set_event_loop(self._loop)
        try:
            self._call = load(module, name)
        except BaseException as error:
            self._channel.send_failure(0, error)
            return
        signal.signal(signal.SIGUSR1, self._interrupt)
        threading.Thread(target=self._watch, daemon=True).start()
        self._channel.send(0, done=True)
        while True:
            # A task that the function has started must not end everyone's.
            with suppress(SystemExit, Blocked):
                self._loop.run_forever()

    def _listen(self) -> None:
        for message in self._channel:
            if request := message.get("request"):
                arguments = message["number"], request
                thread = threading.Thread(target=self._reply, args=arguments, daemon=True)
                self._running[message["number"]] = thread
                thread.start()
            else:
                self._abandon(message["number"])
        # The server has gone. This also ends any processes that the function started.
        os.killpg(0, signal.SIGKILL)

    def _reply(self, number: int, request: dict[str, Any]) -> None:
        try:
            result = self._call(request)
            if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
                asyncio.run_coroutine_threadsafe(self._await(number, request, result), self._loop)
            else:
                self._finish(number, request, result)
        except BaseException as error:
            self._fail(number, error)

    async def _await(self, number: int, request: dict[str, Any], result: Any) -> None:
        if number not in self._running or not (task := asyncio.current_task()):
            return
        self._running[number] = task
        try:
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, AsyncIterator):
                async for piece in result:
                    self._send(number, request, "" if piece is None else piece)
                result = ""
            self._finish(number, request, result)
        except BaseException as error:
            self._fail(number, error)

    def _finish(self, number: int, request: dict[str, Any], result: Any) -> None:
        if isinstance(result, Iterator):
            for piece in result:
                # The chunks of a provider's stream often have None for their text.
                self._send(number, request, "" if piece is None else piece)
        else:
            self._send(number, request, result)
        self._running.pop(number, None)
        self._channel.send(number, done=True)

    def _send(self, number: int, request: dict[str, Any], piece: Any) -> None:
        text, calls = read_piece(piece)
        if calls and not request["tools"]:
            raise Misuse("called a tool, and this task has none. Run your own tools inside it")
        for start in range(0, len(text), PIECE_CHARACTERS):
            self._channel.send(number, text=text[start : start + PIECE_CHARACTERS])
        if calls or not text:
            self._channel.send(number, calls=calls)

    def _fail(self, number: int, error: BaseException) -> None:
        if self._running.pop(number, None):
            self._channel.send_failure(number, error)
        elif isinstance(error, asyncio.CancelledError):
            _print_abandoned(traceback.extract_tb(error.__traceback__))

    def _abandon(self, number: int) -> None:
        """Left alone, it could spin for ever, or write to the agent's memory after its retry."""
        running = self._running.pop(number, None)
        if isinstance(running, asyncio.Task):
            self._loop.call_soon_threadsafe(running.cancel)
        elif running and running.is_alive() and running.ident:
            frame = sys._current_frames().get(running.ident)
            _print_abandoned(traceback.extract_stack(frame))
            thread = ctypes.c_ulong(running.ident)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))

    def _watch(self) -> None:
        """Interrupt a task that blocks the loop, well before the others would time out."""
        seen, since = None, time.monotonic()
        while True:
            now = self._beats, asyncio.current_task(self._loop)
            if now != seen or now[1] is None:
                seen, since = now, time.monotonic()
            if time.monotonic() - since < self._timeout / 3:
                faulthandler.dump_traceback_later(self._frozen, exit=True)
            else:
                self._blocking = now[1]
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
            self._loop.call_soon_threadsafe(self._beat)
            time.sleep(min(self._timeout / 12, 1))

    def _beat(self) -> None:
        self._beats += 1

    def _interrupt(self, *_: object) -> None:
        if asyncio.current_task(self._loop) is self._blocking:
            raise Blocked


def _print_abandoned(stack: traceback.StackSummary) -> None:
    sys.stderr.write(f"Nobody waits for this call any more. It was at:\n{''.join(stack.format())}")


if __name__ == "__main__":
    descriptor, module, name, timeout, frozen, importing = sys.argv[1:]
    # The function sees what it would as a script, and leaves no cache in its folder.
    sys.path[0], sys.dont_write_bytecode = str(Path.cwd()), True
    del sys.argv[1:]
    faulthandler.enable()
    Runner(Channel(int(descriptor)), float(timeout), float(frozen)).run(
        module, name, float(importing)
    )
    os.killpg(0, signal.SIGKILL)
