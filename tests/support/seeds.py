"""Copies of the shipped runs, which can also stand for one condition's seeds."""

import json
import shutil

from study.runs.manifest import SHIPPED


def copy_shipped(name, folder):
    """Give the copy its own simulators, which the shipped runs share."""
    manifest = shutil.copytree(SHIPPED / name, folder) / "manifest.json"
    shutil.copytree(SHIPPED / "base/simulators", folder / "simulators", dirs_exist_ok=True)
    manifest.write_text(manifest.read_text().replace("../base/", ""))
    return folder


def seeds(folder):
    """Copy three shipped runs, which differ in their weights, and give them one condition."""
    names = []
    for number, shipped in enumerate(("single", "verbalized", "co-training"), 1):
        path = copy_shipped(shipped, folder / f"seed-{number}") / "manifest.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"condition": "single"}))
        names.append(str(path.parent))
    return names
