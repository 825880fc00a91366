"""From a protocol to a plan: finds each arm's weights, and what their runs say of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from study.dialogue.fingerprint import describe
from study.dialogue.model import Decoding
from study.dialogue.task import Scenario, Task
from study.documents import Fault, InvalidDocument, Location
from study.errors import UserError
from study.files import digest
from study.protocol.load import ProtocolFile
from study.protocol.panel_resolution import with_panel
from study.protocol.plan import PinnedScenario, Plan, ServedArm, ServedCheckpoint, model_at, sha256
from study.protocol.schema import Arm, Protocol
from study.runs.locations import is_path
from study.runs.manifest import PANEL_FOLDER, SHIPPED_PREFIX, Run, open_run
from study.runs.record import RunRecord
from study.runs.weights import Weights
from study.simulators.episodes import Played, read_logs
from study.simulators.members import Member, Panel


@dataclass
class Found:
    """What was newly read from this machine's folders, and must outlive them."""

    # With their paths, which the plan leaves out.
    weights: list[Weights] = field(default_factory=list)
    # Each run's record as JSON, by its hash.
    records: dict[str, str] = field(default_factory=dict)
    episodes: list[Played] = field(default_factory=list)


@dataclass(frozen=True)
class Resolved:
    plan: Plan
    found: Found


def resolve(
    file: ProtocolFile, *, earlier: Plan | None = None, keep_pool: bool = False
) -> Resolved:
    """An arm that `earlier` has pinned keeps its weights, even if its run has moved or changed."""
    protocol, task = file.protocol, file.protocol.loaded_task
    same_pool = earlier and (earlier.protocol.task, earlier.protocol.scenarios) == (
        protocol.task,
        protocol.scenarios,
    )
    pool = earlier.pool if earlier and keep_pool and same_pool else protocol.draw_pool()
    # Only the run itself knows whether it was trained on a scenario that is new to the study.
    pinned_plan = (
        earlier
        if earlier and {one.id for one in pool} <= {one.id for one in earlier.pool}
        else None
    )
    arms: list[ServedArm] = []
    faults: list[Fault] = []
    found, warm_start, run_panel = Found(), None, None
    for index, arm in enumerate(protocol.arms):
        try:
            if arm.run is None:
                arms.append(_hosted_arm(arm, earlier))
            elif pinned_plan and (pinned := _pinned_arm(arm, protocol, pinned_plan)):
                arms.append(pinned)
                warm_start = warm_start or pinned_plan.rehearsal_model
                run_panel = run_panel or _kept_panel(pinned, pinned_plan)
                run_panel = run_panel or _panel_of(
                    open_run(arm.run, relative_to=file.folder), found
                )
            else:
                runs = _open_runs(arm, file, pool, ("arms", index))
                arms.append(_trained_arm(arm, runs, found))
                run_panel = run_panel or _panel_of(runs[0], found)
                if warm_start is None:
                    found.weights.append(warm_start := _simulated_user(runs[0]))
        except InvalidDocument as invalid:
            faults += invalid.faults
        except UserError as error:
            faults.append(Fault(("arms", index, "run"), str(error)))
    if faults:
        raise InvalidDocument(file.source, faults)
    if warm_start is None:
        found.weights.append(warm_start := open_run(f"{SHIPPED_PREFIX}base").weights(0))
    # The editor asks about protocols whose other parts don't fit together yet.
    plan = Plan.model_construct(
        protocol=protocol,
        task_description=describe(task),
        scenarios=tuple(PinnedScenario.of(task, scenario) for scenario in pool),
        arms=tuple(arms),
        run_panel=run_panel,
        rehearsal_model=warm_start.without_path(),
    )
    plan, weights = with_panel(plan, file, earlier)
    return Resolved(plan, replace(found, weights=found.weights + weights))


