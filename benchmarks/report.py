"""Times the report and the export of a stored study, and measures their memory.

    python benchmarks/report.py [--protocol persuasion] [--participants 320 3200] [--keep DIR]

The participants are simulated, and a tenth of them drop out. Each measurement is a new process,
from its start, through reading the database, to the finished files.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

# Run as a script, Python would look only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from app.settings import Settings
from app.storage.opening import open_database
from app.storage.tables import Heartbeat, Rehearsal, Status
from app.studies.creation import create_copy
from benchmarks.crowds.stored import add_finished
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve

NAME, REPEATS = "benchmark", 3
REPORT = f"""
from app.settings import Settings
from app.storage.opening import open_database
from app.studies.lifecycle import find
from app.studies.snapshot import take_snapshot
from study.reports.report import report_page
with open_database(Settings()) as database, database.read() as db:
    snapshot = take_snapshot(db, find(db, {NAME!r}))
print(report_page(snapshot))
"""


def store(protocol: str, participants: int) -> None:
    resolved, rng = resolve(open_protocol(protocol)), random.Random(0)
    with open_database(Settings()) as database, database.write() as db:
        study = create_copy(
            db, resolved.plan, resolved.found, name=NAME, seed="0", target=participants
        )
        study.rehearsal = Rehearsal(scripted=True, concurrency=1)
        add_finished(db, study, participants, rng)
        study.status, db.get_one(Heartbeat, 1).at = Status.CLOSED, time.time()


def measure(*arguments: str | Path) -> tuple[float, float]:
    """Return a process's seconds, and its peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The measured process failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--protocol", default="persuasion")
    parser.add_argument("--participants", type=int, nargs="+", default=[320, 3200])
    parser.add_argument("--keep", type=Path, help="A folder for the exports.")
    parser.add_argument("--store", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.store:
        store(arguments.protocol, arguments.store)
        return
    os.environ.pop("SIM2HUMAN_DATABASE_URL", None)
    for participants in arguments.participants:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SIM2HUMAN_HOME"] = scratch
            # Apart, since a child's peak memory starts from its parent's.
            measure(__file__, "--protocol", arguments.protocol, "--store", str(participants))
            export = ("-m", "app.cli", "export", NAME, "--out")
            found = {
                "report": [measure("-c", REPORT) for _ in range(REPEATS)],
                "export": [measure(*export, Path(scratch, str(run))) for run in range(REPEATS)],
            }
            for what, runs in found.items():
                seconds, megabytes = map(median, zip(*runs, strict=True))
                print(f"{participants:,} participants, {what}: {seconds:.1f} s, {megabytes:.0f} MB")
            if arguments.keep:
                shutil.copytree(Path(scratch, "0"), arguments.keep / str(participants))


if __name__ == "__main__":
    main()
