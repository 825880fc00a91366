"""What a protocol of either kind expects of a table, and the design that it gives the analysis."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from study.common.documents import InvalidDocument, parse_toml, validate
from study.importing.reading.grids import letters_and_digits
from study.importing.short_protocol import (
    Columns,
    PanelMembers,
    ShortProtocol,
    TableOutcome,
    TableScale,
    repeats,
    short_protocol_faults,
)
from study.protocol.analysis_spec import (
    AnalysisSpec,
    ScaleItems,
    Simulator,
    Trait,
    Variable,
    comparisons,
)
from study.protocol.coherence import incoherences
from study.protocol.outcomes import Exclusion
from study.protocol.questions import heading
from study.protocol.schema import STORED, Protocol
from study.stats.hypothesis_tests import TESTS

# A document with any of these keys is a full protocol.
_FULL_KEYS = {"task", "sample", "payment", "pages", "survey"}


@dataclass(frozen=True)
class Quantity:
    """A column of numbers."""

    column: str
    minimum: float | None = None
    maximum: float | None = None
    # A reversed item scores this, less its answer.
    reversed_from: float | None = None

    def allows(self, value: float) -> bool:
        return (self.minimum is None or value >= self.minimum) and (
            self.maximum is None or value <= self.maximum
        )

    def score(self, value: float | None) -> float | None:
        return value if value is None or self.reversed_from is None else self.reversed_from - value

    @property
    def range(self) -> str:
        if self.minimum is not None and self.maximum is not None:
            return f"{self.minimum:.15g} to {self.maximum:.15g}"
        if self.minimum is not None:
            return f"at least {self.minimum:.15g}"
        return f"at most {self.maximum:.15g}"


@dataclass(frozen=True)
class Origin:
    """The mean of one column or several, which is missing if any of them is."""

    quantities: tuple[Quantity, ...]
    at_least: float | None = None
    binary: bool = False

    @classmethod
    def finished(cls, outcome: Variable) -> Self:
        """A column under the outcome's own name, as an export has it."""
        return cls(
            (Quantity(outcome.name, outcome.minimum, outcome.maximum),), None, outcome.binary
        )


@dataclass(frozen=True)
class Layout:
    """Outcomes, traits and items are by their names in the export."""

    # From a short protocol, it has yet to learn which traits are numbers.
    design: AnalysisSpec
    full: bool
    columns: Columns
    outcomes: Mapping[str, Origin]
    traits: Mapping[str, str]
    items: Mapping[str, Quantity]
    rules: Sequence[Exclusion]
    # The researcher's own words for scenarios and categories, which need no mask.
    labels: frozenset[str] = field(default_factory=frozenset)

    @property
    def measured(self) -> list[str]:
        """The columns that the outcomes come from."""
        return [one.column for origin in self.outcomes.values() for one in origin.quantities]

    @property
    def required(self) -> list[str]:
        named = self.columns.model_dump(exclude_unset=True).values()
        columns = [
            self.columns.arm,
            *self.measured,
            *named,
            *(self.traits[name] for name in self.design.analysis.covariates),
            *(one.column for one in self.items.values() if not self.full),
            *(rule.signal for rule in self.rules),
        ]
        if any(one.scenario_prefixes for one in self.design.outcomes):
            columns.append(self.columns.scenario)
        return list(dict.fromkeys(filter(None, columns)))


def read_layout(text: str, *, source: str) -> Layout:
    data = parse_toml(text, source=source)
    if _FULL_KEYS.isdisjoint(data):
        # A name pasted from elsewhere can look the same and be composed differently.
        data = parse_toml(unicodedata.normalize("NFC", text), source=source)
        short = validate(ShortProtocol, data, source=source)
        if faults := short_protocol_faults(short):
            raise InvalidDocument(source, faults)
        return _of_short(short, _simulators(short, source))
    members = validate(PanelMembers, {"simulators": data.pop("simulators", [])}, source=source)
    return _of_full(_full_protocol(data, source), _simulators(members, source))


def _simulators(members: PanelMembers, source: str) -> tuple[Simulator, ...]:
    if faults := list(repeats((one.name for one in members.simulators), ("simulators",))):
        raise InvalidDocument(source, faults)
    return tuple(Simulator(**one.model_dump()) for one in members.simulators)


def _full_protocol(data: Mapping[str, Any], source: str) -> Protocol:
    protocol = validate(Protocol, data, source=source, context=STORED)
    # Checking its scenarios would need the task's corpus, and the analysis does not.
    if faults := incoherences(protocol.model_copy(update={"scenarios": ()})):
        raise InvalidDocument(source, faults)
    return protocol


