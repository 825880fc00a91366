"""Hashes, and writes that either happen whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from study.common.errors import UserError


def canonical_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def digest(value: object) -> str:
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(*parts: object) -> int:
    """Return a 31-bit seed that depends on nothing but the parts."""
    return int(digest(parts)[:8], 16) >> 1


def write_text(path: Path, text: str) -> None:
    draft = _draft_beside(path)
    draft.write_text(text, encoding="utf-8")
    _flush(draft)
    draft.replace(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` only if the block succeeds."""
    require_empty(path)
    path = path.resolve()
    draft = _draft_beside(path)
    with _creating(path):
        draft.mkdir(parents=True)
    try:
        yield draft
        for file in filter(Path.is_file, draft.rglob("*")):
            _flush(file)
        if path.exists():
            # Replacing the folder itself would strand a shell that stands in it.
            for child in draft.iterdir():
                child.rename(path / child.name)
        else:
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def make_folder(path: Path) -> None:
    with _creating(path):
        path.mkdir(parents=True, exist_ok=True)


def require_empty(path: Path) -> None:
    with _creating(path):
        taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
    if taken:
        raise UserError(f"{path} already exists and is not an empty folder. Choose a new folder.")


@contextmanager
def _creating(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Can't create {path}: {error.strerror}. Choose another folder.") from None


def _flush(path: Path) -> None:
    """After a power cut, a renamed file may otherwise be there and empty."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
