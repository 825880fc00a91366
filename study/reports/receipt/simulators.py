"""Who played the user for each policy, and in what way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from study.common.files import digest
from study.common.formatting import unique_name
from study.dialogue.episode import USER
from study.dialogue.model import Decoding
from study.dialogue.sent import as_sent
from study.dialogue.task import Task
from study.protocol.resolved import ResolvedProtocol
from study.reports.receipt.runs import ReportedRun, task_as_recorded
from study.reports.receipt.values import (
    CHANGED_TASK,
    NO_REVISION,
    NOT_RECORDED,
    UNFINISHED,
    Json,
    as_json,
    grouped,
    public,
)
from study.reports.snapshot import PanelEpisode
from study.runs.conditions import condition_of, describe_training
from study.runs.record import Unknown
from study.simulators.fit_record import Fit
from study.simulators.members import Member, Use
from study.simulators.weights import Weights


class Stage(StrEnum):
    TRAINING = "training"
    SELECTION = "selection"
    WATCHED = "watched in training"
    PANEL = "panel"
    STUDY_PANEL = "study panel"


class FrozenSnapshot:
    def __init__(self, weights: Weights) -> None:
        self.revision = weights.revision or NO_REVISION
        self.adapter_sha256 = weights.sha256 or (weights.adapter and Unknown("it was not hashed"))


@dataclass(frozen=True)
class HostedSnapshot:
    # What the server called its model, in the episodes of the study's panel.
    answered_as: list[str]


class StepAdapter:
    def __init__(self, step: int, weights: Weights | None) -> None:
        self.step = step
        self.adapter_sha256 = (weights.sha256 if weights else None) or NOT_RECORDED


class TrainedSnapshot:
    """The weights of a simulator that learnt beside the policy. No two runs share one."""

    def __init__(self, run: ReportedRun, start: "ModelSnapshot") -> None:
        manifest = run.manifest
        adapters = [StepAdapter(one.step, one.simulator) for one in manifest.checkpoints[1:]]
        last = adapters[-1].adapter_sha256 if adapters else NOT_RECORDED
        self.at_the_start = start
        self.trained_in = run.name
        self.at_the_end = last if run.is_finished else UNFINISHED
        self.at_checkpoints = adapters
        if condition_of(manifest).has_pool:
            pool = [StepAdapter(one.step, one.weights) for one in manifest.snapshots]
            self.pool = pool or NOT_RECORDED


ModelSnapshot = FrozenSnapshot | HostedSnapshot | TrainedSnapshot | Unknown


class Fitting:
    def __init__(self, fit: Fit) -> None:
        self.software = fit.software
        self.task = fit.task
        self.control = fit.control
        self.dialogues = fit.dialogues
        self.held_out = fit.held_out
        self.held_out_agent = fit.held_out_agent
        self.cut = fit.cut
        self.settings = fit.settings
        self.source = fit.source
        self.model_labelled_by = public(fit.annotator)
        self.steer = fit.steer or None


@dataclass(frozen=True)
class StageDecoding:
    stage: Stage
    settings: Json | Unknown | None
    runs: list[str]


@dataclass(kw_only=True)
class Simulator:
    # Its label in the receipt. One name can mean different weights in different runs.
    id: str
    name: str
    model: str | Unknown
    hosted: bool | Unknown
    snapshot: ModelSnapshot
    family: str
    role: str = USER
    prompt: str | Unknown = CHANGED_TASK
    decision_prompt: str | Unknown | None = CHANGED_TASK
    persona_source: str | Unknown | None = CHANGED_TASK
    personas: list[str] | Unknown | None = None
    sampling: str | Unknown = "one reply"
    update_schedule: str | Unknown = "frozen"
    fitted: Fitting | Unknown | None
    decoding: list[StageDecoding] = field(default_factory=list)


@dataclass(frozen=True)
class Appearance:
    """One simulator at one stage of a run, or on the study's panel. It is not stored."""

    # None on the study's panel.
    run: str | None
    stage: Stage
    use: Use
    # None if only its scores are on record.
    member: Member | None
    decoding: Json | Unknown | None
    simulator: Simulator

    @property
    def label(self) -> str:
        return self.simulator.id

    @property
    def family(self) -> str:
        return self.simulator.family

    @property
    def lineage(self) -> tuple[str, str | None] | None:
        """A model is the same user in any revision, and at any address."""
        if self.member and self.member.endpoint:
            return self.member.endpoint.model.lower(), None
        return self.member.lineage if self.member else None

    def is_same_model(self, other: "Appearance") -> bool:
        return self.lineage is not None and self.lineage == other.lineage

    def is_same_family(self, other: "Appearance") -> bool:
        """Two labels don't make two families of one base model."""
        same_base = self.lineage and other.lineage and self.lineage[0] == other.lineage[0]
        return bool(same_base) or self.family.casefold() == other.family.casefold()


def at_stage(appearances: Sequence[Appearance], run: str | None, stage: Stage) -> list[Appearance]:
    return [one for one in appearances if (one.run, one.stage) == (run, stage)]


def list_appearances(
    runs: Sequence[ReportedRun], plan: ResolvedProtocol | None
) -> list[Appearance]:
    found = [one for run in runs for one in _appearances_in(run)]
    if plan and plan.panel:
        task = task_as_recorded(plan.task, digest(plan.task_description))
        decoding = plan.panel.simulator_decoding.model_dump()
        found += [
            Appearance(
                None, Stage.STUDY_PANEL, one.use, one, _sent(one, decoding), _frozen(one, task)
            )
            for one in plan.panel.simulators
        ]
    # The receipt leaves out paths and addresses, which may be all that tells two apart.
    keys = [digest([one.member and one.member.identity, as_json(one.simulator)]) for one in found]
    taken: set[str] = set()
    for same in grouped(zip(keys, found, strict=True)).values():
        label = unique_name(same[0].label, taken)
        for one in same:
            one.simulator.id = label
    return found


