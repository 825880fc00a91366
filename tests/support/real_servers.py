"""Starts a model server that we didn't write, for the tests that are given one."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

STARTS_WITHIN_SECONDS = 900


def free_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


@contextmanager
def started(line, url, log, environment=None):
    """Give a shell the line, and wait until its server is healthy."""
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["sh", "-c", line],
            env=os.environ | (environment or {}),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + STARTS_WITHIN_SECONDS
        while not _is_healthy(url):
            assert shell.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
        shell.wait()


def _is_healthy(url):
    with suppress(OSError), urllib.request.urlopen(url.replace("/v1", "/health"), timeout=5):
        return True
    return False
