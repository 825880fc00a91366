"""Computes results in a child process, so that a report never slows a participant's chat."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class ReportProcess:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()

    def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Wait for a module-level function's result. Call it outside any transaction."""
        pool = self._started()
        try:
            return pool.submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            return self._started(broken=pool).submit(function, *args, **kwargs).result()

    def stop(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _started(self, broken: ProcessPoolExecutor | None = None) -> ProcessPoolExecutor:
        with self._lock:
            if self._pool is None or self._pool is broken:
                context = multiprocessing.get_context("spawn")
                self._pool = ProcessPoolExecutor(1, context, _follow_parent)
            return self._pool


def _follow_parent() -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(0)

    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
