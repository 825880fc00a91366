"""Where each domain's files are, and one shared copy of what they hold."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from study.common.corpora import data_folder
from study.common.errors import UserError
from study.common.files import derive_seed
from study.common.text import decode
from study.dialogue.episode import ToolCall
from study.dialogue.task import Scenario, Split
from study.dialogue.tools import Record, Records, Tables, Tool, run
from study.tasks.customer_service import airline, retail
from study.tasks.customer_service.card import card

T = TypeVar("T")

SELECTION_SHARE = 0.2
# The four files of a domain, as τ²-bench lays them out. The models below describe the last two.
DATABASE, POLICY, TASKS, SPLITS = FILES = ("db.json", "policy.md", "tasks.json", "split_tasks.json")


class Instructions(BaseModel):
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class UserScenario(BaseModel):
    instructions: Instructions


class Action(BaseModel):
    name: str
    arguments: dict[str, Any]


class Criteria(BaseModel):
    actions: list[Action] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: list[Literal["DB", "COMMUNICATE", "NL_ASSERTION"]]


class Entry(BaseModel):
    """A scenario in tasks.json. Its authors' notes are not read, so neither side can see them."""

    id: str
    user_scenario: UserScenario
    evaluation_criteria: Criteria
    initial_state: None = None


class Splits(BaseModel):
    train: list[str]
    test: list[str]


@dataclass(frozen=True, eq=False)
class Toolset:
    """A set of tools, and the tables that they need."""

    name: str
    tools: tuple[Tool, ...]
    # For each table, the fields that a record must have.
    required: Mapping[str, tuple[str, ...]]
    # The fields that db.json leaves out until they are set, and that tools show as null.
    unset: Mapping[str, tuple[str, ...]]


RETAIL = Toolset(
    "retail",
    retail.TOOLS,
    required={
        "products": ("name", "product_id", "variants"),
        "users": ("name", "address", "email", "payment_methods"),
        "orders": ("user_id", "items", "status", "payment_history"),
    },
    unset={
        "orders": (
            "cancel_reason",
            "exchange_items",
            "exchange_new_items",
            "exchange_payment_method_id",
            "exchange_price_difference",
            "return_items",
            "return_payment_method_id",
        )
    },
)
AIRLINE = Toolset(
    "airline",
    airline.TOOLS,
    required={
        "flights": ("flight_number", "origin", "destination", "dates"),
        "users": ("payment_methods", "reservations"),
        "reservations": ("user_id", "cabin", "flights", "passengers", "payment_history"),
    },
    unset={"reservations": ("status",)},
)


@dataclass(frozen=True)
class Case:
    """A scenario, with what neither side may see."""

    domain: "Domain"
    scenario: Scenario
    criteria: Criteria

    @property
    def reference_calls(self) -> tuple[ToolCall, ...]:
        actions = self.criteria.actions or []
        return tuple(ToolCall(one.name, json.dumps(one.arguments)) for one in actions)

    @cached_property
    def expected(self) -> Records:
        """The database after the reference calls. Some of those fail, and change nothing."""
        records = Records(self.domain.tables)
        for call in self.reference_calls:
            run(self.domain.toolset.tools, records, call)
        return records


@dataclass(frozen=True)
class Source:
    name: str
    toolset: Toolset
    # None for the domain that comes with sim2human.
    corpus: str | None = None

    @property
    def folder(self) -> Path:
        return data_folder() / self.corpus if self.corpus else Path(__file__).parent / "shop"

    @property
    def is_present(self) -> bool:
        """A corpus with some of its files is there but damaged, which must not pass unnoticed."""
        return any(_versions(self.folder))

    def load(self) -> "Domain":
        folder = self.folder
        # Otherwise a crowd that arrives together would each parse their own copy.
        with _loading:
            return _domain(self, folder, _versions(folder))

    def fault(self, path: Path, problem: str) -> UserError:
        remedy = (
            f"Run `sim2human data get {self.corpus}`, or set SIM2HUMAN_DATA to the folder that "
            f"holds {self.corpus}/."
        )
        return UserError(f"{path} {problem}. {remedy if self.corpus else 'Reinstall sim2human.'}")


