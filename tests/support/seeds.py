"""Runs that stand for one condition trained with several seeds."""

import json
import shutil

from study.runs.manifest import SHIPPED


def seeds(folder):
    """Copy three shipped runs, which differ in their weights, and give them one condition."""
    names = []
    for number, shipped in enumerate(("single", "verbalized", "co-training"), 1):
        path = shutil.copytree(SHIPPED / shipped, folder / f"seed-{number}") / "manifest.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"condition": "single"}))
        names.append(str(path.parent))
    return names
