"""Whether the parts of a short protocol fit together."""

from collections.abc import Iterable, Iterator

from study.common.documents import Fault, Location
from study.importing.protocol import ShortProtocol
from study.importing.reading.labels import label_key
from study.protocol.coherence import contrast_faults, unknown
from study.protocol.columns import ANSWER_PREFIXES, RECORD_COLUMNS

# Each may add as many columns to the regression as it has categories.
MAX_COVARIATES = 10


def short_protocol_faults(protocol: ShortProtocol) -> list[Fault]:
    checks = (_names, _columns, _scales, _outcomes, _contrasts)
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
        if outcome.name in RECORD_COLUMNS or outcome.name.startswith(ANSWER_PREFIXES):
            yield Fault(
                (*here, "name"),
                f"the export uses {outcome.name!r}. Rename it, and give its column as `source`.",
            )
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
    if not any(outcome.primary for outcome in protocol.outcomes):
        yield Fault(("outcomes",), "mark at least one with `primary = true`.")


def _contrasts(protocol: ShortProtocol) -> Iterator[Fault]:
    outcomes = [one.name for one in protocol.outcomes]
    return contrast_faults(protocol.contrasts, outcomes, protocol.arms)