def _of_full(protocol: Protocol, simulators: tuple[Simulator, ...]) -> Layout:
    """The table is laid out like participants.csv, where outcomes are already derived."""
    simulators = simulators or tuple(
        Simulator(name=one.name, family=one.family, use=one.use)
        for one in protocol.panel.simulators
    )
    design = AnalysisSpec.of(protocol).model_copy(update={"simulators": simulators})
    options = (option for question in protocol.questionnaire for option in question.choices)
    return Layout(
        design=design,
        full=True,
        columns=Columns(),
        outcomes={one.name: Origin.finished(one) for one in design.outcomes},
        traits={one.name: one.name for one in design.traits},
        items={item: Quantity(item) for scale in design.scales for item in scale.items},
        rules=protocol.exclusions,
        labels=frozenset([*options, *(one.name for one in protocol.scenarios)]),
    )


def _of_short(protocol: ShortProtocol, simulators: tuple[Simulator, ...]) -> Layout:
    traits = _export_names("questionnaire", protocol.analysis.covariates)
    items = _export_names("survey", (item for scale in protocol.scales for item in scale.items))
    origins = {one.name: _origin(protocol, one) for one in protocol.outcomes}
    design = AnalysisSpec(
        title=protocol.title,
        hypotheses=protocol.hypotheses,
        arms=protocol.arms,
        outcomes=tuple(_variable(one, origins[one.name]) for one in protocol.outcomes),
        comparisons=comparisons(protocol.contrasts, protocol.arms),
        analysis=protocol.analysis.model_copy(update={"covariates": tuple(traits.values())}),
        traits=tuple(
            Trait(name=name, label=_label(column), numeric=True) for column, name in traits.items()
        ),
        scales=tuple(
            ScaleItems(
                label=heading(scale.name),
                items=tuple(items[item] for item in scale.items),
                reversed=tuple(items[item] for item in scale.items if item in scale.reversed),
            )
            for scale in protocol.scales
        ),
        exclusions=tuple(map(str, protocol.exclusions)),
        simulators=simulators,
    )
    return Layout(
        design=design,
        full=False,
        columns=protocol.columns,
        outcomes=origins,
        traits={name: column for column, name in traits.items()},
        items={items[one.column]: one for scale in protocol.scales for one in _items(scale)},
        rules=protocol.exclusions,
    )


def _origin(protocol: ShortProtocol, outcome: TableOutcome) -> Origin:
    as_rate = any(
        plan.outcome == outcome.name and TESTS[plan.test].binary_only for plan in protocol.contrasts
    )
    scale = protocol.scale_of(outcome)
    column = Quantity(outcome.source_name, outcome.minimum, outcome.maximum)
    return Origin(
        quantities=_items(scale) if scale else (column,),
        at_least=outcome.at_least,
        binary=as_rate or outcome.at_least is not None,
    )


def _items(scale: TableScale) -> tuple[Quantity, ...]:
    ends = scale.minimum + scale.maximum
    return tuple(
        Quantity(item, scale.minimum, scale.maximum, ends if item in scale.reversed else None)
        for item in scale.items
    )


def _variable(outcome: TableOutcome, origin: Origin) -> Variable:
    source = origin.quantities[0]
    named_after = outcome.name if outcome.at_least is None else outcome.source_name
    return Variable(
        name=outcome.name,
        label=outcome.heading(_label(named_after)),
        primary=outcome.primary,
        minimum=0 if origin.binary else source.minimum,
        maximum=1 if origin.binary else source.maximum,
        binary=origin.binary,
        smallest_effect=outcome.smallest_effect,
    )


def _label(column: str) -> str:
    return heading(column) if column.islower() else column


def _export_names(prefix: str, columns: Iterable[str]) -> dict[str, str]:
    """Give each column a name that scripts can use, and that no outcome can take."""
    names: dict[str, str] = {}
    for column in dict.fromkeys(columns):
        plain = map(letters_and_digits, re.split(r"[\W_]+", column.removeprefix(f"{prefix}_")))
        words = [word for word in plain if word and word.isascii()]
        stem = name = f"{prefix}_{'_'.join(words)[:40] or len(names) + 1}"
        copies = 1
        while name in names.values():
            name = f"{stem}_{(copies := copies + 1)}"
        names[column] = name
    return names
