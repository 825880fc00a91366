"""Writes a study's records as files that a reviewer can read and rerun without sim2human."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from shutil import make_archive
from tempfile import TemporaryDirectory

from study.export.manifest import MANIFEST, manifest_text
from study.reports.snapshot import Snapshot


def zipped_export(snapshot: Snapshot, more: Iterable[tuple[str, str]] = ()) -> bytes:
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch) / "export").mkdir()
        write_export(snapshot, folder, more)
        return Path(make_archive(str(folder), "zip", folder)).read_bytes()


def write_export(snapshot: Snapshot, folder: Path, more: Iterable[tuple[str, str]] = ()) -> None:
    """`more` has the name and the text of each further file."""
    # The web app imports this module, and calls this function in a child process.
    from study.export.contents import contents

    for name, text in chain(contents(snapshot), more):
        (folder / name).write_bytes(text.encode())
    (folder / MANIFEST).write_bytes(manifest_text(snapshot, folder).encode())
