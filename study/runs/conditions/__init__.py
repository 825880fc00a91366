"""The training conditions. To add one, subclass `Condition` in a new module and list it here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from study.dialogue.task import Task
from study.runs.conditions.base import Base
from study.runs.conditions.condition import Condition, Description, UnknownCondition
from study.runs.manifest import Manifest

# In the order of a comparison's rows and colours.
_CLASSES = (
    "base:Base",
    "single:Single",
    "persona:Persona",
    "ensemble:Ensemble",
    "verbalized:VerbalizedSampling",
    "co_training:CoTraining",
    "population:Population",
    "self_play:SelfPlay",
    "deanonymised:Deanonymised",
    "action_supervision:ActionSupervision",
)
_ALL: list[type[Condition]] = [resolve_name(f"{__name__}.{name}") for name in _CLASSES]
CONDITIONS = {one.name: one for one in _ALL}

if TYPE_CHECKING:
    ConditionName = str
else:
    ConditionName = Literal[*CONDITIONS]

# The recipe's tables that only some conditions read. Every condition reads all the others.
OPTIONAL_TABLES = {table for one in _ALL for table in one.optional_tables()}


def usual_conditions(task: Task) -> list[str]:
    """Name the base, and the conditions made for this task or else those that suit any task."""
    own = [one.name for one in _ALL if one.only_for and isinstance(task, one.only_for.task)]
    return [Base.name, *own] if own else [one.name for one in _ALL if not one.only_for]


def condition_of(manifest: Manifest) -> type[Condition]:
    """A run from a later version must still open, though nothing is known of its condition."""
    return CONDITIONS.get(manifest.condition, UnknownCondition)


def reads(manifest: Manifest, table: str) -> bool:
    """Whether that table of the run's recipe may have had an effect on its training."""
    condition = condition_of(manifest)
    is_shared = table not in OPTIONAL_TABLES
    return is_shared or table in condition.optional_tables() or condition is UnknownCondition


def describe_training(manifest: Manifest) -> Description:
    condition = condition_of(manifest)
    table = manifest.recipe.get(condition.table or "")
    return condition.describe(table if isinstance(table, dict) else {}, manifest)
