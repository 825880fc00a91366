import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).parents[1] / "released/0.1.0.tar.xz"


def released_database(home):
    """Put the database that version 0.1.0 wrote into a home."""
    with tarfile.open(ARCHIVE) as archive:
        (path := home / "sim2human.db").write_bytes(archive.extractfile("./sim2human.db").read())
    return path
