"""Which weights or code an arm or a simulator keeps, and which of their folders have changed since.

A folder's name is only how weights were first found. Once a plan has their hash, they stay until
the protocol names another folder or another hash.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from study.common.documents import Fault, InvalidDocument
from study.common.errors import UserError
from study.protocol.functions import Function, code_sha256
from study.protocol.load import ProtocolFile
from study.protocol.resolved import ResolvedProtocol, ServedCheckpoint
from study.protocol.schema import Arm, Protocol
from study.runs.manifest import Run, open_run
from study.simulators.members import Member
from study.simulators.weights import Weights, adapter_digest

HASH_DIGITS = 12
ONLY_FROM_A_FILE = (
    "the console can't add or change an arm's code. On the server, give the protocol's file to "
    "`sim2human study create` or `sim2human study amend`."
)

Pin = TypeVar("Pin")


def split_run(reference: str) -> tuple[str, str]:
    """Split `runs/single@0123456789ab` into its folder and its hash, which may be empty."""
    found = re.fullmatch(rf"(.+)@([0-9a-f]{{{HASH_DIGITS}}})", reference, re.DOTALL)
    return (found[1], found[2]) if found else (reference, "")


def with_hash(folder: str, weights: Weights) -> str:
    return f"{folder}@{weights.name[:HASH_DIGITS]}"


def with_functions_pinned(file: ProtocolFile, earlier: ResolvedProtocol | None) -> Protocol:
    """Give each function its full paths and its hash. Every new plan's code passes through here."""
    held = earlier.protocol.arms if earlier else ()
    arms, faults = [], []
    for index, arm in enumerate(file.protocol.arms):
        try:
            function = arm.function and _pinned_function(arm.name, arm.function, held, file)
            arms.append(arm.model_copy(update={"function": function}))
        except UserError as error:
            faults.append(Fault(("arms", index, "function"), str(error)))
    if faults:
        raise InvalidDocument(file.source, faults)
    return file.protocol.model_copy(update={"arms": tuple(arms)})


def _pinned_function(
    name: str, function: Function, held: Sequence[Arm], file: ProtocolFile
) -> Function:
    own = [one for one in held if one.name == name]
    if not file.may_name_code:
        # An arm with a new name may have been renamed or duplicated.
        if function not in [one.function for one in own or held]:
            raise UserError(ONLY_FROM_A_FILE)
        return function
    function = function.located(file.folder)
    if function.sha256 is None:
        # An amendment of something else must not bring in whatever the file holds by now.
        same = (was for one in own if (was := one.function) and was.file == function.file)
        sha256 = next((was.sha256 for was in same), None) or code_sha256(Path(function.file))
        function = function.model_copy(update={"sha256": sha256})
    if function not in [one.function for one in held]:
        function.check()
    return function


def pinned_checkpoints(
    protocol: Protocol, earlier: ResolvedProtocol | None, place: Path
) -> list[list[ServedCheckpoint | None]]:
    """For each run of each arm, return the checkpoint that it keeps, or None if it is new."""
    if earlier is None:
        return [[None] * len(arm.runs) for arm in protocol.arms]

    def kept(arm: Arm, was: Arm) -> list[ServedCheckpoint | None]:
        runs = zip(was.runs, earlier.arm(was.name).checkpoints, strict=False)
        held = {split_run(run)[0]: one for run, one in runs if was.step == arm.step}
        return [
            one if (one := held.get(folder)) and one.identity.startswith(stated) else None
            for folder, stated in map(split_run, arm.runs)
        ]

    offers = [
        {was.name: fit for was in earlier.protocol.arms if any(fit := kept(arm, was))}
        for arm in protocol.arms
    ]
    found = []
    for arm, own, pins in zip(
        protocol.arms, offers, _matched(protocol.arm_names, offers), strict=True
    ):
        # A new arm reads its runs afresh. If they are gone, it can only mean another arm's copy.
        if pins is None and own and not all(_is_run(one, place) for one in arm.runs):
            pins = next(iter(own.values()))
        found.append(pins or [None] * len(arm.runs))
    return found


def _is_run(reference: str, place: Path) -> bool:
    try:
        return bool(open_run(split_run(reference)[0], relative_to=place))
    except UserError:
        return False


def pinned_simulators(protocol: Protocol, earlier: ResolvedProtocol | None) -> list[Weights | None]:
    """For each listed simulator, return the weights that it keeps, or None if it is new."""
    listed = protocol.panel.simulators
    if earlier is None or earlier.panel is None:
        return [None] * len(listed)
    held = {member.name: member.weights for member in earlier.panel.simulators}

    def offers(asked: Weights | None) -> dict[str, Weights]:
        return {
            was.name: pin
            for was in earlier.protocol.panel.simulators
            if asked and was.weights and (pin := held[was.name])
            if _source(asked) == _source(was.weights) and asked.sha256 in (None, pin.sha256)
        }

    return _matched([one.name for one in listed], [offers(one.weights) for one in listed])


