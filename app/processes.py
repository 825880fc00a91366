"""Servers on loopback, as child processes that end when their parent does."""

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

from app.settings import Settings
from study.errors import UserError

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


def end_with_parent() -> None:
    """In a child: shut down when standard input closes, as it does even if the parent is killed."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


class ChildServer:
    """Runs a hidden command on a socket that the parent holds, so its address never changes."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self._socket = listen("127.0.0.1", 0)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._arguments = [*arguments, "--socket", str(self._socket.fileno())]
        self._environment = {**os.environ, **environment}
        self._process: subprocess.Popen[bytes] | None = None
        self._starts: deque[float] = deque(maxlen=MAX_STARTS)

    @property
    def keeps_dying(self) -> bool:
        recent = time.monotonic() - STARTS_WITHIN_SECONDS
        return len(self._starts) == MAX_STARTS and self._starts[0] > recent

    def keep_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._starts.append(time.monotonic())
            self._process = subprocess.Popen(
                # -P keeps a folder named `app` in the working directory from being imported.
                [sys.executable, "-P", "-m", "app.cli", *self._arguments],
                env=self._environment,
                pass_fds=[self._socket.fileno()],
                stdin=subprocess.PIPE,
                # Ctrl-C reaches the parent alone, which then stops its children in order.
                start_new_session=True,
            )

    def wait_until_ready(self, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self._process and self._process.poll() is None and time.monotonic() < deadline:
            connection = HTTPConnection("127.0.0.1", self.port, timeout=1)
            try:
                connection.request("GET", path)
                if connection.getresponse().status == 200:
                    return
            except (OSError, HTTPException):
                time.sleep(0.05)
            finally:
                connection.close()
        raise UserError(f"`{self._arguments[0]}` did not start. Its own messages are above.")

    def stop(self) -> None:
        if self._process:
            try:
                self._process.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                self._process.kill()
        self._socket.close()


class LocalServer:
    """The local model server, started when first needed and again whenever it dies."""

    def __init__(self, settings: Settings) -> None:
        self.store = settings.model_store
        self._environment = {
            "SIM2HUMAN_HOME": str(settings.home),
            # Torch's threads spin while they wait, which is ruinous when the app needs a core too.
            "OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE"),
        }
        self._child: ChildServer | None = None
        self._lock = threading.Lock()

    def url(self, preload: Sequence[str] = ()) -> str:
        """Return its address. Requests made while it starts wait in its socket's queue."""
        with self._lock:
            self._child = self._child or ChildServer(["model-server", *preload], self._environment)
            self._child.keep_running()
            return f"{self._child.url}/v1"

    def wait_for(self, names: Sequence[str]) -> str | None:
        """Load the named models from the store. Return the address, if there are any."""
        if not names:
            return None
        require_train_extra("Running a trained policy on this machine")
        url = self.url(names)
        assert self._child
        self._child.wait_until_ready("/health")
        return url

    @property
    def keeps_dying(self) -> bool:
        return self._child is not None and self._child.keeps_dying

    def revive(self) -> None:
        if self._child:
            self.url()

    def close(self) -> None:
        if self._child:
            self._child.stop()


@contextmanager
def local_models(settings: Settings, names: Sequence[str]) -> Iterator[str | None]:
    with closing(LocalServer(settings)) as server:
        yield server.wait_for(names)
