"""Computes results in a child process, so that a report never slows a participant's chat."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from study.protocol.plan import Plan
from study.reports.results import OutcomeResults, results


class ReportProcess:
    def __init__(self) -> None:
        self._pool = _new_pool()

    def results(
        self, plan: Plan, rows: list[dict[str, Any]], *, simulated: bool
    ) -> list[OutcomeResults]:
        try:
            return self._pool.submit(results, plan, rows, simulated=simulated).result()
        except BrokenProcessPool:
            self._pool = _new_pool()
            return self._pool.submit(results, plan, rows, simulated=simulated).result()

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _new_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_parent)


def _follow_parent() -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
