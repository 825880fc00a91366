"""Counts and summaries of a study's records, for the report's templates."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from study.analysis.behaviour import Behaviour, Chat, behaviour
from study.analysis.bootstrap import Interval
from study.common.formatting import day
from study.dialogue.episode import AGENT, USER, StopReason, spoken
from study.dialogue.privacy import DELETED
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import STORED, Pace
from study.reports.snapshot import Conduct, Lock, Row, Snapshot
from study.stats.summaries import Summary, summarise


def by_arm(rows: Iterable[Row]) -> defaultdict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["arm"]].append(row)
    return grouped


def values(rows: Iterable[Row], column: str) -> list[Any]:
    return [row[column] for row in rows if row.get(column) is not None]


def counts(rows: Iterable[Row], column: str, arms: Sequence[str]) -> list[Counter[Any]]:
    """Count a column's values in each of the arms."""
    grouped = by_arm(rows)
    return [Counter(values(grouped[arm], column)) for arm in arms]


def commonest(counters: Iterable[Counter[Any]]) -> list[Any]:
    return [key for key, _ in sum(counters, Counter()).most_common()]


def summary(rows: Iterable[Row], column: str) -> Summary:
    return summarise([float(one) for one in values(rows, column)])


def median_and_p95(rows: Iterable[Row], column: str) -> list[float | None]:
    seen = values(rows, column)
    return list(np.percentile(seen, [50, 95])) if seen else [None, None]


def excluding_zero(intervals: Iterable[Interval]) -> int:
    return sum((one.ci_low or 0) > 0 or (one.ci_high or 0) < 0 for one in intervals)


def unscored_episodes(snapshot: Snapshot) -> int:
    """Count the episodes that the panel played, and that have no score."""
    scores = [one.name for one in snapshot.design.outcomes if one.objective]
    return sum(all(row.get(name) is None for name in scores) for row in snapshot.panel)


def lacking_episodes(design: AnalysisSpec, conduct: Conduct) -> int:
    """Count the episodes that were planned for the panel, and that have no score."""
    planned = conduct.registration.plan.panel_episodes * len(design.arms) * len(design.simulators)
    return planned - sum(one.episode.outcomes is not None for one in conduct.episodes)


def panel_endings(conduct: Conduct) -> list[Row]:
    return [{"arm": one.arm, "stop_reason": one.episode.stop_reason} for one in conduct.episodes]


def timed_replies(conduct: Conduct) -> list[Row]:
    return [
        event | {"arm": transcript["arm"]}
        for transcript in conduct.transcripts
        for event in transcript["events"]
        if event["role"] == AGENT and event["kind"] == "said" and event["text"]
        if "seconds" in event
    ]


def paces(conduct: Conduct) -> list[Pace]:
    """Return each pace that the protocol has had."""
    protocols = (json.loads(text)["protocol"] for text in conduct.versions)
    return list(dict.fromkeys(Pace(**one.get("pace", {})) for one in protocols))


def removals(lock: Lock) -> Counter[tuple[str, str]]:
    """Count those who were removed after the lock, by day and status."""
    return Counter((day(one.at), one.status) for one in lock.removals)


def unregistered_models(conduct: Conduct) -> Counter[tuple[str, str]]:
    """Count their replies by arm and model. A hosted alias can move to another in mid-study."""
    registered = {
        (arm.name, checkpoint.reported_model)
        for text in conduct.versions
        for arm in ResolvedProtocol.model_validate_json(text, context=STORED).arms
        for checkpoint in arm.checkpoints
        if checkpoint.reported_model
    }
    return Counter(
        (row["arm"], event["model"])
        for row in conduct.transcripts
        for event in row["events"]
        if registered and event.get("model") and (row["arm"], event["model"]) not in registered
    )


def behaviour_by_user(design: AnalysisSpec, conduct: Conduct) -> Mapping[str, Behaviour]:
    """People come first, under the empty name, which no simulator can have."""
    ended = [
        [one["text"] for one in row["events"] if one["kind"] == "said" and one["role"] == USER]
        for row in conduct.transcripts
        if row["stop_reason"] and not StopReason(row["stop_reason"]).is_missing_data
    ]
    chats: dict[str, list[Chat]] = {"": [chat for chat in ended if DELETED not in chat]}
    chats |= {one.name: [] for one in design.simulators}
    for played in conduct.episodes:
        if not played.episode.stop_reason.is_missing_data:
            said = spoken(played.episode.events)
            chats[played.simulator].append([one.text for one in said if one.role == USER])
    return {name: one for name, one in behaviour(chats).items() if one.messages.n}
