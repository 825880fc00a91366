"""Starts child processes, and keeps the local model server running as one."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from importlib.util import find_spec
from pathlib import Path
from select import select
from typing import Any
from urllib.parse import urlsplit

from app.settings import Settings
from study.common.errors import UserError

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
    module: str, *arguments: str, environment: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[bytes]:
    """Run one of our modules in a new process. `options` are those of `subprocess.Popen`."""
    return subprocess.Popen(
        # -P keeps a folder named `app` in the working directory from being imported.
        [sys.executable, "-P", "-u", "-m", module, *arguments],
        env={
            # Torch's threads spin while they wait, which is ruinous when the app needs a core too.
            "OMP_WAIT_POLICY": "PASSIVE",
            **os.environ,
            "SIM2HUMAN_HOME": str(Settings().home),
            **(environment or {}),
        },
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


class LocalServer:
    """The local model server, started when first needed and again whenever it dies."""

    def __init__(self, settings: Settings) -> None:
        self.store = settings.model_store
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
            if _is_healthy(url):
                return url
            time.sleep(0.05)
        raise UserError("`model-server` did not start. Its own messages are above.")

    @property
    def keeps_dying(self) -> bool:
        return self._child.keeps_dying

    def revive(self) -> None:
        if self._child.has_started:
            self.url()

    @property
    def is_asked_for(self) -> bool:
        """Whether a connection is waiting for it."""
        return bool(select([self._listener], [], [], 0)[0])

    def close(self) -> None:
        self._child.stop()
        self._listener.close()

    def _may_start(self) -> bool:
        return self._child.is_running


class SupervisorsServer(LocalServer):
    """The supervisor's model server, as a worker sees it. One each would load the model again."""

    def __init__(self, settings: Settings, address: str, alarm: Path) -> None:
        """The file `alarm` exists while the server keeps dying."""
        self.store, self._address, self._alarm = settings.model_store, address, alarm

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


def _is_healthy(url: str) -> bool:
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=1)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
