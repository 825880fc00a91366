"""Checks an export against itself, with no database and without running anything in it."""

from functools import partial
from pathlib import Path

from study.export.verify import hashes, randomisation, registration, rows
from study.export.verify.checks import Check, run
from study.export.verify.reader import Export, opened
from study.export.verify.results import result_checks

LIMITS = (
    "Whoever holds an export can change its files and all of its hashes together. Compare the "
    "registration's SHA-256 with one that was published before the study began.",
    "It finds files that contradict each other. It can't show that the participants were real, "
    "that answers, chats and scores are as they were recorded, that those whose data are gone "
    "really withdrew, that nobody was cut from the end of a sequence and no episode from the "
    "panel, or that no other study went unreported.",
    "It takes as given each status, the minutes, pasted characters and time away, the task's own "
    "scores other than persuasion's donation, the transcripts' post hoc marks, and the manifest's "
    "record of unblindings, of the data lock and of when each amendment was made.",
    "The results are recomputed by sim2human's own code. For a second opinion, read and run "
    "analysis.R or analysis.py. Those scripts, README.md, preregistration.md, import-notes.txt, "
    "the report with its figures and tables, the receipt, the codebook's descriptions, the "
    "records from after the lock and the chats' words are checked only by their hashes.",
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
            "codebook": hashes.codebook,
            "registration": registration.hashes,
            "protocol": registration.protocol,
            "analysis plan": registration.analysis_plan,
            "seed": registration.seed,
            "randomisation": randomisation.replayed,
            "blinding": registration.blinding,
            "participants": rows.participants,
            "withdrawals": rows.withdrawals,
            "ratings": rows.ratings,
            "panel": rows.panel,
            "ranges": rows.ranges,
        }
        done = [run(name, partial(check, export)) for name, check in checks.items()]
        return [manifest, *done, *result_checks(export)]
