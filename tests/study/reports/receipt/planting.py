"""Copies of the shipped runs' records, without weights, into which a test plants a fault."""

import json
import shutil

from study.reports.receipt.contents import contents
from study.runs.manifest import SHIPPED, open_run
from study.runs.record import RunRecord

TRAINING, SELECTION, HELD_OUT = (f"panel.simulators.{index}" for index in range(3))
REMOVED = object()


def edit(path, changes):
    """Set values in a JSON file, by dotted keys in which a number is a place in a list."""
    data = json.loads(path.read_text())
    for dotted, value in changes.items():
        *parents, last = (int(key) if key.isdigit() else key for key in dotted.split("."))
        place = data
        for key in parents:
            place = place[key]
        if value is REMOVED:
            del place[last]
        else:
            place[last] = value
    path.write_text(json.dumps(data))


def planted(folder, changes=None, *, like="single", weights=False):
    unneeded = ["episodes.jsonl", "samples.jsonl", *([] if weights else ["adapter_*"])]
    shutil.copytree(SHIPPED / like, folder, ignore=shutil.ignore_patterns(*unneeded))
    edit(folder / "manifest.json", changes or {})
    return folder


def shipped(run, file="manifest.json"):
    return json.loads((SHIPPED / run / file).read_text())


def records(*runs):
    return [RunRecord.of(open_run(run)) for run in runs]


def receipt_of(*runs):
    return contents(records(*runs), None, masked=False)


def warned(receipt):
    return {one["kind"]: one for one in receipt["warnings"]}