def distinct_simulators(
    appearances: Sequence[Appearance], episodes: Sequence[PanelEpisode]
) -> list[Simulator]:
    """Describe each simulator once, with its decoding at every stage where it appeared."""
    simulators = []
    for own in grouped((one.label, one) for one in appearances).values():
        stages = grouped((digest(as_json([one.stage, one.decoding])), one) for one in own)
        decoding = [
            StageDecoding(same[0].stage, same[0].decoding, [one.run for one in same if one.run])
            for same in stages.values()
        ]
        simulator = replace(own[0].simulator, decoding=decoding)
        if simulator.hosted and at_stage(own, None, Stage.STUDY_PANEL):
            answered = {one.simulator_model for one in episodes if one.simulator == simulator.name}
            if names := sorted(public(name) for name in answered if name):
                simulator.snapshot = HostedSnapshot(names)
        simulators.append(simulator)
    return simulators


def by_prompt(simulators: Sequence[Simulator]) -> list[list[Simulator]]:
    """Group the simulators whose prompts read the same on the page."""
    keys = ((one.prompt, one.decision_prompt, str(one.persona_source)) for one in simulators)
    return list(grouped(zip(keys, simulators, strict=True)).values())


def _appearances_in(run: ReportedRun) -> Iterator[Appearance]:
    task, in_training = run.task, run.setting("rollouts", "simulator_decoding")

    def frozen(stage: Stage, member: Member, decoding: Any) -> Appearance:
        return Appearance(
            run.name, stage, member.use, member, _sent(member, decoding), _frozen(member, task)
        )

    for member in run.manifest.trained_against:
        plain = frozen(Stage.TRAINING, member, in_training)
        yield replace(plain, simulator=_as_trained_against(run, plain.simulator))
    on_panel = run.manifest.panel.simulator_decoding.model_dump()
    at_checkpoints = in_training if run.manifest.has_short_chats else on_panel
    for member in run.manifest.panel.simulators if run.is_trained else ():
        if member.use == "selection":
            yield frozen(Stage.SELECTION, member, at_checkpoints)
        if member.use == "held-out" and run.watched_held_out is True:
            yield frozen(Stage.WATCHED, member, at_checkpoints)
    # On the panel a simulator is frozen and plainly prompted, whatever it did in training.
    for member in run.panel.simulators:
        yield frozen(Stage.PANEL, member, run.panel.simulator_decoding.model_dump())

    absent = Unknown("it has scores, but is not in the run's manifest")
    scores = {name: one for at in run.reported.values() for name, one in run.scores(at).items()}
    for name, score in scores.items():
        if not any(member.name == name for member in run.panel.simulators):
            values: Json = {one.name: absent for one in fields(Simulator)}
            values |= {"id": name, "name": name, "family": score.family, "role": USER}
            yield Appearance(run.name, Stage.PANEL, score.use, None, absent, Simulator(**values))


def _sent(member: Member, shared: Any) -> Any:
    """`shared` is as a recipe recorded it, and may be unknown."""
    decoding = member.decoding or shared
    return (
        public(as_sent(decoding, member.endpoint))
        if isinstance(decoding, dict | Decoding)
        else decoding
    )


def _frozen(member: Member, task: Task | None) -> Simulator:
    source, by_name = member.source, Unknown("a hosted model is known only by name")
    simulator = Simulator(
        id=member.name,
        name=member.name,
        model=public(source.base if isinstance(source, Weights) else source.model),
        hosted=member.endpoint is not None,
        snapshot=FrozenSnapshot(member.weights) if member.weights else by_name,
        family=member.family,
        fitted=Fitting(member.fit) if member.fit else None,
    )
    if task:
        example = task.fingerprinted_scenarios()[-1]
        simulator.prompt, simulator.persona_source = task.prompt(USER, example), None
        simulator.decision_prompt = task.decision.prompt if task.decision else None
        if example.brief:
            simulator.prompt = simulator.prompt.replace(example.brief, "{brief}")
            simulator.persona_source = f"the brief of each {task.name} scenario"
    return simulator


def _as_trained_against(run: ReportedRun, frozen: Simulator) -> Simulator:
    """Apply what the run's condition changes in the frozen, plainly prompted simulator."""
    changes = describe_training(run.manifest)
    simulator = replace(
        frozen,
        personas=public(changes.personas),
        sampling=changes.sampling or frozen.sampling,
        update_schedule=changes.update_schedule or frozen.update_schedule,
    )
    if isinstance(changes.prompt_line, Unknown):
        simulator.prompt = changes.prompt_line
    elif changes.prompt_line and isinstance(frozen.prompt, str):
        simulator.prompt = f"{frozen.prompt}\n{changes.prompt_line}"
    if isinstance(changes.personas, Unknown):
        simulator.persona_source = changes.personas
    elif changes.personas is not None:
        drawn = f"one of the recipe's {len(changes.personas)}, drawn uniformly for each episode"
        briefs = frozen.persona_source
        simulator.persona_source = f"{briefs}, and {drawn}" if isinstance(briefs, str) else drawn
    if condition_of(run.manifest).user == "co-trained":
        simulator.snapshot = TrainedSnapshot(run, frozen.snapshot)
    if simulator != frozen:
        simulator.id = f"{frozen.name} ({run.condition})"
    return simulator
