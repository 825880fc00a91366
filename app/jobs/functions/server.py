"""Serves each Python arm as an OpenAI-compatible endpoint, from one process for each function.

There is one such server on a machine, whatever the number of workers, so all the turns of a
conversation reach the same process and its memory.
"""

import asyncio
import json
import logging
import os
import re
import signal
import socket
import subprocess
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext, suppress
from itertools import count
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from aiohttp import web

from app.jobs.functions import runner
from app.jobs.processes import start_child
from study.common.errors import UserError
from study.dialogue.chat_protocol import FUNCTION_FAILED
from study.dialogue.endpoint import CONVERSATION_HEADER
from study.protocol.functions import Function, import_root, module_name

Message = dict[str, Any]

MAX_LOG_BYTES = 10_000_000
MAX_MESSAGE_BYTES = 32 << 20
MAX_ERROR_CHARACTERS = 120
# A process in which no thread could run for this long prints their stacks, and exits.
FROZEN_SECONDS = 30
LEAST_IMPORT_SECONDS = 60
# The database's and Prolific's secrets. Settings are read in any case.
_WITHHELD = re.compile(r"SIM2HUMAN_|PGPASS|POSTGRES_PASSWORD", re.IGNORECASE)


class _Process:
    """One run of `runner.py`. Its messages are numbered by request, and 0 is the import."""

    def __init__(self, function: Function, log: logging.Handler) -> None:
        file = Path(function.file)
        self.import_seconds = max(function.timeout_seconds, LEAST_IMPORT_SECONDS)
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._child = start_child(
                Path(runner.__file__),
                str(theirs.fileno()),
                module_name(file),
                function.name,
                *map(str, (function.timeout_seconds, FROZEN_SECONDS, self.import_seconds)),
                python=function.python,
                without=_WITHHELD,
                cwd=import_root(file),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Queue[Message]] = {0: asyncio.Queue()}
        self._copying = threading.Thread(target=self._copy_output, args=[log], daemon=True)
        self._copying.start()
        threading.Thread(target=self._end_its_group, daemon=True).start()
        self.has_ended = False

    async def load(self) -> Message:
        reader, self._writer = await asyncio.open_connection(
            sock=self._socket, limit=MAX_MESSAGE_BYTES
        )
        self._reading = asyncio.create_task(self._read(reader))
        if "failure" in (message := await self._waiting[0].get()):
            # So that its traceback is in the log before anyone is told to look there.
            await self._reading
        return message

    async def ask(self, request: Message) -> AsyncGenerator[Message]:
        number = next(self._numbers)
        messages = self._waiting.setdefault(number, asyncio.Queue())
        try:
            self._send(number=number, request=request)
            while "done" not in (message := await messages.get()):
                yield message
        finally:
            del self._waiting[number]
            # If it is still at work, this stops it.
            self._send(number=number)

    def _send(self, **message: object) -> None:
        if not self.has_ended:
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, ValueError):
            async for line in reader:
                if waiting := self._waiting.get((message := json.loads(line))["number"]):
                    waiting.put_nowait(message)
        self.has_ended = True
        self._writer.close()
        await asyncio.to_thread(self._copying.join, 1)
        for waiting in self._waiting.values():
            waiting.put_nowait({"failure": "ended its process, or froze it", "crashed": True})

    def _copy_output(self, log: logging.Handler) -> None:
        assert self._child.stdout
        with self._child.stdout as output:
            while line := output.readline(MAX_LOG_BYTES):
                text = runner.without_keys(line.decode(errors="replace").rstrip())
                log.handle(logging.makeLogRecord({"msg": text}))

    def _end_its_group(self) -> None:
        """Processes that it has forked would keep its socket open."""
        self._child.wait()
        with suppress(OSError):
            os.killpg(self._child.pid, signal.SIGKILL)


