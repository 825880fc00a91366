"""What was registered, against what the export says was planned."""

import tomllib
from types import SimpleNamespace
from typing import Any

from study.common.documents import parse_toml
from study.common.files import file_digest
from study.common.formatting import counted
from study.dialogue.task import Measure
from study.export.contents import ANALYSIS_PLAN
from study.export.manifest import version_file
from study.export.verify.checks import Failed, Skipped, differences, require_none
from study.export.verify.reader import Export, checked
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.load import protocol_toml
from study.protocol.resolved import ResolvedProtocol, sha256
from study.protocol.schema import STORED, Protocol
from study.reports.snapshot import analysed_plan
from study.simulators.members import Panel
from study.tasks import TASKS

_SET_BY_THE_TASK = {"label", "minimum", "maximum", "binary", "scenario_prefixes"}


class _AnyTask(Protocol):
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
    protocol: _AnyTask


def versions(export: Export) -> list[ResolvedProtocol]:
    return [
        checked(_AnyPlan, plan, version_file(number), STORED)
        for number, plan in enumerate(export.plans)
    ]


def in_force(export: Export) -> Protocol:
    """Return the protocol of the primary analysis, which no amendment after the lock changes."""
    plans = versions(export)
    return analysed_plan(plans[export.analysed], plans[-1]).protocol


def hashes(export: Export) -> str:
    facts = export.manifest
    claimed = [facts.protocol_sha256, *(one.sha256 for one in facts.amendments)]
    count = len(claimed) if facts.protocol_sha256 else 0
    # Leaving out the last amendment, or all versions, would put another plan in force.
    if (extra := version_file(count)) in export.entries:
        raise Failed(f"The manifest does not account for {extra}.")
    names = [version_file(number) for number in range(len(export.plans))]
    found = [file_digest(export.path(name)) for name in names]
    require_none(
        (
            f"{name} has the SHA-256 {own}, and the manifest gives {given}"
            for name, own, given in zip(names, found, claimed, strict=True)
            if own != given
        ),
        "The plan is not the one that the manifest names.",
    )
    text = f"{names[0]} has the SHA-256 {found[0]}."
    if facts.amendments:
        text += f" After {counted(len(facts.amendments), 'amendment')}, it is {found[-1]}."
    return text if facts.preregistered_here else f"{text} This plan was never registered."


def protocol(export: Export) -> str:
    # Both go through TOML, which has no nulls and only one kind of line break.
    registered = tomllib.loads(protocol_toml(in_force(export)))
    written = parse_toml(export.text("protocol.toml"), source="protocol.toml")
    found = tomllib.loads(protocol_toml(checked(_AnyTask, written, "protocol.toml", STORED)))
    require_none(
        differences("protocol", found, registered),
        f"protocol.toml differs from {_analysed(export)}.",
    )
    return (
        f"protocol.toml is the protocol in {_analysed(export)}. The models and the task's data are "
        "not in an export, so their hashes were not checked."
    )


def analysis_plan(export: Export) -> str:
    registered = in_force(export)
    pinned = export.plans[-1]["panel"]
    panel = checked(Panel, pinned, _analysed(export)) if pinned else None
    found, expected = (
        design.model_dump(mode="json")
        for design in (export.design, AnalysisSpec.of(registered, panel))
    )
    text = f"{ANALYSIS_PLAN} follows from {_analysed(export)}."
    if registered.task not in TASKS:
        for outcome in (*found["outcomes"], *expected["outcomes"]):
            outcome |= dict.fromkeys(_SET_BY_THE_TASK if outcome["objective"] else ())
        text += (
            f" The task {registered.task!r} is not installed, so the labels, ranges and scenarios "
            "of its own measures were not checked."
        )
    require_none(
        differences("plan", found, expected), f"{ANALYSIS_PLAN} differs from {_analysed(export)}."
    )
    return text


def seed(export: Export) -> str:
    found = sha256(revealed_seed(export))
    require_none(
        (
            f"{version_file(number)} has {plan['seed_sha256']}"
            for number, plan in enumerate(export.plans)
            if plan["seed_sha256"] != found
        ),
        f"The manifest's seed has the SHA-256 {found}, which is not the registered one.",
    )
    return f"It has the SHA-256 that {version_file(0)} gives."


def revealed_seed(export: Export) -> str:
    facts = export.manifest
    if export.plans and facts.seed is not None:
        return facts.seed
    if facts.status == "closed" or "assignments.csv" in export.entries:
        raise Failed("The study has closed, but the manifest gives no seed.")
    raise Skipped("The seed is secret until the study closes.")


def _analysed(export: Export) -> str:
    return version_file(export.analysed)
