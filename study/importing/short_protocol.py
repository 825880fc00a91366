"""The short protocol: only what the analysis of a finished study's table needs."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from study.common.documents import Document, Fault, Location, Name, Text
from study.importing.reading.grids import label_key
from study.protocol.analysis_spec import Simulator
from study.protocol.coherence import contrast_faults, outcome_faults, unknown
from study.protocol.outcomes import AnalysisPlan, BaseOutcome, ContrastPlan, Exclusion
from study.protocol.questions import ColumnName

EXAMPLE = """\
format = 1
title = "Does the candidate give better answers?"
arms = ["baseline", "candidate"]

[[outcomes]]
name = "quality"
primary = true
minimum = 1
maximum = 5

[[contrasts]]
outcome = "quality"
control = "baseline"
"""

OptionalColumn = Annotated[str, StringConstraints(strip_whitespace=True)]

# Each may add as many columns to the regression as it has categories.
MAX_COVARIATES = 10


class Columns(Document):
    """Unless they are named here, the last two need not be in the table. "" is for none."""

    arm: Text = "arm"
    scenario: OptionalColumn = "scenario"
    participant: OptionalColumn = "participant"


class TableScale(Document):
    name: ColumnName
    items: tuple[Text, ...] = Field(min_length=2)
    reversed: tuple[Text, ...] = ()
    # Of each item.
    minimum: float
    maximum: float


class TableOutcome(BaseOutcome):
    # The column or the scale that it comes from, if not `name`.
    source: Text | None = None
    # Of the source, before `at_least`.
    minimum: float | None = None
    maximum: float | None = None


class TableExclusion(Exclusion):
    """A rule on any column of numbers."""

    signal: Text  # type: ignore[assignment]
    below: float | None = None
    above: float | None = None


class TableSimulator(Simulator):
    name: Name
    family: Name


class PanelMembers(Document):
    """What either kind of protocol may say about a panel's table."""

    simulators: tuple[TableSimulator, ...] = Field((), max_length=50)


class ShortProtocol(PanelMembers):
    format: Literal[1] = 1
    title: Text
    hypotheses: tuple[Text, ...] = ()
    arms: tuple[Name, ...] = Field(min_length=2, max_length=26)
    columns: Columns = Columns()
    scales: tuple[TableScale, ...] = ()
    outcomes: tuple[TableOutcome, ...] = Field(min_length=1)
    contrasts: tuple[ContrastPlan, ...] = Field(min_length=1)
    exclusions: tuple[TableExclusion, ...] = ()
    # Its covariates are columns of the table.
    analysis: AnalysisPlan = AnalysisPlan()

    def scale_of(self, outcome: TableOutcome) -> TableScale | None:
        return next((one for one in self.scales if one.name == outcome.source_name), None)


def short_protocol_faults(protocol: ShortProtocol) -> list[Fault]:
    checks = (_names, _columns, _scales, _outcomes)
    return [fault for check in checks for fault in check(protocol)]


def repeats(names: Iterable[str], location: Location) -> Iterator[Fault]:
    """A table's names are matched whatever their case and spacing, so these must differ in more."""
    seen = set()
    for index, name in enumerate(names):
        if label_key(name) in seen:
            yield Fault((*location, index), f"{name!r} is listed twice. Rename or remove one.")
        seen.add(label_key(name))


def _names(protocol: ShortProtocol) -> Iterator[Fault]:
    yield from repeats(protocol.arms, ("arms",))
    yield from repeats(protocol.analysis.covariates, ("analysis", "covariates"))
    if len(protocol.analysis.covariates) > MAX_COVARIATES:
        yield Fault(("analysis", "covariates"), f"the limit is {MAX_COVARIATES}. Remove some.")
    for key in ("scales", "outcomes"):
        yield from repeats((one.name for one in getattr(protocol, key)), (key,))


def _columns(protocol: ShortProtocol) -> Iterator[Fault]:
    """One column in two roles would let ids into the export, or adjust an outcome for itself."""
    uses: list[tuple[Location, str, str]] = [
        (("columns", key), column, f"the {key}") for key, column in protocol.columns if column
    ]
    for index, outcome in enumerate(protocol.outcomes):
        if not protocol.scale_of(outcome):
            uses.append((("outcomes", index), outcome.source_name, "an outcome"))
    for index, scale in enumerate(protocol.scales):
        uses += [(("scales", index, "items"), item, "an outcome") for item in scale.items]
    uses += [
        (("analysis", "covariates"), one, "a covariate") for one in protocol.analysis.covariates
    ]
    roles: dict[str, str] = {}
    for location, column, role in uses:
        if (first := roles.setdefault(label_key(column), role)) != role:
            yield Fault(
                location, f"the column {column!r} can't be both {first} and {role}. Name another."
            )


def _scales(protocol: ShortProtocol) -> Iterator[Fault]:
    for index, scale in enumerate(protocol.scales):
        here = ("scales", index)
        yield from repeats(scale.items, (*here, "items"))
        for item in scale.reversed:
            yield from unknown(item, scale.items, (*here, "reversed"), "one of its items")
        if scale.name in scale.items:
            yield Fault((*here, "name"), f"an item is named {scale.name!r} too. Rename the scale.")
        if scale.minimum >= scale.maximum:
            yield Fault(here, "`minimum` must be less than `maximum`.")


def _outcomes(protocol: ShortProtocol) -> Iterator[Fault]:
    for index, outcome in enumerate(protocol.outcomes):
        here = ("outcomes", index)
        scale = protocol.scale_of(outcome)
        low, high = (scale or outcome).minimum, (scale or outcome).maximum
        if scale and (outcome.minimum, outcome.maximum) != (None, None):
            yield Fault(here, "its scale gives its range. Remove `minimum` and `maximum`.")
        elif not scale and low is not None and high is not None and low >= high:
            yield Fault(here, "`minimum` must be less than `maximum`.")
        elif (cut := outcome.at_least) is not None and (
            (low is not None and cut <= low) or (high is not None and cut > high)
        ):
            yield Fault((*here, "at_least"), "it must be above the minimum, and within the range.")
    yield from outcome_faults(protocol.outcomes, "Rename it, and give its column as `source`.")
    names = [one.name for one in protocol.outcomes]
    yield from contrast_faults(protocol.contrasts, names, protocol.arms)