class Domain:
    def __init__(self, source: Source, folder: Path) -> None:
        self.name, self.toolset = source.name, source.toolset
        self.sha256: dict[str, str] = {}

        def read(name: str, parse: Callable[[str], T]) -> T:
            try:
                content = (folder / name).read_bytes()
                self.sha256[name] = hashlib.sha256(content).hexdigest()
                return parse(decode(content).text)
            except FileNotFoundError:
                raise source.fault(folder / name, "is missing") from None
            except OSError as error:
                raise source.fault(folder / name, f"can't be read: {error.strerror}") from None
            except ValueError as error:
                raise source.fault(folder / name, f"is damaged: {_cause(error)}") from None

        self.tables = read(DATABASE, self._tables)
        self.policy = read(POLICY, _policy)
        self.cases = read(TASKS, self._cases)
        self.splits = read(SPLITS, self._splits)

    def _tables(self, text: str) -> Tables:
        tables = TypeAdapter(dict[str, dict[str, Record]]).validate_json(text)
        for table, fields in self.toolset.required.items():
            if not tables.get(table):
                raise ValueError(f"it has no {table}")
            for key, record in tables[table].items():
                if lacking := [field for field in fields if field not in record]:
                    raise ValueError(f"{key!r:.80} in {table} has no {lacking[0]}")
                for field in self.toolset.unset.get(table, ()):
                    record.setdefault(field, None)
        return tables

    def _cases(self, text: str) -> dict[str, Case]:
        record_ids = {key for table in self.tables.values() for key in table}
        cases = {}
        for entry in TypeAdapter(list[Entry]).validate_json(text):
            told = entry.user_scenario.instructions
            sections = {
                "Who you are": told.known_info,
                "Why you are calling": told.reason_for_call,
                "How to act": told.task_instructions,
                "What you don't know": told.unknown_info,
            }
            scenario = Scenario(f"{self.name}-{entry.id}", card(sections, record_ids))
            if scenario.id in cases:
                raise ValueError(f"it has scenario {entry.id!r:.80} twice")
            cases[scenario.id] = Case(self, scenario, entry.evaluation_criteria)
        return cases

    def _splits(self, text: str) -> dict[Split, list[Case]]:
        listed = Splits.model_validate_json(text)
        for one in (ids := listed.train + listed.test):
            if f"{self.name}-{one}" not in self.cases:
                raise ValueError(f"scenario {one!r:.80} is not in {TASKS}")
            if ids.count(one) > 1:
                raise ValueError(f"it lists scenario {one!r:.80} twice")
        drawn = sorted(listed.train, key=lambda one: derive_seed("selection", self.name, one))
        held = drawn[: max(1, round(SELECTION_SHARE * len(drawn)))]
        splits: dict[Split, list[str]] = {
            "train": [one for one in listed.train if one not in held],
            "selection": [one for one in listed.train if one in held],
            "test": listed.test,
        }
        return {
            split: [self.cases[f"{self.name}-{one}"] for one in members]
            for split, members in splits.items()
        }


SHOP = Source("shop", RETAIL)
DOWNLOADED = (Source("retail", RETAIL, "tau2-retail"), Source("airline", AIRLINE, "tau2-airline"))
SOURCES = {source.name: source for source in (*DOWNLOADED, SHOP)}


def find_case(scenario_id: str) -> Case:
    if (source := SOURCES.get(scenario_id.partition("-")[0])) is None:
        raise UserError(
            f"The scenario {scenario_id!r:.80} names no domain. Begin its id with retail-, "
            "airline- or shop-."
        )
    cases = source.load().cases
    if scenario_id not in cases:
        raise UserError(
            f"There is no scenario {scenario_id!r:.80}. Use an id from {source.folder / TASKS}."
        )
    return cases[scenario_id]


_loading = Lock()


@lru_cache(maxsize=2 * len(SOURCES))
def _domain(source: Source, folder: Path, versions: object) -> Domain:
    """`versions` is part of the key, so that a file that is replaced is read again."""
    return Domain(source, folder)


def _versions(folder: Path) -> tuple[object, ...]:
    return tuple(_version(folder / name) for name in FILES)


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _policy(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text.replace("\r\n", "\n").strip()


def _cause(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{first['msg']} at {'.'.join(map(str, first['loc']))}".removesuffix(" at ")
