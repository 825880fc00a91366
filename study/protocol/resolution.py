"""From a protocol to a plan: finds each arm's weights, and what their runs say of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from study.common.documents import Fault, InvalidDocument
from study.common.errors import UserError
from study.common.files import digest
from study.dialogue.fingerprint import describe
from study.dialogue.model import Decoding
from study.dialogue.task import Scenario, Task
from study.protocol.functions import Function
from study.protocol.load import ProtocolFile
from study.protocol.panel_resolution import with_panel
from study.protocol.pins import (
    HASH_DIGITS,
    pinned_checkpoints,
    split_run,
    with_functions_pinned,
    with_hash,
)
from study.protocol.resolved import (
    PinnedScenario,
    ResolvedProtocol,
    ServedArm,
    ServedCheckpoint,
    model_at,
    sha256,
)
from study.protocol.schema import Arm
from study.runs.manifest import PANEL_FOLDER, SHIPPED_PREFIX, Run, open_run
from study.runs.record import RunRecord
from study.simulators.episodes import StoredEpisode, read_logs
from study.simulators.members import Member, Panel
from study.simulators.weights import Weights, is_path


@dataclass
class Found:
    """What was newly read from this machine's folders, and must outlive them."""

    # With their paths, which the plan leaves out.
    weights: list[Weights] = field(default_factory=list)
    # Each run's record as JSON, by its hash.
    records: dict[str, str] = field(default_factory=dict)
    episodes: list[StoredEpisode] = field(default_factory=list)
    # The code that this machine may run from now on.
    functions: list[Function] = field(default_factory=list)


@dataclass(frozen=True)
class Resolved:
    plan: ResolvedProtocol
    found: Found


@dataclass(frozen=True)
class _Seed:
    """One of an arm's runs."""

    run: Run
    checkpoint: ServedCheckpoint
    # If so, `run` is the study's record of it, whatever its folder now holds.
    is_pinned: bool


def resolve(
    file: ProtocolFile,
    *,
    earlier: ResolvedProtocol | None = None,
    records: Mapping[str, str] | None = None,
    keep_pool: bool = False,
) -> Resolved:
    """An arm that `earlier` has pinned keeps its weights, even if its run has moved or changed.

    `records` are those that were found for `earlier`. They are read in place of its runs.
    """
    protocol, task = with_functions_pinned(file, earlier), file.protocol.loaded_task
    same_pool = earlier and (earlier.protocol.task, earlier.protocol.scenarios) == (
        protocol.task,
        protocol.scenarios,
    )
    pool = earlier.pool if earlier and keep_pool and same_pool else protocol.draw_pool()
    arms: list[ServedArm] = []
    faults: list[Fault] = []
    found = Found(functions=protocol.functions if file.may_name_code else [])
    warm_start, run_panel = None, None
    pins = pinned_checkpoints(protocol, earlier, file.folder)
    for index, arm in enumerate(protocol.arms):
        if arm.run is None:
            arms.append(_hosted_arm(arm, earlier))
            continue
        seeds: list[_Seed] = []
        try:
            for reference, pin in zip(arm.runs, pins[index], strict=True):
                if pin:
                    run = _recorded_run(reference, pin, file, records or {})
                else:
                    run = open_run(split_run(reference)[0], relative_to=file.folder)
                _check_run(run, task, pool)
                seed = _Seed(run, pin or _checkpoint(run, reference, arm.step, found), bool(pin))
                _check_sibling(seed, seeds)
                seeds.append(seed)
            arms.append(_trained_arm(arm, seeds))
            if warm_start is None:
                run_panel, warm_start = _inherited(arm.run, seeds[0], file, earlier, found)
        except UserError as error:
            key = "other_runs" if 0 < len(seeds) < len(arm.runs) else "run"
            faults.append(Fault(("arms", index, key), str(error)))
    if faults:
        raise InvalidDocument(file.source, faults)
    if warm_start is None:
        found.weights.append(warm_start := _simulated_user(open_run(f"{SHIPPED_PREFIX}base")))
    # The editor asks about protocols whose other parts don't fit together yet.
    plan = ResolvedProtocol.model_construct(
        protocol=protocol,
        task_description=describe(task),
        scenarios=tuple(PinnedScenario.of(task, scenario) for scenario in pool),
        arms=tuple(arms),
        run_panel=run_panel,
        rehearsal_model=warm_start.without_path(),
    )
    plan, weights = with_panel(plan, file, earlier)
    return Resolved(plan, replace(found, weights=found.weights + weights))


def resolve_with_same_arms(file: ProtocolFile, earlier: ResolvedProtocol) -> Resolved:
    """Open no run, for a protocol that serves participants just what `earlier` does."""
    plan = earlier.model_copy(update={"protocol": file.protocol})
    if file.protocol.panel == earlier.protocol.panel:
        return Resolved(plan, Found())
    plan, weights = with_panel(plan, file, earlier)
    return Resolved(plan, Found(weights))


def _simulated_user(run: Run) -> Weights:
    """A user that it was trained against, or else its panel's.

    Its own start comes last, since that may have learnt only the agent's part.
    """
    members = _inheritable([*run.manifest.trained_against, *run.manifest.panel.simulators], run)
    sources = (one.located(run.folder).source for one in members)
    return next((one for one in sources if isinstance(one, Weights)), None) or run.weights(0)


def _inheritable(members: Sequence[Member], run: Run) -> list[Member]:
    """Leave out a training simulator whose server or base folder may be the trainer's alone."""
    own_base = run.manifest.checkpoints[0].weights.base
    # A fitted simulator is deleted when someone withdraws, and the policy can still be studied.
    kept = [one for one in members if not (one.weights and one.weights.was_deleted(run.folder))]
    return [
        one
        for one in kept
        if one.use != "training"
        or (one.weights and (one.weights.base == own_base or not is_path(one.weights.base)))
    ]


