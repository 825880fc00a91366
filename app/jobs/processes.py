"""Starts child processes, and keeps the local servers of models and functions running as such."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from importlib.util import find_spec
from pathlib import Path
from select import select
from typing import Any
from urllib.parse import urlsplit

from app.settings import Settings
from study.common.errors import UserError
from study.common.files import write_text
from study.protocol.functions import Function

START_SECONDS = 1800
# A server that has to be started this often in this time is not going to work.
MAX_STARTS, STARTS_WITHIN_SECONDS = 4, 180


def can_run_models() -> bool:
    return all(find_spec(name) for name in ("torch", "transformers", "peft"))


def require_train_extra(purpose: str) -> None:
    if not can_run_models():
        raise UserError(
            f"{purpose} needs the `train` extra, which is not installed. In a clone of "
            'sim2human, run: pip install ".[train]"'
        )


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Can't listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None


def origin(listener: socket.socket) -> str:
    """Return the address at which this machine reaches a listening socket."""
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def start_child(
    program: str | Path,
    *arguments: str,
    python: str | None = None,
    environment: Mapping[str, str] | None = None,
    without: re.Pattern[str] | None = None,
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Run one of our modules or scripts in a new process, `without` the variables that match.

    `options` are those of `subprocess.Popen`.
    """
    variables = {
        # Torch's threads spin while they wait, which is ruinous when the app needs a core too.
        "OMP_WAIT_POLICY": "PASSIVE",
        **os.environ,
        "SIM2HUMAN_HOME": str(Settings().home),
        **(environment or {}),
    }
    # -P keeps a folder named `app` in the working directory from being imported.
    what = [str(program)] if isinstance(program, Path) else ["-P", "-m", program]
    return subprocess.Popen(
        [python or sys.executable, "-u", *what, *arguments],
        env={name: one for name, one in variables.items() if not (without and without.match(name))},
        # Ctrl-C reaches the parent alone, which then stops its children in order.
        start_new_session=True,
        **options,
    )


def end_with_parent() -> None:
    """Shut this child down when its standard input, a pipe from the parent, is closed.

    The system closes it even if the parent is killed.
    """

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


class ChildServer:
    """Runs a hidden command on a socket that the parent holds, so its address never changes."""

    def __init__(self, listener: socket.socket, environment: Mapping[str, str]) -> None:
        self._descriptor = listener.fileno()
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._starts: deque[float] = deque(maxlen=MAX_STARTS)

    @property
    def has_started(self) -> bool:
        return self._process is not None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def keeps_dying(self) -> bool:
        recent = time.monotonic() - STARTS_WITHIN_SECONDS
        return len(self._starts) == MAX_STARTS and self._starts[0] > recent

    def keep_running(self, *arguments: str) -> None:
        if not self.is_running:
            self.ask_to_stop()
            self._starts.append(time.monotonic())
            self._process = start_child(
                "app.cli",
                *arguments,
                f"--socket={self._descriptor}",
                environment=self._environment,
                pass_fds=[self._descriptor],
                stdin=subprocess.PIPE,
            )

    def ask_to_stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def stop(self, *, within_seconds: float = 10) -> None:
        self.ask_to_stop()
        if self._process:
            try:
                self._process.wait(within_seconds)
            except subprocess.TimeoutExpired:
                self._process.kill()


