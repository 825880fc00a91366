"""Pins a protocol's panel: its simulators' weights, its terms, and the personas that it plays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from study.common.documents import Fault, InvalidDocument, Location
from study.common.errors import UserError
from study.dialogue.task import Scenario
from study.protocol.load import ProtocolFile
from study.protocol.pins import pinned_simulators
from study.protocol.resolved import ResolvedProtocol
from study.simulators.members import Member, Panel, PanelTerms
from study.simulators.weights import Weights


@dataclass(frozen=True)
class _Listed:
    member: Member
    # Where the protocol is to be corrected, if this simulator can't be used.
    location: Location


def with_panel(
    plan: ResolvedProtocol, file: ProtocolFile, earlier: ResolvedProtocol | None
) -> tuple[ResolvedProtocol, list[Weights]]:
    """Return the plan with its panel, and the weights that were newly found for it."""
    asked, inherited = plan.protocol.panel, plan.run_panel
    entries, located, faults = [], [], []
    if inherited and (asked.keep_run_simulators or not asked.simulators):
        entries = [_Listed(member, ("panel", "simulators")) for member in inherited.simulators]
    taken = {entry.member.name for entry in entries}
    pinned = pinned_simulators(plan.protocol, earlier)
    for index, member in enumerate(asked.simulators):
        here = ("panel", "simulators", index)
        if member.name in taken:
            faults.append(Fault((*here, "name"), "the run has a simulator so named. Rename it."))
        weights = pinned[index]
        if member.weights and weights is None:
            try:
                located.append(weights := member.weights.located(file.folder))
            except UserError as error:
                faults.append(Fault((*here, "weights", "adapter"), str(error)))
                continue
        member = member.model_copy(update={"weights": weights and weights.without_path()})
        for key, check in (
            ("steer", member.check_steer),
            ("name", partial(member.check_task, plan.protocol.task)),
        ):
            try:
                check()
            except UserError as error:
                faults.append(Fault((*here, key), str(error)))
        if twin := member.twin_among([entry.member for entry in entries]):
            message = f"{member.name!r} is the same model as {twin.name!r}. Remove one."
            faults.append(Fault((*here, "name"), message))
        entries.append(_Listed(member, (*here, "use")))
    terms = inherited or PanelTerms()
    decoding = asked.simulator_decoding or terms.simulator_decoding
    for entry in entries:
        if fault := entry.member.shared_decoding_fault(decoding):
            faults.append(Fault(entry.location[:3], fault))
    if faults := faults or [*_not_held_out(plan, entries), *_fitted_here(entries, earlier)]:
        raise InvalidDocument(file.source, faults)
    if not entries:
        return plan.model_copy(update={"panel": None, "personas": ()}), located

    panel = Panel(
        episodes=asked.episodes or terms.episodes,
        seed=terms.seed if asked.seed is None else asked.seed,
        simulator_decoding=decoding,
        simulators=tuple(entry.member for entry in entries),
    )
    personas = _personas(plan, panel.episodes)
    return plan.model_copy(update={"panel": panel, "personas": personas}), located


def _fitted_here(entries: list[_Listed], earlier: ResolvedProtocol | None) -> Iterator[Fault]:
    for entry in entries:
        if earlier and entry.member.fit and entry.member.fit.is_of(earlier.seed_sha256):
            yield Fault(
                entry.location,
                f"{entry.member.name!r} was fitted to this study's own participants, so it can't "
                "be evidence about them. Put it on the panel of a later study.",
            )


def _not_held_out(plan: ResolvedProtocol, entries: list[_Listed]) -> Iterator[Fault]:
    seen = {
        lineage: (arm.name, use)
        for arm in plan.arms
        for checkpoint in arm.checkpoints
        for lineage, use in checkpoint.seen.items()
    }
    for entry in entries:
        if entry.member.use == "held-out" and entry.member.lineage_key in seen:
            arm, use = seen[entry.member.lineage_key]
            is_own = entry.location[-1] == "use"
            remedy = "Set its use to" if is_own else "List the panel's simulators, with this one as"
            yield Fault(
                entry.location,
                f"{entry.member.name!r} is not held out, since a run of the arm {arm!r} used it "
                f'for {use}. {remedy} "{use}".',
            )


def _personas(plan: ResolvedProtocol, episodes: int) -> tuple[Scenario, ...]:
    first, *others = plan.pool
    people_have_a_pool = bool(first.brief or others)
    return () if people_have_a_pool else tuple(plan.task.panel_scenarios()[:episodes])
