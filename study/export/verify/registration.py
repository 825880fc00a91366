"""What was registered, against what the export says was planned and done."""

import tomllib
from collections.abc import Iterator
from itertools import pairwise

from study.common.documents import parse_toml
from study.common.files import file_digest
from study.common.formatting import counted, listed
from study.export.manifest import ANALYSIS_PLAN, version_file
from study.export.verify.checks import Failed, Skipped, differences, require_none
from study.export.verify.reader import AnyTaskProtocol, Export, checked
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.changes import plan_changes
from study.protocol.load import protocol_toml
from study.protocol.resolved import sha256
from study.protocol.schema import STORED
from study.reports.snapshot import finished
from study.tasks import TASKS

_SET_BY_THE_TASK = {"label", "minimum", "maximum", "binary", "scenario_prefixes"}


def hashes(export: Export) -> str:
    facts = export.manifest
    claimed = [facts.protocol_sha256, *(one.sha256 for one in facts.amendments)]
    count = len(claimed) if facts.protocol_sha256 else 0
    # Leaving out the last amendment, or all versions, would put another plan in force.
    if (extra := version_file(count)) in export.entries:
        raise Failed(f"The manifest does not account for {extra}.")
    names = export.version_files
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
    registered = tomllib.loads(protocol_toml(export.protocol))
    written = parse_toml(export.text("protocol.toml"), source="protocol.toml")
    found = tomllib.loads(protocol_toml(checked(AnyTaskProtocol, written, "protocol.toml", STORED)))
    require_none(
        differences("protocol", found, registered),
        f"protocol.toml differs from {_analysed(export)}.",
    )
    return (
        f"protocol.toml is the protocol in {_analysed(export)}. The models and the task's data are "
        "not in an export, so their hashes were not checked."
    )


def analysis_plan(export: Export) -> str:
    registered, panel = export.protocol, export.versions[-1].panel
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
            f"{version_file(number)} has {plan.seed_sha256}"
            for number, plan in enumerate(export.versions)
            if plan.seed_sha256 != found
        ),
        f"The manifest's seed has the SHA-256 {found}, which is not the registered one.",
    )
    return f"It has the SHA-256 that {version_file(0)} gives."


def revealed_seed(export: Export) -> str:
    facts = export.manifest
    if export.version_files and facts.seed is not None:
        return facts.seed
    if facts.status == "closed" or "assignments.csv" in export.entries:
        raise Failed("The study has closed, but the manifest gives no seed.")
    raise Skipped("The seed is secret until the study closes.")


def _analysed(export: Export) -> str:
    return version_file(export.analysed)


def blinding(export: Export) -> str:
    """Say who looked early and what changed afterwards. The results must be labelled for it."""
    facts = export.manifest
    said = " ".join(_history(export))
    if not facts.exploratory:
        require_none(_grounds(export), f"The results should be marked as exploratory. {said}")
    return said


def _history(export: Export) -> Iterator[str]:
    if not export.ran_here:
        yield "It ran elsewhere, so who saw what is not known."
    elif looks := export.manifest.unblinded_early:
        times = listed([one.isoformat(timespec="seconds") for one in looks])
        yield f"It was unblinded early, at {times}."
    else:
        yield "No early unblinding is on record."
    if lock := export.manifest.lock:
        yield f"Its data were locked at {lock.at.isoformat(timespec='seconds')}."
    for number, affects in _late_amendments(export).items():
        what = "changed" if affects else "did not change"
        yield f"Amendment {number} came after unblinding, and {what} the design or the analysis."
        if affects and number > export.analysed:
            yield "That was after the lock, so the primary analysis leaves it out."


def _late_amendments(export: Export) -> dict[int, bool]:
    """Say of each, by its number, whether it affects the analysis."""
    facts = export.manifest
    late: dict[int, bool] = {}
    steps = pairwise(export.versions) if export.ran_here else ()
    for number, (one, plans) in enumerate(zip(facts.amendments, steps, strict=True), 1):
        if late or one.after_unblinding or any(look < one.at for look in facts.unblinded_early):
            late[number] = any(change.affects_analysis for change in plan_changes(*plans))
    return late


def _grounds(export: Export) -> Iterator[str]:
    facts = export.manifest
    if facts.exploratory_because:
        yield f"the manifest says that {facts.exploratory_because}"
    if facts.pilot:
        yield "it is a pilot"
    if not export.ran_here:
        yield "it was not preregistered here"
        return
    if any(
        affects and number <= export.analysed
        for number, affects in _late_amendments(export).items()
    ):
        yield "the design or the analysis was amended after unblinding"
    # Only a closed study gives its seed.
    if facts.unblinded_early and (facts.status == "closed" or facts.seed):
        target = export.versions[export.analysed].protocol.sample.target
        if (done := len(finished(export.participants))) < target:
            yield f"it was unblinded, and then closed with {done:,} of its {target:,} finished"
