"""Computes results in a child process, so that a report never slows a participant's chat."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import ParamSpec, TypeVar

from app.jobs.processes import end_with_parent, start_child

P = ParamSpec("P")
T = TypeVar("T")


class ReportProcess:
    """The child does one thing at a time, and is kept because its imports take seconds."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Wait for a module-level function's result. Call it outside any transaction."""
        call = partial(function, *args, **kwargs)
        with self._lock:
            try:
                result, error = self._ask(call)
            except (EOFError, OSError):
                # The child has died, so a new one gets one try.
                self.stop()
                result, error = self._ask(call)
        if error is not None:
            raise error
        return result

    def stop(self) -> None:
        with self._lock:
            if self._child:
                self._child.communicate()
                self._pipe.close()
                self._child = None

    def _ask(self, call: Callable[[], T]) -> tuple[T, Exception | None]:
        if self._child is None:
            self._pipe, theirs = Pipe()
            with theirs:
                end = theirs.fileno()
                self._child = start_child(__name__, str(end), pass_fds=[end], stdin=subprocess.PIPE)
        self._pipe.send(call)
        answer: tuple[T, Exception | None] = self._pipe.recv()
        return answer


def _answer_calls(pipe: Connection) -> None:
    # Either error means that the parent has gone.
    with suppress(EOFError, OSError):
        while request := pipe.recv_bytes():
            try:
                pipe.send((pickle.loads(request)(), None))
            except Exception as error:
                pipe.send((None, error))


if __name__ == "__main__":
    end_with_parent()
    os.nice(10)
    _answer_calls(Connection(int(sys.argv[1])))
