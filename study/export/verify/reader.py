"""Reads an export that came from anyone, as a folder or as a zip."""

import csv
import io
import json
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from pydantic import AwareDatetime, BaseModel, PositiveInt

from study.common.documents import D, InvalidDocument, validate
from study.common.errors import UserError
from study.common.spreadsheets import Column, unguarded
from study.dialogue.task import Measure
from study.export.manifest import ANALYSIS_PLAN, MANIFEST, version_file
from study.export.participants import described_columns
from study.export.transcripts import panel_columns
from study.export.verify.checks import Failed, Skipped
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import STORED, Protocol
from study.reports.agreement import RATING_KEYS, answer_column
from study.reports.snapshot import Row, analysed_plan
from study.tasks import TASKS

MAX_ZIP_ENTRIES = 1000
MAX_ZIP_BYTES = 2 * 10**9
IDENTITY = ("participant", "arm", "scenario")

_LITTER = (".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini", ".directory")
_LEFT_BY_A_RERUN = ("contrasts-reproduced.csv", ".Rhistory", ".RData", "__pycache__")


class _Amendment(BaseModel):
    sha256: str
    at: AwareDatetime
    after_unblinding: bool


class _Lock(BaseModel):
    at: AwareDatetime
    protocol_version: PositiveInt


class Manifest(BaseModel):
    """The part of it that is checked."""

    format: Literal[1]
    software: str
    simulated: bool
    pilot: bool
    exploratory: bool
    exploratory_because: str | None
    preregistered_here: bool
    status: str
    protocol_sha256: str | None
    amendments: list[_Amendment]
    lock: _Lock | None = None
    unblinded_early: list[AwareDatetime]
    withdrawn_by_an_unmasked_researcher: int
    seed: str | None
    files: dict[str, str]


class AnyTaskProtocol(Protocol):
    """A reviewer need not have the package that the task came from."""

    task: str

    @property
    def loaded_task(self) -> Any:
        if self.task in TASKS:
            return super().loaded_task
        asked = {one.name for one in self.survey + self.ratings} | {one.name for one in self.scales}
        measured = {one.source_name for one in self.outcomes} - asked
        return SimpleNamespace(measures=dict.fromkeys(measured, Measure("", 0, 1)))


class _AnyPlan(ResolvedProtocol):
    protocol: AnyTaskProtocol


