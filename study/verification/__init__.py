"""Checks an export against itself, with no database and without running anything in it."""

from functools import partial
from pathlib import Path

from study.verification import hashes, randomisation, records, registration
from study.verification.checks import Check, run
from study.verification.export import Export, opened
from study.verification.results import result_checks

LIMITS = (
    "Whoever holds an export can change its files and all of its hashes together. Compare the "
    "registration's SHA-256 with one that was published before the study began.",
    "It can't show that the participants were real, that their answers are as they gave them, "
    "that nobody was cut from the end of a sequence, or that no other study went unreported.",
    "The results are recomputed by sim2human's own code. For a second opinion, read and run "
    "analysis.R or analysis.py. Those scripts, the report, the receipt and the chats' words are "
    "checked only by their hashes.",
)


def verify(path: Path) -> list[Check]:
    """`path` is an export's folder or its zip."""
    with opened(path) as folder:
        export = Export(folder)
        manifest = run("manifest", partial(hashes.manifest, export))
        if manifest.result == "failed":
            return [manifest]
        checks = {
            "files": hashes.files,
            "registration": registration.hashes,
            "protocol": registration.protocol,
            "analysis plan": registration.analysis_plan,
            "seed": registration.seed,
            "randomisation": randomisation.replayed,
            "participants": records.participants,
        }
        done = [run(name, partial(check, export)) for name, check in checks.items()]
        return [manifest, *done, *result_checks(export)]
