"""Writes a study's records as files that a reviewer can read and rerun without sim2human."""

from pathlib import Path
from shutil import make_archive
from tempfile import TemporaryDirectory

from study.reports.export.manifest import MANIFEST, manifest_text
from study.reports.snapshot import Snapshot


def zipped_export(snapshot: Snapshot) -> bytes:
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch) / "export").mkdir()
        write_export(snapshot, folder)
        return Path(make_archive(str(folder), "zip", folder)).read_bytes()


def write_export(snapshot: Snapshot, folder: Path) -> None:
    # The web app imports this module, and calls this function in a child process.
    from study.reports.export.contents import contents

    for name, text in contents(snapshot):
        (folder / name).write_bytes(text.encode())
    (folder / MANIFEST).write_bytes(manifest_text(snapshot, folder).encode())