class Export:
    """Each file is read when a check first needs it, so that damage fails only those checks."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Only names from this listing are ever opened, whatever the manifest says.
        self.entries = {path.name: path for path in _entries(folder)}

    @cached_property
    def manifest(self) -> Manifest:
        return self.document(Manifest, MANIFEST)

    @cached_property
    def design(self) -> AnalysisSpec:
        return self.document(AnalysisSpec, ANALYSIS_PLAN)

    @property
    def tables(self) -> list[str]:
        return [name for name in self.entries if name.lower().endswith(".csv")]

    @property
    def ran_here(self) -> bool:
        return self.manifest.protocol_sha256 is not None

    @property
    def version_files(self) -> list[str]:
        """Name the files of the registration and of each amendment."""
        if not self.ran_here:
            raise Skipped("The data come from elsewhere, and were not preregistered here.")
        return [version_file(number) for number in range(1 + len(self.manifest.amendments))]

    @property
    def analysed(self) -> int:
        """Which of the versions has the primary analysis: the last one before any data lock."""
        lock, count = self.manifest.lock, len(self.version_files)
        return min(lock.protocol_version if lock else count, count) - 1

    @cached_property
    def versions(self) -> list[ResolvedProtocol]:
        return [self.document(_AnyPlan, name, STORED) for name in self.version_files]

    @property
    def protocol(self) -> Protocol:
        """That of the primary analysis, which no amendment after the lock changes."""
        return analysed_plan(self.versions[self.analysed], self.versions[-1]).protocol

    @cached_property
    def participants(self) -> list[Row]:
        design = self.design
        needed = [*IDENTITY, "status", "included", "per_protocol"]
        needed += [one.name for one in design.outcomes] + [one.name for one in design.traits]
        names = list(dict.fromkeys([*needed, *self.header("participants.csv")]))
        return self.rows("participants.csv", described_columns(names, design))

    @cached_property
    def panel(self) -> list[Row]:
        if "panel.csv" not in self.entries:
            return []
        return self.rows("panel.csv", panel_columns(self.design))

    @property
    def rating_questions(self) -> list[str]:
        """A question that an amendment removed keeps its column."""
        plans = self.versions[: self.analysed + 1]
        return list({one.name: None for plan in plans for one in plan.protocol.ratings})

    @cached_property
    def ratings(self) -> list[Row]:
        if "ratings.csv" not in self.entries:
            return []
        columns = [Column(key, "text", "") for key in RATING_KEYS]
        columns += [Column(answer_column(name), "number", "") for name in self.rating_questions]
        return self.rows("ratings.csv", columns)

    def chats(self, name: str) -> list[Row]:
        with self.path(name).open("rb") as lines:
            return list(map(json.loads, lines))

    def texts(self, name: str, columns: Sequence[str]) -> list[Row]:
        return self.rows(name, [Column(column, "text", "") for column in columns])

    def path(self, name: str) -> Path:
        if name not in self.entries or not self.entries[name].is_file():
            raise Failed(f"{name} is missing.")
        return self.entries[name]

    def text(self, name: str) -> str:
        try:
            return self.path(name).read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Failed(f"{name} is not UTF-8 text. Was it saved again?") from None
        except OSError as error:
            raise Failed(f"Can't read {name}: {error.strerror}.") from None

    def json(self, name: str) -> Row:
        try:
            data = json.loads(self.text(name))
        except ValueError as error:
            raise Failed(f"{name} is not valid JSON: {error}.") from None
        if not isinstance(data, dict):
            raise Failed(f"{name} does not hold a JSON object.")
        return data

    def document(self, schema: type[D], name: str, context: str | None = None) -> D:
        return checked(schema, self.json(name), name, context)

    def header(self, name: str) -> list[str]:
        return [unguarded(cell) for cell in next(self._lines(name), [])]

    def rows(self, name: str, columns: Sequence[Column]) -> list[Row]:
        """Read these columns, each as its type."""
        header, (_, *lines) = self.header(name), list(self._lines(name)) or [[]]
        for column in columns:
            if (count := header.count(column.name)) != 1:
                has = "more than one" if count else "no"
                raise Failed(f"{name} has {has} column {column.name!r}. Was it saved again?")
        rows = []
        for number, line in enumerate(lines, 2):
            if len(line) != len(header):
                raise Failed(f"{name}, row {number} has {len(line)} cells, and not {len(header)}.")
            cells, place = dict(zip(header, line, strict=True)), f"{name}, row {number}"
            rows.append({one.name: _value(cells[one.name], one, place) for one in columns})
        return rows

    def _lines(self, name: str) -> Iterator[list[str]]:
        text = self.text(name)
        # A model's reply or a tool's result may be longer than the module allows a cell to be.
        csv.field_size_limit(max(len(text), csv.field_size_limit()))
        try:
            yield from csv.reader(io.StringIO(text, newline=""), strict=True)
        except csv.Error as error:
            raise Failed(f"{name} is not valid CSV: {error}.") from None


def checked(schema: type[D], data: Mapping[str, Any], name: str, context: str | None = None) -> D:
    try:
        return validate(schema, data, source=name, context=context)
    except InvalidDocument as error:
        faults = (str(fault).removesuffix(" Add it.") for fault in error.faults)
        raise Failed(f"{name} is not as sim2human writes it.", faults) from None


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """Yield the folder that holds the manifest."""
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an export's folder or its zip.")
    with TemporaryDirectory() as scratch:
        folder = path if path.is_dir() else _unpacked(path, Path(scratch))
        # Zipping a folder again puts it inside the zip.
        if len(inside := _entries(folder)) == 1 and inside[0].is_dir():
            folder = inside[0]
        if MANIFEST not in (entry.name for entry in _entries(folder)):
            raise UserError(f"{path} has no {MANIFEST}. Give an export's folder or its zip.")
        yield folder


def _unpacked(path: Path, scratch: Path) -> Path:
    try:
        with ZipFile(path) as archive:
            entries = archive.infolist()
            # zipfile stops at the size that an entry declares, but only for these two methods.
            if (
                len(entries) > MAX_ZIP_ENTRIES
                or sum(one.file_size for one in entries) > MAX_ZIP_BYTES
                or any(one.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for one in entries)
            ):
                raise UserError(
                    f"{path} holds over {MAX_ZIP_ENTRIES:,} files or {MAX_ZIP_BYTES / 1e9:g} GB, "
                    "or is not an ordinary zip. If you trust it, unpack it and give the folder."
                )
            # `extract` keeps every name inside the folder, and makes no links.
            if len({archive.extract(one, scratch) for one in entries}) < len(entries):
                raise UserError(f"{path} holds two files of one name. Ask for the export again.")
    except (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Can't unpack {path}: {str(error)[:200]}. Give an export's folder or its zip."
        ) from None
    return scratch


def _entries(folder: Path) -> list[Path]:
    try:
        return [
            path
            for path in sorted(folder.iterdir())
            if path.name not in _LITTER + _LEFT_BY_A_RERUN
            # macOS's metadata, and the locks of spreadsheets that are open.
            and not path.name.startswith(("._", "~$", ".~lock."))
        ]
    except OSError as error:
        raise UserError(f"Can't read {folder}: {error.strerror}. Check the path.") from None


def _value(cell: str, column: Column, place: str) -> object:
    if not cell or column.type in ("text", "time"):
        return unguarded(cell) or None
    try:
        if column.type == "boolean":
            return {"true": True, "false": False}[cell.lower()]
        if math.isfinite(number := float(cell)):
            return int(number) if column.type == "integer" and number.is_integer() else number
    except (KeyError, ValueError):
        pass
    kind = "true or false" if column.type == "boolean" else "a number"
    raise Failed(f"{place} has {cell[:40]!r} under {column.name!r}, which is not {kind}.")
