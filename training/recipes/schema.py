"""A recipe: everything that decides what a run does."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from study.common.documents import Document, repeated
from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER
from study.dialogue.usage import MAX_BUDGET, require_prices
from study.runs.conditions import CONDITIONS, ConditionName, usual_conditions
from study.runs.conditions.condition import Condition
from study.runs.manifest import SimulatorReward
from study.tasks import TASKS, TaskName
from training.recipes.tables import (
    CheckPlan,
    Model,
    Probes,
    RecipeMember,
    RecipePanel,
    Rollouts,
    Selection,
    SimulatorUpdate,
    SingleAgentEval,
    TrainingMember,
    Update,
    Vllm,
    WarmStart,
)

WARM_START_NAME = "warm-start"
BASE_NAME = "base-model"


class _Training(Document):
    format: Literal[1] = 1
    # Read and removed before validation; it is here so that a misspelling gets a suggestion.
    extends: None = Field(None, exclude=True)
    task: TaskName
    condition: ConditionName
    seed: int = 0
    model: Model
    warm_start: WarmStart
    # The frozen simulator. Without one, the policy's own starting model plays the user.
    simulator: TrainingMember | None = None
    rollouts: Rollouts = Rollouts()
    update: Update
    # Those that take turns with the frozen simulator.
    ensemble: tuple[TrainingMember, ...] = ()
    co_training: SimulatorUpdate = SimulatorUpdate()


if TYPE_CHECKING:
    _WithSettings = _Training
else:
    # A recipe has every condition's table, since a comparison trains them all from one file.
    _tables: dict[str, Any] = {one.table: (one, one()) for one in CONDITIONS.values() if one.table}
    _WithSettings = create_model("_WithSettings", __base__=_Training, **_tables)


class Recipe(_WithSettings):
    alone: SingleAgentEval = SingleAgentEval()
    check: CheckPlan = CheckPlan()
    selection: Selection = Selection()
    diagnostics: Probes = Probes()
    vllm: Vllm | None = None
    # The most US dollars that the run's endpoints may cost.
    budget: float | None = Field(None, gt=0, le=MAX_BUDGET, exclude_if=lambda one: one is None)
    panel: RecipePanel

    @property
    def method(self) -> Condition:
        """The condition that the recipe names, with its settings."""
        return self.configured(CONDITIONS[self.condition])

    def configured(self, condition: type[Condition]) -> Condition:
        settings = getattr(self, condition.table) if condition.table else {}
        return condition.model_construct(**dict(settings))

    @property
    def steps(self) -> int:
        return self.update.steps if self.method.trains_policy else 0

    @property
    def evaluation_terms(self) -> Rollouts | RecipePanel:
        """The table whose decoding a checkpoint is judged with."""
        return self.rollouts if self.selection.short_chats else self.panel

    @property
    def teaches_the_user(self) -> bool:
        return self.warm_start.teaches_the_user(TASKS[self.task])

    @property
    def warm_start_roles(self) -> list[Sequence[str]]:
        """What each adapter of the warm start learns. The first is the policy."""
        every = TASKS[self.task].roles
        if not self.teaches_the_user:
            return [[AGENT]]
        # A policy that has learnt the user's objections says them itself.
        apart = self.warm_start.has_lessons
        if apart and self.simulator and not self.trains_its_own_user:
            return [[AGENT]]
        return [[AGENT], [USER]] if apart else [every]

    @property
    def own_simulator_name(self) -> str:
        """The name of the policy's starting model when it plays the user."""
        return WARM_START_NAME if self.teaches_the_user else BASE_NAME

    @property
    def trains_its_own_user(self) -> bool:
        """Whether the user is trained too, from the policy's own starting model."""
        user = self.method.user
        return user == "policy" or (user == "co-trained" and self.co_training.start == "policy")

    @property
    def simulator_reward(self) -> SimulatorReward | None:
        if self.method.user != "co-trained":
            return None
        if TASKS[self.task].is_cooperative:
            return self.co_training.reward or "cooperative"
        binary = any(measure.binary for measure in [*TASKS[self.task].measures.values()][:1])
        return self.co_training.reward or ("curriculum" if binary else "adversarial")

    @property
    def training_members(self) -> list[RecipeMember]:
        """The listed simulators that any condition of this recipe would train against."""
        return [*filter(None, [self.simulator]), *self.ensemble]

    @property
    def ensemble_in_use(self) -> tuple[TrainingMember, ...]:
        return self.ensemble if self.method.uses_ensemble else ()

    @property
    def needed_members(self) -> list[RecipeMember]:
        """The listed simulators that this condition's run meets."""
        return [*filter(None, [self.simulator]), *self.ensemble_in_use, *self.panel.simulators]

    @model_validator(mode="after")
    def _condition_has_what_it_needs(self) -> Self:
        method, task = self.method, TASKS[self.task]
        if method.only_for and not isinstance(task, method.only_for.task):
            raise ValueError(
                f"condition: {self.condition} is for {method.only_for.label}. For {self.task}, "
                f"use one of: {', '.join(usual_conditions(task))}."
            )
        if method.uses_ensemble and not self.ensemble:
            raise ValueError(
                "ensemble: list the simulators that take turns with the frozen one, each under "
                "[[ensemble]]."
            )
        if self.co_training.start == "simulator" and not (
            self.simulator and self.simulator.weights
        ):
            raise ValueError(
                "co_training.start: there is no local simulator to start from. Give [simulator] "
                "its `weights`."
            )
        method.check(steps=self.update.steps)
        if self.simulator_reward == "curriculum" and self.rollouts.scenarios < 2:
            raise ValueError(
                "rollouts.scenarios: the curriculum reward compares one scenario's group with "
                "another's. Set it to 2 or more."
            )
        return self

    @model_validator(mode="after")
    def _budget_has_prices(self) -> Self:
        if self.budget is not None:
            try:
                require_prices(
                    {one.name: one.endpoint for one in self.needed_members if one.endpoint}
                )
            except UserError as error:
                raise ValueError(f"budget: {error}") from None
        return self

    @model_validator(mode="after")
    def _exchanges_fit_the_task(self) -> Self:
        most = TASKS[self.task].limits.max_user_messages
        if (self.rollouts.exchanges or 0) > most:
            raise ValueError(
                f"rollouts.exchanges: the task ends a chat after {most}. Set it to {most} or fewer."
            )
        return self

    @model_validator(mode="after")
    def _corpora_suit_the_task(self) -> Self:
        members = (*self.training_members, *self.panel.simulators)
        plans = {one.name: one.warm_start for one in members if one.warm_start}
        for name, plan in plans.items():
            if not plan.teaches_the_user(TASKS[self.task]):
                raise ValueError(
                    f"the corpus {plan.corpus!r} teaches a simulator nothing. Remove the "
                    f"`warm_start` of {name!r}."
                )
        if (own := self.warm_start).corpus_task not in (None, self.task):
            raise ValueError(
                f"warm_start: the corpus {own.corpus!r} is of {own.corpus_task}, and the task "
                f'is {self.task!r}. Use corpus = "solutions" or "none".'
            )
        for name, plan in plans.items():
            if plan.corpus_task not in (None, self.task):
                raise ValueError(
                    f"the simulator {name!r} is warm-started on {plan.corpus_task}, and the task "
                    f"is {self.task!r}. Remove its `warm_start`."
                )
        return self

    @model_validator(mode="after")
    def _simulators_are_distinct(self) -> Self:
        for use in ("selection", "held-out"):
            if not any(member.use == use for member in self.panel.simulators):
                raise ValueError(f'panel.simulators: add a simulator with use = "{use}".')
        others = [member for member in self.panel.simulators if member.use != "training"]
        ensemble = [member.model_dump() for member in self.ensemble]
        for member in self.panel.simulators:
            if member.use == "training" and member.model_dump() not in ensemble:
                raise ValueError(
                    f"panel.simulators: {member.name!r} is for training, and is not in the "
                    "ensemble. Copy its table from [[ensemble]]. The frozen simulator joins the "
                    "panel by itself."
                )
        members = [*self.training_members, *others]
        for listed in (members, self.panel.simulators):
            if name := repeated([self.own_simulator_name, *(member.name for member in listed)]):
                raise ValueError(f"the simulator name {name!r} is taken. Choose another.")
        for index, member in enumerate(members):
            for earlier in members[:index]:
                is_another = member.use == earlier.use and member.steer != earlier.steer
                if member.origin == earlier.origin and not is_another:
                    raise ValueError(
                        f"the {member.use} simulator {member.name!r} is the same model as the "
                        f"{earlier.use} simulator {earlier.name!r}. Training, selection and "
                        "held-out simulators must be different models."
                    )
        return self

    @model_validator(mode="after")
    def _panel_is_independent_of_the_policy(self) -> Self:
        plays_the_user = self.simulator is None or self.trains_its_own_user
        for member in (*self.ensemble, *self.panel.simulators):
            bare = member.origin == (self.model.base.lower(), None, None)
            needs_another = member.use != "training" or self.simulator is None
            if bare and plays_the_user and needs_another and not self.teaches_the_user:
                raise ValueError(
                    f"the simulator {member.name!r} is the base model, which plays the user in "
                    "training when no warm start teaches that role. Choose another model."
                )
        trained_on = [self.warm_start, *(member.warm_start for member in self.training_members)]
        for member in self.panel.simulators:
            theirs = member.warm_start
            for ours in filter(None, trained_on):
                if member.use != "training" and theirs and theirs.overlaps(ours):
                    whose = "the policy's" if ours is self.warm_start else "a training simulator's"
                    raise ValueError(
                        f"panel.simulators: {member.name!r} is warm-started on {whose} own "
                        f"dialogues. Set its first_dialogue to {ours.span.stop} or more."
                    )
        return self