def resolve_with_same_arms(file: ProtocolFile, earlier: Plan) -> Resolved:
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
    members = _publishable([*run.manifest.trained_against, *run.manifest.panel.simulators], run)
    sources = (one.located(run.folder).source for one in members)
    return next((one for one in sources if isinstance(one, Weights)), None) or run.weights(0)


def _publishable(members: Sequence[Member], run: Run) -> list[Member]:
    """A plan is exported whole, and must not tell where a training simulator was reached."""
    own_base = run.manifest.checkpoints[0].weights.base
    return [
        one
        for one in members
        if one.use != "training"
        or (one.weights and (one.weights.base == own_base or not is_path(one.weights.base)))
    ]


def _panel_of(run: Run, found: Found) -> Panel:
    members = []
    for member in _publishable(run.manifest.panel.simulators, run):
        if member.weights:
            found.weights.append(weights := member.weights.located(run.folder))
            member = member.model_copy(update={"weights": weights.without_path()})
        members.append(member)
    return run.manifest.panel.model_copy(update={"simulators": tuple(members)})


def _kept_panel(pinned: ServedArm, earlier: Plan) -> Panel | None:
    first = next(arm for arm in earlier.arms if arm.condition)
    # Runs that are compared have one panel, so the arms can be reordered once they have moved.
    same = first.checkpoints[0].panel_sha256 == pinned.checkpoints[0].panel_sha256
    return earlier.run_panel if same else None


def _hosted_identity(arm: Arm, earlier: Plan | None) -> str:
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


def _hosted_arm(arm: Arm, earlier: Plan | None) -> ServedArm:
    return ServedArm(
        name=arm.name,
        decoding=arm.decoding or Decoding(),
        checkpoints=(ServedCheckpoint(identity=_hosted_identity(arm, earlier)),),
        endpoint=arm.endpoint,
        prompt=arm.prompt,
    )


def _pinned_arm(arm: Arm, protocol: Protocol, earlier: Plan) -> ServedArm | None:
    if earlier.task_has_changed or earlier.protocol.task != protocol.task:
        return None
    for was, served in zip(earlier.protocol.arms, earlier.arms, strict=True):
        if (was.runs, was.step) == (arm.runs, arm.step) and (arm.decoding or not was.decoding):
            decoding = arm.decoding or served.decoding
            changes = {"name": arm.name, "endpoint": arm.endpoint, "decoding": decoding}
            return served.model_copy(update=changes).reported_as([None] * len(arm.runs))
    return None


def _open_runs(arm: Arm, file: ProtocolFile, pool: list[Scenario], here: Location) -> list[Run]:
    runs: list[Run] = []
    for reference in arm.runs:
        try:
            run = open_run(reference, relative_to=file.folder)
            _check_run(run, file.protocol.loaded_task, pool)
            _check_sibling(run, runs)
        except UserError as error:
            fault = Fault((*here, "other_runs" if runs else "run"), str(error))
            raise InvalidDocument(file.source, [fault]) from None
        runs.append(run)
    return runs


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


def _check_sibling(run: Run, others: list[Run]) -> None:
    for other in others:
        if run.manifest.condition != other.manifest.condition:
            raise UserError(
                f"{run.folder} has the condition {run.manifest.condition}, and {other.folder} has "
                f"{other.manifest.condition}. Give it an arm of its own."
            )
        if run.weights(run.selected_step).name == other.weights(other.selected_step).name:
            raise UserError(
                f"{run.folder} has the same weights as {other.folder}. Use a run with another seed."
            )


def _trained_arm(arm: Arm, runs: list[Run], found: Found) -> ServedArm:
    return ServedArm(
        name=arm.name,
        decoding=arm.decoding or runs[0].manifest.panel.policy_decoding,
        checkpoints=tuple(_checkpoint(run, arm.step, found) for run in runs),
        endpoint=arm.endpoint,
        condition=runs[0].manifest.condition,
    )


def _checkpoint(run: Run, step: int | None, found: Found) -> ServedCheckpoint:
    step = run.selected_step if step is None else step
    found.weights.append(weights := run.weights(step))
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
