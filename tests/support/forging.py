"""Ways to change a copy of an export, and then to verify it."""

import csv
import hashlib
import json

from tests.support.cli import sim2human
from tests.support.site import read_csv

PEOPLE = ("participants.csv", "assignments.csv", "transcripts.jsonl")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def change(folder, name, how):
    """`how` changes the file's rows, or its JSON, in place."""
    path = folder / name
    if path.suffix == ".csv":
        how(rows := read_csv(path))
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    elif path.suffix == ".jsonl":
        how(rows := [json.loads(line) for line in path.read_bytes().splitlines()])
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        how(data := json.loads(path.read_bytes()))
        path.write_text(json.dumps(data))


def set_cell(name, row, **cells):
    return lambda folder: change(folder, name, lambda rows: rows[row].update(cells))


def set_manifest(**facts):
    return lambda folder: change(folder, "manifest.json", lambda data: data.update(facts))


def everywhere(how, names=PEOPLE):
    return lambda folder: [change(folder, name, how) for name in names]


def replace_text(name, old, new):
    def forge(folder):
        content = (folder / name).read_bytes()
        assert old.encode() in content
        (folder / name).write_bytes(content.replace(old.encode(), new.encode()))

    return forge


def remove(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def verified(folder, *, rehash=True):
    if rehash:
        hashes = {one.name: sha256(one) for one in folder.iterdir() if one.name != "manifest.json"}
        set_manifest(files=hashes)(folder)
    outcome = sim2human("verify", folder, "--json")
    answer = json.loads(outcome.stdout)
    failed = any(check["result"] == "failed" for check in answer["checks"])
    assert (outcome.status, answer["passed"]) == (int(failed), not failed)
    return {
        check["name"]: " ".join([check["result"], check["detail"], *check["differences"]])
        for check in answer["checks"]
    }
