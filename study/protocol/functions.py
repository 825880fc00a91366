"""An arm that is a Python function, and the hash of its code. Nothing here runs that code."""

import ast
import hashlib
import os
import shutil
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator

from study.common.documents import Document, Text
from study.common.errors import UserError
from study.common.files import digest
from study.dialogue.endpoint import Endpoint

# Stands in a plan for the function server, whose port is new at every start.
FUNCTION_SERVER = "http://functions.invalid"
# All functions share a host, so under the usual cap one that hangs would hold up the others.
NO_CAP = 100_000


class Function(Document):
    file: Text
    name: Text
    # None for the interpreter that runs sim2human.
    python: Text | None = None
    timeout_seconds: float = Field(60.0, gt=0, le=3600)
    max_concurrent: int | None = Field(None, ge=1, le=NO_CAP)
    # Filled in when a study is created.
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")] | None = None

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.name}"

    @property
    def key(self) -> str:
        """It covers the paths, since the same code in another folder may read other settings."""
        return digest(self.model_dump(exclude_none=True))[:24]

    def endpoint(self, server: str = FUNCTION_SERVER) -> Endpoint:
        return Endpoint(
            url=f"{server}/{self.key}",
            model=f"{self}@{(self.sha256 or '')[:12]}",
            dialect="openai",
            timeout_seconds=self.timeout_seconds,
            max_concurrent=self.max_concurrent or NO_CAP,
        )

    def located(self, folder: Path) -> Self:
        """Return it with full paths. Following a link would lead out of a virtualenv."""

        def full(path: str) -> str:
            return os.path.normpath(folder.absolute() / Path(path).expanduser())

        python = self.python and full(self.python)
        return self.model_copy(update={"file": full(self.file), "python": python})

    def check(self) -> None:
        """Raise UserError unless this machine has the code that was hashed."""
        if self.python and not shutil.which(self.python):
            raise UserError(
                f"{self.python} is not a program. Give `python` the path of an interpreter, such "
                "as .venv/bin/python."
            )
        if (now := code_sha256(Path(self.file))) != self.sha256:
            raise UserError(
                f"{self.file}, or a module that it imports, is not the code that the study has. "
                "Put the old code back, or take the new: `study create --replace` does so for a "
                "draft whose protocol states no `sha256`. Otherwise, and for `study amend`, write "
                f'sha256 = "{now}" in its `function`.'
            )

    @field_validator("file")
    @classmethod
    def _is_importable(cls, file: str) -> str:
        if Path(file).suffix != ".py" or "." in Path(file).stem:
            raise ValueError("name a Python file with one dot in its name, such as agent.py.")
        return file

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not name.isidentifier():
            raise ValueError("give only the function's name, such as reply.")
        return name


def import_root(file: Path) -> Path:
    """Return the folder that the file's imports start from: its own, or that of its package."""
    return next((one for one in file.parents if not (one / "__init__.py").exists()), file.parent)


def module_name(file: Path) -> str:
    parts = file.relative_to(import_root(file)).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def code_sha256(file: Path) -> str:
    """Hash what `sha256sum` prints for the file and all that it imports from its own folder."""
    root, hashes = import_root(file), {}
    waiting = [file, *_files_of(module_name(file), root)]
    while waiting:
        path = waiting.pop()
        if (name := path.relative_to(root).as_posix()) in hashes:
            continue
        try:
            source = path.read_bytes()
        except OSError as error:
            raise UserError(f"Can't read {path}: {error.strerror}. Check the path.") from None
        hashes[name] = hashlib.sha256(source).hexdigest()
        for module in _imports(source, path.relative_to(root).parent.parts):
            waiting += _files_of(module, root)
    listing = "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes))
    return hashlib.sha256(listing.encode()).hexdigest()


def _files_of(module: str, root: Path) -> Iterator[Path]:
    """Importing a module runs its packages too."""
    for part in filter(None, module.split(".")):
        candidates = (root / f"{part}.py", root / part / "__init__.py")
        yield from (one for one in candidates if one.is_file())
        root /= part


# Every participant's entry checks the hash, and parsing is what would make that slow.
@lru_cache(maxsize=1024)
def _imports(source: bytes, package: tuple[str, ...]) -> tuple[str, ...]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # The preflight reports it, in the words of the interpreter that runs it.
        return ()
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [one.name for one in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            modules += [".".join([*base, node.module or "", one.name]) for one in node.names]
    return tuple(modules)