class FunctionServer:
    """The server of this machine's Python arms, started when first needed.

    It runs only what `allow` has recorded. The records are kept out of the database and its
    backups, so that nobody who can write to those can choose the code.
    """

    def __init__(self, settings: Settings, address: str | None = None) -> None:
        """A worker gives the `address` of its supervisor's."""
        self._folder, self._lock = settings.functions, threading.Lock()
        self._preloaded: set[Function] = set()
        self._child: ChildServer | None = None
        if address is None:
            self._listener = listen("127.0.0.1", 0)
            self._child = ChildServer(self._listener, {"SIM2HUMAN_HOME": str(settings.home)})
        self.address = address or origin(self._listener)

    @staticmethod
    def allow(settings: Settings, function: Function) -> None:
        settings.functions.mkdir(exist_ok=True)
        write_text(settings.functions / f"{function.key}.json", function.model_dump_json())

    def check(self, function: Function) -> None:
        """Raise UserError unless it may run here, and is the code that was hashed."""
        if not (self._folder / f"{function.key}.json").exists():
            raise UserError(
                f"{function} has not been named at this machine's command line, so it may not run "
                "here. Give the protocol's file to `sim2human study check`, or to `study amend` if "
                "the code has moved."
            )
        function.check()

    def url(self) -> str:
        """Return its address. Requests made while it starts wait in its socket's queue."""
        with self._lock:
            if self._child:
                self._child.keep_running("function-server")
        return self.address

    def load(self, function: Function) -> None:
        """Wait until it has been imported, or raise UserError."""
        self.check(function)
        with closing(HTTPConnection(urlsplit(self.url()).netloc, timeout=START_SECONDS)) as http:
            try:
                http.request("POST", f"/{function.key}/start")
                problem = http.getresponse().read().decode()
            except (OSError, HTTPException):
                problem = "`function-server` stopped. Its own messages are above."
        if problem:
            raise UserError(problem)

    def preload(self, function: Function) -> None:
        def load() -> None:
            # The first reply will try again, and report the failure.
            with suppress(UserError):
                self.load(function)

        if function not in self._preloaded:
            self._preloaded.add(function)
            threading.Thread(target=load, daemon=True).start()

    def revive(self) -> None:
        if self._child and select([self._listener], [], [], 0)[0]:
            self.url()

    def close(self) -> None:
        with self._lock:
            if child := self._child:
                self._child = None
                child.stop()
                self._listener.close()


class LocalServer:
    """The local model server, started when first needed and again whenever it dies."""

    # Its own words for its device and number type, once it has been waited for.
    hardware = ""

    def __init__(self, settings: Settings) -> None:
        self.store, self.functions = settings.model_store, FunctionServer(settings)
        self._listener = listen("127.0.0.1", 0)
        self._child = ChildServer(self._listener, {"SIM2HUMAN_HOME": str(settings.home)})
        self._lock = threading.Lock()
        self._preload: Sequence[str] = ()

    def url(self, preload: Sequence[str] = ()) -> str:
        """Return its address. Requests made while it starts wait in its socket's queue."""
        with self._lock:
            self._preload = preload or self._preload
            self._child.keep_running("model-server", *self._preload)
            return self.address

    @property
    def address(self) -> str:
        return f"{origin(self._listener)}/v1"

    def wait_for(self, names: Sequence[str]) -> str | None:
        """Load the named models from the store. Return the address, if there are any."""
        if not names:
            return None
        require_train_extra("Running a trained policy on this machine")
        url = self.url(names)
        deadline = time.monotonic() + START_SECONDS
        while self._may_start() and time.monotonic() < deadline:
            if (answer := _health(url)) is not None:
                self.hardware = answer
                return url
            time.sleep(0.05)
        raise UserError("`model-server` did not start. Its own messages are above.")

    @property
    def keeps_dying(self) -> bool:
        return self._child.keeps_dying

    def revive(self) -> None:
        if self._child.has_started:
            self.url()
        self.functions.revive()

    @property
    def is_asked_for(self) -> bool:
        """Whether a connection is waiting for it."""
        return bool(select([self._listener], [], [], 0)[0])

    def close(self) -> None:
        self._child.stop()
        self._listener.close()
        self.functions.close()

    def _may_start(self) -> bool:
        return self._child.is_running


class SupervisorsServer(LocalServer):
    """The supervisor's model server, as a worker sees it. One each would load the model again."""

    def __init__(self, settings: Settings, address: str, functions: str, alarm: Path) -> None:
        """The file `alarm` exists while the server keeps dying."""
        self.store, self._address, self._alarm = settings.model_store, address, alarm
        self.functions = FunctionServer(settings, functions)

    def url(self, preload: Sequence[str] = ()) -> str:
        return self._address

    @property
    def keeps_dying(self) -> bool:
        return self._alarm.exists()

    def revive(self) -> None:
        """The supervisor sees to it."""

    def _may_start(self) -> bool:
        return not self.keeps_dying


@contextmanager
def local_models(settings: Settings, names: Sequence[str]) -> Iterator[str | None]:
    with closing(LocalServer(settings)) as server:
        yield server.wait_for(names)


def _health(url: str) -> str | None:
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=1)) as connection:
        try:
            connection.request("GET", "/health")
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        except (OSError, HTTPException):
            return None
