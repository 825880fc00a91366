"""receipt.json, as plain data. The page is made from this and nothing else."""

from collections.abc import Sequence
from importlib.metadata import version

from study.reports.receipt.diversity import diversity
from study.reports.receipt.humans import humans
from study.reports.receipt.results import results
from study.reports.receipt.simulators import cast, simulators
from study.reports.receipt.subjects import subjects_of
from study.reports.receipt.training import training
from study.reports.receipt.uses import uses
from study.reports.receipt.values import Json
from study.reports.receipt.warnings import warnings
from study.reports.snapshot import Snapshot
from study.runs.record import RunRecord

RECEIPT_FORMAT = 1


def contents(runs: Sequence[RunRecord], snapshot: Snapshot | None, *, masked: bool) -> Json:
    conduct = snapshot.conduct if snapshot else None
    subjects = subjects_of(runs, conduct)
    # The runs name their simulators by their real paths, and the study's are compared with those.
    plan = conduct.registration.aliases.restore(conduct.registration.plan) if conduct else None
    castings = cast(subjects, plan)
    return {
        "format": RECEIPT_FORMAT,
        "software": f"sim2human {version('sim2human')}",
        "warnings": warnings(subjects, castings, snapshot),
        "simulators": simulators(castings, conduct.episodes if conduct else ()),
        "uses": uses(subjects, castings),
        "results": results(subjects, castings, conduct),
        "diversity": diversity(subjects),
        "training": training(subjects, conduct),
        "humans": humans(snapshot, conduct, masked=masked) if snapshot and conduct else None,
    }