class _Served:
    """A function, whose process is started when first needed and again whenever it has ended."""

    def __init__(self, function: Function, folder: Path) -> None:
        self.function = function
        self._log_file = folder / f"{Path(function.file).stem}-{function.key[:8]}.log"
        self._log = RotatingFileHandler(self._log_file, "a", MAX_LOG_BYTES, 1, "utf-8")
        self._log.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._process: _Process | None = None
        self._starting: asyncio.Task[_Process] | None = None
        # The conversations that were waiting for a reply when the process last ended.
        self._suspects: set[str] = set()
        self._one_suspect = asyncio.Lock()

    async def started(self) -> _Process:
        if self._process and not self._process.has_ended:
            return self._process
        if self._starting is None or self._starting.done():
            self._starting = asyncio.create_task(self._start())
        # A slow import goes on, even if whoever asked first has given up.
        return await asyncio.shield(self._starting)

    async def _start(self) -> _Process:
        await asyncio.to_thread(self.function.check)
        try:
            process = _Process(self.function, self._log)
        except OSError as error:
            raise UserError(f"Can't run {error.filename}: {error.strerror}.") from None
        if "failure" in (message := await process.load()):
            if "crashed" in message:
                limit = process.import_seconds
                message = {"failure": f"ended its process on import, or took over {limit:g} s"}
            raise UserError(f"{self.describe(message)}.")
        self._process = process
        return process

    async def reply(self, request: Message) -> AsyncGenerator[Message]:
        """After a crash the suspects take turns, so that a second one shows whose doing it is."""
        is_suspect = (conversation := request["conversation_id"]) in self._suspects
        async with (
            self._one_suspect if is_suspect else nullcontext(),
            aclosing((await self.started()).ask(request)) as messages,
        ):
            async for message in messages:
                if "crashed" in message:
                    self._suspects.add(conversation)
                    message["final"] = is_suspect
                yield message
        self._suspects.discard(conversation)

    def describe(self, message: Message) -> str:
        words = " ".join(message.get("words", "").split())[:MAX_ERROR_CHARACTERS]
        cause = ": ".join(filter(None, [message["failure"], words.rstrip(".")]))
        log = f". Its log is {self._log_file}" if message.get("logged", True) else ""
        return f"{self.function} {cause}{log}"


class _Server:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._served: dict[str, _Served] = {}

    async def start(self, request: web.Request) -> web.Response:
        try:
            await self._find(request).started()
        except UserError as error:
            return web.Response(status=500, text=str(error))
        return web.Response()

    async def complete(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        asked, calls = await _arguments(request), count()

        async def send(**chunk: object) -> None:
            await response.prepare(request)
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        async def fail(message: str, *, final: bool) -> web.StreamResponse:
            # The client tries again after a 500, and not after a 422.
            code = 422 if final else 500
            error = {"type": FUNCTION_FAILED, "code": code, "message": message}
            if not response.prepared:
                return web.json_response({"error": error}, status=code)
            await send(error=error)
            return response

        try:
            served = self._find(request)
            model = served.function.endpoint().model
            async with aclosing(served.reply(asked)) as messages:
                async for message in messages:
                    if "failure" in message:
                        return await fail(
                            served.describe(message), final=message.get("final", False)
                        )
                    made = [
                        {"index": next(calls), "type": "function", "function": one}
                        for one in message.get("calls", ())
                    ]
                    delta = {"content": message.get("text"), "tool_calls": made}
                    await send(model=model, choices=[{"delta": delta}])
            reason = "tool_calls" if next(calls) else "stop"
            await send(model=model, choices=[{"delta": {}, "finish_reason": reason}])
        except UserError as error:
            return await fail(str(error), final=False)
        except ConnectionError:
            pass
        return response

    def _find(self, request: web.Request) -> _Served:
        """Only the command line writes these records, so no request can name other code."""
        if (key := request.match_info["key"]) not in self._served:
            try:
                record = (self._folder / f"{key}.json").read_bytes()
            except OSError:
                raise UserError("No such function has been named on this machine.") from None
            self._served[key] = _Served(Function.model_validate_json(record), self._folder)
        return self._served[key]


async def _arguments(request: web.Request) -> Message:
    body = await request.json()
    return {
        "messages": body["messages"],
        "tools": body.get("tools", []),
        "conversation_id": request.headers.get(CONVERSATION_HEADER),
        "decoding": {
            "temperature": body.get("temperature"),
            "top_p": body.get("top_p"),
            "max_tokens": body.get("max_completion_tokens"),
        },
    }


def serve_functions(folder: Path, listener: socket.socket) -> None:
    server, app = _Server(folder), web.Application(client_max_size=MAX_MESSAGE_BYTES)
    app.router.add_post("/{key:[0-9a-f]+}/start", server.start)
    app.router.add_post("/{key:[0-9a-f]+}/chat/completions", server.complete)
    web.run_app(
        app,
        sock=listener,
        backlog=2048,
        print=None,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
    )
