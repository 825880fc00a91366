"""Writes a study's records as files that a reviewer can read without sim2human."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from shutil import make_archive
from tempfile import TemporaryDirectory
from typing import Any

from study.files import file_digest
from study.protocol.load import protocol_toml
from study.protocol.plan import sha256
from study.reports.agreement import AGREEMENT_COLUMNS, agreement_rows
from study.reports.preregistration import markdown
from study.reports.snapshot import Snapshot
from study.reports.spreadsheets import csv_text

EXPORT_FORMAT = 1
MESSAGE_COLUMNS = (
    "participant",
    "arm",
    "simulated",
    "pilot",
    "position",
    "role",
    "text",
    "tool",
    "arguments",
    "error",
    "at",
    "seconds",
    "first_token_seconds",
    "model",
    "finish_reason",
    "pasted_characters",
    "away_seconds",
)


def zipped_export(snapshot: Snapshot) -> bytes:
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch) / "export").mkdir()
        write_export(snapshot, folder)
        return Path(make_archive(str(folder), "zip", folder)).read_bytes()


def write_export(snapshot: Snapshot, folder: Path) -> None:
    # The web app imports this module for its types, and calls this function in a child process.
    from study.analysis.results import results_of

    def write_labelled(name: str, columns: Iterable[str], rows: list[dict[str, Any]]) -> None:
        _write_csv(
            folder / name, [*columns, *snapshot.labels], [row | snapshot.labels for row in rows]
        )

    conduct, columns = snapshot.conduct, snapshot.columns
    assert conduct
    protocol = conduct.registration.plan.protocol
    _write_csv(folder / "participants.csv", columns, snapshot.participants)

    results = results_of(snapshot.design, columns, snapshot.participants)
    arms = [
        row | {"do_nothing": snapshot.do_nothing(row["outcome"], row["arm"])}
        for row in results.arm_rows
    ]
    tables = {"contrasts.csv": [one.row for one in results.primary], "arms.csv": arms}
    if protocol.exclusions:
        tables["contrasts-per-protocol.csv"] = [one.row for one in results.per_protocol]
    for name, table in tables.items():
        write_labelled(name, table[0], table)
    if protocol.ratings or conduct.ratings:
        _write_csv(folder / "ratings.csv", conduct.rating_columns, conduct.ratings)
        write_labelled(
            "agreement.csv", AGREEMENT_COLUMNS, agreement_rows(protocol.ratings, conduct.ratings)
        )

    messages = (
        transcript | event | part
        for transcript in conduct.transcripts
        for event in transcript["events"]
        for part in _message_rows(event)
    )
    _write_csv(folder / "messages.csv", MESSAGE_COLUMNS, messages)
    lines = "".join(f"{json.dumps(transcript)}\n" for transcript in conduct.transcripts)
    (folder / "transcripts.jsonl").write_bytes(lines.encode())

    label = "# From a rehearsal: every participant was simulated.\n" * snapshot.simulated
    label += "# From a pilot, which is no part of the main study.\n" * snapshot.labels["pilot"]
    (folder / "protocol.toml").write_bytes((label + protocol_toml(protocol)).encode())
    for number, text in enumerate(conduct.versions):
        name = f"amendment-{number}.json" if number else "registration.json"
        (folder / name).write_bytes(text.encode())
    if conduct.registration.sha256:
        (folder / "preregistration.md").write_bytes(markdown(conduct.registration).encode())

    manifest = {
        "format": EXPORT_FORMAT,
        "software": f"sim2human {version('sim2human')}",
        **snapshot.labels,
        "study": conduct.name,
        "status": conduct.status,
        "scripted": conduct.scripted,
        "stopped_before_its_end": conduct.stopped_before_its_end,
        "exported_at": snapshot.taken_at,
        "protocol_sha256": sha256(conduct.versions[0]),
        "registered_at": conduct.registration.registered_at,
        "registry_link": conduct.registration.registry_link,
        "amendments": [asdict(one) for one in conduct.registration.amendments],
        "unblinded_early": list(conduct.registration.unblinded_at),
        "exploratory_because": snapshot.exploratory_because,
        "withdrawn_by_an_unmasked_researcher": conduct.withdrawn_by_an_unmasked_researcher,
        "seed": conduct.seed,
        "files": {path.name: file_digest(path) for path in sorted(folder.iterdir())},
    }
    (folder / "manifest.json").write_bytes(f"{json.dumps(manifest, indent=1)}\n".encode())


def _message_rows(event: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A message with calls has a row for any words of its own, and one for each call."""
    if event["kind"] != "called":
        return [{}] if event["kind"] == "said" else []
    calls = [
        {"role": "tool", "tool": call["name"], "arguments": call["arguments"], **result}
        for call, result in zip(event["calls"], event["results"], strict=True)
    ]
    return [{"role": "agent, unsent"}, *calls] if event["text"] else calls


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    path.write_bytes(csv_text(columns, rows).encode())
