"""The short protocol: only what the analysis of a finished study's table needs."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from study.common.documents import Document, Name, Text
from study.protocol.analysis_spec import Simulator
from study.protocol.questions import ColumnName
from study.protocol.schema import AnalysisPlan, ContrastPlan, Exclusion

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


class TableOutcome(Document):
    name: ColumnName
    # The column or the scale that it comes from, if not `name`.
    source: Text | None = None
    label: Name | None = None
    primary: bool = False
    # Of the source, before `at_least`.
    minimum: float | None = None
    maximum: float | None = None
    smallest_effect: float | None = Field(None, gt=0)
    at_least: float | None = None

    @property
    def source_name(self) -> str:
        return self.source or self.name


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