def _source(weights: Weights) -> tuple[str, str | None, str | None]:
    return weights.base, weights.revision, weights.adapter


def _matched(names: Sequence[str], offers: Sequence[dict[str, Pin]]) -> list[Pin | None]:
    """Give each item the pin of its earlier self: that of its name, or else of a renamed item.

    `offers` has, for each item, the pins that would fit it, by the name of the item that had them.
    """
    taken = {name for name, own in zip(names, offers, strict=True) if name in own}
    pins: list[Pin | None] = []
    for name, own in zip(names, offers, strict=True):
        was = name if name in own else next((one for one in own if one not in taken), "")
        taken.add(was)
        pins.append(own.get(was))
    return pins


def _recorded_weights(run: Run, step: int | None) -> Weights | None:
    """Return what a run's manifest gives for a step, or for its selected one. No file is read."""
    step = run.manifest.selected_step if step is None else step
    return next((one.weights for one in run.manifest.checkpoints if one.step == step), None)


@dataclass(frozen=True)
class Retrained:
    """An arm or a simulator whose folder now holds other weights than the study's."""

    name: str
    # As the protocol has it.
    folder: str
    # The same arm or simulator, asking for the new weights.
    renewed: Arm | Member
    # What the protocol must say to get them.
    setting: str

    @property
    def key(self) -> str:
        return f"{self.name} {self.setting}"

    def __str__(self) -> str:
        kind = "arm" if isinstance(self.renewed, Arm) else "simulator"
        return f"The {kind} {self.name!r} keeps its weights, but {self.folder} now holds others."


def retrained(
    protocol: Protocol, plan: ResolvedProtocol, places: Sequence[Path]
) -> Iterator[Retrained]:
    """`places` are the folders that paths may be relative to. The first is the protocol's own."""
    pinned = pinned_checkpoints(protocol, plan, places[0])
    for arm, pins in zip(protocol.arms, pinned, strict=True):
        runs = [_renewed_run(*pair, arm.step, places) for pair in zip(arm.runs, pins, strict=True)]
        if changed := [(was, now) for was, now in zip(arm.runs, runs, strict=True) if was != now]:
            yield Retrained(
                arm.name,
                " and ".join(split_run(was)[0] for was, _ in changed),
                arm.model_copy(update={"run": runs[0], "other_runs": tuple(runs[1:])}),
                " and ".join(f'"{now}"' for _, now in changed),
            )
    listed = zip(protocol.panel.simulators, pinned_simulators(protocol, plan), strict=True)
    for member, pin in listed:
        if member.weights and pin and (now := _renewed_adapter(member.weights, pin, places)):
            renewed = member.model_copy(update={"weights": now})
            folder = str(member.weights.adapter)
            yield Retrained(member.name, folder, renewed, f'sha256 = "{now.sha256}"')


def _folders(model: Arm | Member) -> set[str | None]:
    if isinstance(model, Arm):
        return {split_run(run)[0] for run in model.runs}
    return {model.weights.adapter} if model.weights else set()


def chosen_anew(before: Protocol, after: Protocol, plan: ResolvedProtocol, place: Path) -> Protocol:
    """Give the new weights to whatever an edit has put back, though `plan` still has its old."""
    models: list[Arm | Member] = [*before.arms, *before.panel.simulators]
    named = {one for model in models for one in _folders(model)}
    changed = retrained(after, plan, [place])
    return with_new_weights(after, [one for one in changed if not _folders(one.renewed) & named])


def with_new_weights(protocol: Protocol, chosen: Sequence[Retrained]) -> Protocol:
    renewed = {(type(one.renewed), one.name): one.renewed for one in chosen}
    arms = tuple(renewed.get((Arm, one.name), one) for one in protocol.arms)
    members = tuple(renewed.get((Member, one.name), one) for one in protocol.panel.simulators)
    panel = protocol.panel.model_copy(update={"simulators": members})
    return protocol.model_copy(update={"arms": arms, "panel": panel})


def _renewed_run(
    reference: str, pin: ServedCheckpoint | None, step: int | None, places: Sequence[Path]
) -> str:
    folder = split_run(reference)[0]
    found: dict[str, str] = {}
    for place in places if pin else ():
        with suppress(UserError):
            if weights := _recorded_weights(run := open_run(folder, relative_to=place), step):
                path = folder if place == places[0] else str(run.folder.resolve())
                found.setdefault(weights.name, with_hash(path, weights))
    return reference if not (pin and found) or pin.identity in found else next(iter(found.values()))


def _renewed_adapter(asked: Weights, pin: Weights, places: Sequence[Path]) -> Weights | None:
    found: dict[str | None, str] = {}
    for place in places:
        with suppress(UserError):
            if asked.adapter:
                path = asked.adapter if place == places[0] else str(place / asked.adapter)
                found.setdefault(adapter_digest(place / asked.adapter), path)
    if not found or pin.sha256 in found:
        return None
    sha256, path = next(iter(found.items()))
    return asked.model_copy(update={"adapter": path, "sha256": sha256})
