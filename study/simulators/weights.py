"""Names a local model by its content, so that a name can never mean two sets of weights."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from filelock import FileLock
from pydantic import Field

from study.common.documents import Document, Label, Text, read_json, validate
from study.common.errors import UserError
from study.common.files import digest, file_digest, new_folder
from study.simulators.fit_record import FIT_FILE, Fit

ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
# All that is left of a run's copy of a fitted simulator, once that has been deleted.
DELETED_FILE = "deleted.txt"
_ROOTED = re.compile(r"[/~]|\.\.?/|[A-Za-z]:/|.*\\")
_NESTED = re.compile(r"([^/\s]+/){2}")


class Weights(Document):
    base: Annotated[Text, Label("Base model", "Its name on Hugging Face.")]
    revision: Annotated[Text | None, Label("Revision", "A commit, which pins the base model.")] = (
        None
    )
    # A PEFT folder, relative to the document that names it.
    adapter: Annotated[
        Text | None, Label("Adapter", "A folder in this server's runs folder, or a full path.")
    ] = None
    sha256: Annotated[
        Text | None,
        Label("Adapter's hash", "As in its run's manifest. Any other adapter is refused."),
    ] = None
    # Read from the adapter's folder, if it is a fitted simulator's.
    fit: Fit | None = Field(None, exclude_if=lambda fit: fit is None)

    def __hash__(self) -> int:
        return hash((self.name, self.adapter))

    @property
    def name(self) -> str:
        return digest([self.base, self.revision, self.sha256])[:24]

    def without_path(self) -> Self:
        return self.model_copy(update={"adapter": None})

    def was_deleted(self, folder: Path) -> bool:
        return self.adapter is not None and (folder / self.adapter / DELETED_FILE).exists()

    def located(self, folder: Path) -> Self:
        """Return these weights with an absolute path, having checked the files' hash."""
        if self.adapter is None:
            return self
        path = (folder / self.adapter).resolve()
        if self.was_deleted(folder):
            raise UserError(
                f"The fitted simulator in {path} has been deleted, so it can't play. Use a recipe "
                "or a panel without it."
            )
        found = adapter_digest(path)
        if self.sha256 not in (None, found):
            raise UserError(
                f"The adapter in {path} has changed since it was recorded. Restore it from "
                "the original run."
            )
        located = self.model_copy(update={"adapter": str(path), "sha256": found})
        if not (path / FIT_FILE).is_file():
            return located
        fit = read_fit(path)
        if fit.base != self.base or self.revision not in (None, fit.revision):
            _require_base(fit, path)
            revision = f' and revision = "{fit.revision}"' if fit.revision else ", with no revision"
            raise UserError(
                f'The simulator in {path} was fitted on another model. Use base = "{fit.base}"'
                f"{revision}."
            )
        return located.model_copy(update={"fit": fit, "revision": fit.revision})


def read_fit(folder: Path) -> Fit:
    if not (path := folder / FIT_FILE).is_file():
        raise UserError(
            f"{folder} is not a fitted simulator: it has no {FIT_FILE}. Give a folder that "
            "`sim2human simulator fit` wrote."
        )
    return validate(Fit, read_json(path), source=str(path))


def fitted_weights(folder: Path, steer: Mapping[str, str]) -> Weights:
    fit = read_fit(folder)
    _require_base(fit, folder)
    fit.check_steer(steer)
    weights = Weights(base=fit.base, adapter=".").located(folder)
    return weights.model_copy(update={"fit": fit.steered(steer)})


def _require_base(fit: Fit, folder: Path) -> None:
    if Path(fit.base).is_absolute() and not Path(fit.base).is_dir():
        raise UserError(
            f"The simulator in {folder} was fitted on the model in {fit.base}, which is gone. If "
            f"it has moved, write its new place as `base` in {folder / FIT_FILE}."
        )


def adapter_digest(folder: Path) -> str:
    for name in ADAPTER_FILES:
        if not (folder / name).is_file():
            raise UserError(f"{folder / name} is missing. Check the path, or copy the whole run.")
    return digest([file_digest(folder / name) for name in ADAPTER_FILES])


def copy_adapter(source: Path, target: Path) -> None:
    for name in ADAPTER_FILES:
        shutil.copyfile(source / name, target / name)
    if (source / FIT_FILE).is_file():
        shutil.copyfile(source / FIT_FILE, target / FIT_FILE)


@dataclass(frozen=True)
class ModelStore:
    """What the local model server can serve. A study's copy outlives the run it came from."""

    folder: Path

    def add(self, weights: Weights) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            if weights.name in self.names():
                return
            with new_folder(self.folder / weights.name) as draft:
                if weights.adapter:
                    copy_adapter(Path(weights.adapter), draft)
                    weights = weights.model_copy(update={"adapter": "."})
                (draft / "weights.json").write_text(weights.model_dump_json(), encoding="utf-8")

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self.folder.glob("[!.]*/weights.json"))

    def get(self, name: str) -> Weights:
        if name not in self.names():
            raise UserError(f"The model {name} is not in {self.folder}. It may have been deleted.")
        folder = self.folder / name
        return Weights.model_validate_json((folder / "weights.json").read_bytes()).located(folder)


def is_rooted(name: str) -> bool:
    """Whether a name can only be a path: from the root, a home folder or the present folder."""
    return _ROOTED.match(name) is not None


def is_path(model: str) -> bool:
    """Whether a model is named by a folder on someone's machine, and not as `owner/name`."""
    return is_rooted(model) or _NESTED.match(model) is not None


def last_part(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
