"""Temporary folders for copies of the database, which are removed even if a process is killed."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

_PREFIX = ".sim2human-"
# Those that version 0.1.0 may have left in a home.
_OLD = (".restoring-*", "backups/.backup-*")


@contextmanager
def scratch_folder(parent: Path, *, home: Path) -> Iterator[Path]:
    """Yield a new folder in `parent`. A link in the home lets `remove_abandoned` find it."""
    folder = Path(mkdtemp(prefix=_PREFIX, dir=parent.resolve()))
    link = home / f"{folder.name}.link"
    with (folder / "lock").open("wb") as lock:
        try:
            # The system frees this however the process ends.
            fcntl.flock(lock, fcntl.LOCK_EX)
            # A backup is wanted most when the home's disk is full or failing.
            with suppress(OSError):
                link.symlink_to(folder)
            yield folder
        finally:
            _remove(folder, link)


def remove_abandoned(home: Path) -> None:
    for link in home.glob(f"{_PREFIX}*.link"):
        with suppress(OSError):
            if (folder := link.readlink()).name == link.stem and not _is_in_use(folder):
                _remove(folder, link)
    for pattern in _OLD:
        for folder in home.glob(pattern):
            shutil.rmtree(folder, ignore_errors=True)


def _is_in_use(folder: Path) -> bool:
    try:
        with (folder / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _remove(folder: Path, link: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        with suppress(OSError):
            link.unlink()
