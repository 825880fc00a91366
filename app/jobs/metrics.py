"""Figures for Prometheus. None is by arm, server or person, so they can't unmask a study."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from study.dialogue.episode import Event, Said

# The library's own setting: a folder in which several workers keep their figures.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_OWN = CollectorRegistry()
_NAMED: dict[str, Any] = {"namespace": "sim2human", "registry": _OWN}
_QUICK = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SLOW = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)

REQUESTS = Counter("requests", "Requests answered", ["route", "status"], **_NAMED)
RESPONSE_SECONDS = Histogram(
    "response_seconds", "Until an answer began", ["area"], buckets=_QUICK, **_NAMED
)
LOOP_LAG = Histogram("loop_lag_seconds", "How late a worker's timers ran", buckets=_QUICK, **_NAMED)
TAKEOVERS = Counter("takeovers", "Replies begun again after a lease ran out", **_NAMED)
_REPLIES = Counter("replies", "The agent's moves that were stored", ["kind"], **_NAMED)
_FIRST_WORDS = Histogram(
    "first_words_seconds", "From a message to its reply's first words", buckets=_SLOW, **_NAMED
)
_WHOLE = Histogram("reply_seconds", "From a message to its whole reply", buckets=_SLOW, **_NAMED)


def count_reply(event: Event, signals: Mapping[str, Any]) -> None:
    empty = isinstance(event, Said) and not event.text
    _REPLIES.labels("empty" if empty else event.kind).inc()
    if isinstance(event, Said) and not empty:
        _WHOLE.observe(signals["seconds"])
        _FIRST_WORDS.observe(signals.get("first_token_seconds", signals["seconds"]))


def exposition(gauges: Iterable[GaugeMetricFamily]) -> bytes:
    """Add the figures of all this machine's workers to those that were just read."""

    class Everything(Collector):
        def collect(self) -> Iterable[Metric]:
            yield from gauges
            shared = SHARED_FOLDER in os.environ
            yield from (MultiProcessCollector(None) if shared else _OWN).collect()  # type: ignore[no-untyped-call]

    return generate_latest(Everything())
