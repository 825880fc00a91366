"""The manifest and the codebook, and each file against them."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from study.common.files import file_digest
from study.export.manifest import MANIFEST
from study.export.verify.checks import require_none
from study.export.verify.reader import Export

_IN_EVERY_EXPORT = ["README.md", "report.html", "codebook.csv", "analysis.R", "analysis.py"]
_IF_IT_RAN_HERE = ["receipt.json", "receipt.html"]


def manifest(export: Export) -> str:
    facts = export.manifest
    text = f"Format {facts.format}, from {facts.software}."
    if facts.simulated:
        text += " Every participant was simulated."
    if facts.pilot:
        text += " It is of a pilot."
    return f"{text} Its results are exploratory." if facts.exploratory else text


def files(export: Export) -> str:
    require_none(_file_faults(export), f"The files are not those that {MANIFEST} lists.")
    return f"All {len(export.manifest.files)} have the SHA-256 that the manifest gives."


def codebook(export: Export) -> str:
    entries = export.texts("codebook.csv", ["file", "column"])
    described = {(row["file"], row["column"]) for row in entries}
    require_none(
        (
            f"{name} › {column} is not in it"
            for name in export.tables
            for column in export.header(name)
            if (name, column) not in described
        ),
        "It does not describe the tables that are here.",
    )
    return f"It has every column of the {len(export.tables)} CSV files."


def _file_faults(export: Export) -> Iterator[str]:
    listed = export.manifest.files
    for name, sha256 in listed.items():
        if name not in export.entries or not (path := export.entries[name]).is_file():
            yield f"{name} is missing"
        elif file_digest(path) != sha256:
            how = " in its line endings" if _was_converted(path, sha256) else ""
            yield f"{name} has changed{how}"
    for name in export.entries:
        if name not in listed and name != MANIFEST:
            yield f"{name} is not listed"
    # Those that no other check would miss.
    expected = _IN_EVERY_EXPORT + _IF_IT_RAN_HERE if export.ran_here else _IN_EVERY_EXPORT
    if export.manifest.preregistered_here:
        expected = [*expected, "preregistration.md"]
    yield from (f"{name} is missing" for name in expected if name not in {*listed, *export.entries})


def _was_converted(path: Path, sha256: str) -> bool:
    """Git does this to text files, unless it is told not to."""
    plain = path.read_bytes().replace(b"\r\n", b"\n")
    return sha256 in (
        hashlib.sha256(one).hexdigest() for one in (plain, plain.replace(b"\n", b"\r\n"))
    )
