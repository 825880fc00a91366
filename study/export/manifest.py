"""manifest.json: what an export is of, and the hash of each of its files."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from study.common.files import file_digest
from study.dialogue.chat_files import EXPORT_FORMAT
from study.protocol.resolved import sha256
from study.reports.snapshot import Conduct, Snapshot

MANIFEST = "manifest.json"
ANALYSIS_PLAN = "analysis-plan.json"
# Begins the names of the files that keep what came after the data lock from the primary analysis.
AFTER_LOCK = "after-lock-"

_NOT_RUN_HERE: dict[str, Any] = {
    "study": None,
    "status": "imported",
    "scripted": False,
    "stopped_before_its_end": False,
    "protocol_sha256": None,
    "registered_at": None,
    "registry_link": None,
    "amendments": [],
    "lock": None,
    "unblinded_early": [],
    "unblinded_in_part": [],
    "withdrawn_by_an_unmasked_researcher": 0,
    "seed": None,
}


def manifest_text(snapshot: Snapshot, folder: Path) -> str:
    conduct = snapshot.conduct
    manifest = {
        "format": EXPORT_FORMAT,
        "software": f"sim2human {version('sim2human')}",
        **snapshot.labels,
        "exploratory_because": snapshot.exploratory_because,
        "exported_at": snapshot.taken_at,
        "preregistered_here": bool(conduct and conduct.registration.sha256),
        "source": asdict(snapshot.source) if snapshot.source else None,
        **(_of_conduct(conduct) if conduct else _NOT_RUN_HERE),
        "files": {path.name: file_digest(path) for path in sorted(folder.iterdir())},
    }
    return f"{json.dumps(manifest, indent=1)}\n"


def version_file(number: int) -> str:
    """Name the file of a version of the plan. The registration is 0."""
    return f"amendment-{number}.json" if number else "registration.json"


def _of_conduct(conduct: Conduct) -> dict[str, Any]:
    registration = conduct.registration
    return {
        "study": conduct.name,
        "status": conduct.status,
        "scripted": conduct.scripted,
        "stopped_before_its_end": conduct.stopped_before_its_end,
        "protocol_sha256": sha256(conduct.versions[0]),
        "registered_at": registration.registered_at,
        "registry_link": registration.registry_link,
        "amendments": [asdict(one) for one in registration.amendments],
        "lock": conduct.lock and asdict(conduct.lock),
        "unblinded_early": list(registration.unblinded_at),
        "unblinded_in_part": [asdict(one) for one in conduct.unblinded_in_part],
        "withdrawn_by_an_unmasked_researcher": conduct.withdrawn_by_an_unmasked_researcher,
        "seed": conduct.seed,
    }