def _panel_of(run: Run, found: Found) -> Panel | None:
    members = []
    for member in _inheritable(run.manifest.panel.simulators, run):
        if member.weights:
            found.weights.append(weights := member.weights.located(run.folder))
            member = member.model_copy(update={"weights": weights.without_path()})
        members.append(member)
    if not members:
        return None
    return run.manifest.panel.model_copy(update={"simulators": tuple(members)})


def _inherited(
    reference: str, first: _Seed, file: ProtocolFile, earlier: ResolvedProtocol | None, found: Found
) -> tuple[Panel | None, Weights]:
    """Return the panel and the rehearsal's model, which come from the first trained arm."""
    if not (earlier and first.is_pinned):
        found.weights.append(user := _simulated_user(first.run))
        return _panel_of(first.run, found), user
    panel = earlier.run_panel
    supplier = next(arm for arm in earlier.arms if arm.condition).checkpoints[0]
    # Another arm has come first. If its run is gone or has changed, the panel stays as it was.
    if supplier.panel_sha256 != first.checkpoint.panel_sha256:
        with suppress(UserError):
            panel = _panel_of(_unchanged_run(reference, first.checkpoint, file), found)
    return panel, earlier.rehearsal_model


def _hosted_identity(arm: Arm, earlier: ResolvedProtocol | None) -> str:
    hosted = [one for one in earlier.arms if not one.checkpoints[0].weights] if earlier else []
    # An arm whose server has moved goes by its first address, and so do its episodes.
    for one in sorted(hosted, key=lambda one: one.name != arm.name):
        if model_at(one) == model_at(arm):
            return one.checkpoints[0].identity
    identity = digest(model_at(arm))[:24]
    # The model that was once here has moved away, so this is another.
    while any(one.name != arm.name and one.checkpoints[0].identity == identity for one in hosted):
        identity = digest(identity)[:24]
    return identity


def _hosted_arm(arm: Arm, earlier: ResolvedProtocol | None) -> ServedArm:
    return ServedArm(
        name=arm.name,
        decoding=arm.decoding or Decoding(),
        checkpoints=(ServedCheckpoint(identity=_hosted_identity(arm, earlier)),),
        endpoint=arm.served_at,
        prompt=arm.prompt,
        function=arm.function,
    )


def _recorded_run(
    reference: str, pin: ServedCheckpoint, file: ProtocolFile, records: Mapping[str, str]
) -> Run:
    if pin.run_sha256 is None or pin.run_sha256 not in records:
        return _unchanged_run(reference, pin, file)
    record = RunRecord.model_validate_json(records[pin.run_sha256])
    return Run(record.name, file.folder / split_run(reference)[0], record.manifest)


def _unchanged_run(reference: str, pin: ServedCheckpoint, file: ProtocolFile) -> Run:
    run = open_run(folder := split_run(reference)[0], relative_to=file.folder)
    assert pin.step is not None
    _check_hash(folder, run.weights(pin.step), pin.identity)
    return run


def _check_hash(folder: str, weights: Weights, expected: str) -> None:
    if not weights.name.startswith(expected):
        raise UserError(
            f"{folder} holds other weights than {expected[:HASH_DIGITS]}. Restore that run, or "
            f'write "{with_hash(folder, weights)}" to use them.'
        )


def _check_run(run: Run, task: Task, pool: list[Scenario]) -> None:
    if run.manifest.task != task.name:
        raise UserError(
            f"{run.folder} was trained for {run.manifest.task}. Use a run for {task.name}."
        )
    if run.manifest.task_sha256 != digest(describe(task)):
        raise UserError(
            f"{run.folder} was trained with other prompts or limits than the {task.name} task "
            "now has, so people would not meet the policy as it was trained. Train it again."
        )
    for scenario in pool:
        if scenario.id in run.manifest.training_scenarios:
            raise UserError(
                f"{run.folder} was trained on {scenario.id!r}, a scenario of this study. Use a "
                "run that has not seen it."
            )


def _check_sibling(seed: _Seed, others: list[_Seed]) -> None:
    run = seed.run
    for one in others:
        other = one.run
        if run.manifest.condition != other.manifest.condition:
            raise UserError(
                f"{run.folder} has the condition {run.manifest.condition}, and {other.folder} has "
                f"{other.manifest.condition}. Give it an arm of its own."
            )
        if seed.checkpoint.identity == one.checkpoint.identity:
            raise UserError(
                f"{run.folder} has the same weights as {other.folder}. Use a run with another seed."
            )


def _trained_arm(arm: Arm, seeds: list[_Seed]) -> ServedArm:
    manifest = seeds[0].run.manifest
    served = ServedArm(
        name=arm.name,
        decoding=arm.decoding or manifest.panel.policy_decoding,
        checkpoints=tuple(seed.checkpoint for seed in seeds),
        endpoint=arm.endpoint,
        condition=manifest.condition,
    )
    return served.reported_as([None] * len(seeds))


def _checkpoint(run: Run, reference: str, step: int | None, found: Found) -> ServedCheckpoint:
    step = run.selected_step if step is None else step
    found.weights.append(weights := run.weights(step))
    folder, stated = split_run(reference)
    _check_hash(folder, weights, stated)
    record = RunRecord.of(run).model_dump_json()
    found.records[sha256(record)] = record
    logged = read_logs([run.folder / PANEL_FOLDER]).values()
    found.episodes += [played for played in logged if played.policy == weights.name]
    return ServedCheckpoint(
        identity=weights.name,
        weights=weights.without_path(),
        step=step,
        run_sha256=sha256(record),
        panel_sha256=run.manifest.panel.sha256,
        seen=run.manifest.seen,
    )
