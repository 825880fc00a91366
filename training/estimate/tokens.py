"""The tokens that each model reads and writes in each phase of a run."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, product
from pathlib import Path
from statistics import fmean

from study.dialogue.episode import AGENT, USER
from study.dialogue.loop import tools_for
from study.dialogue.model import ChatModel, Decoding
from study.dialogue.play import Prompted
from study.runs.conditions.self_training import SelfTraining
from study.simulators.check import has_controls, limits_for
from study.simulators.sizing import SCENARIOS, Side, Sizer
from training.conditions.corpus import corpus_dialogues, corpus_lessons
from training.conditions.rollouts import training_limits
from training.recipes.schema import Recipe
from training.recipes.tables import RecipeMember, WarmStart

POLICY, TRAINED_USER = "policy", "trained simulator"
PHASES_OF_A_STEP = ("rollouts", "update")
# About what a control agent says in a turn.
_A_LINE = Decoding(max_tokens=24)

# Each role's side of a few episodes.
Sides = dict[str, list[Side]]


@dataclass(frozen=True)
class Usage:
    """Over the whole run."""

    phase: str
    model: str
    prompt: float
    reply: float = 0


@dataclass(frozen=True)
class Budget:
    recipe: Recipe
    sizer: Sizer
    data: Path

    @cached_property
    def training(self) -> Sides:
        """Training episodes with each of their users."""
        each = self._in_training.values()
        return {role: [side for sides in each for side in sides[role]] for role in (AGENT, USER)}

    @cached_property
    def _in_training(self) -> dict[str, Sides]:
        shared = self.recipe.rollouts.simulator_decoding
        return self._by_user(self._training_users, shared, self._training_sides)

    def _training_sides(self, simulator: Decoding) -> Sides:
        plan, scenarios = self.recipe.rollouts, self.sizer.task.scenarios("train")
        limits, parts = training_limits(self.recipe), self.recipe.method.policy_parts
        sides = self.sizer.episodes(scenarios, limits, plan.policy_decoding, simulator, self._user)
        if USER not in parts:
            return sides
        episodes = zip(*(sides[role] for role in parts), strict=True)
        return {AGENT: [Side.joined(own) for own in episodes], USER: [Side()]}

    @property
    def learning_roles(self) -> tuple[str, ...]:
        return (AGENT, USER) if self.recipe.simulator_reward else (AGENT,)

    def distinct_tokens(self, role: str) -> float:
        """Those of a step, where a group's opening and a chat's earlier turns count once."""
        plan = self.recipe.rollouts
        return plan.scenarios * fmean(
            plan.group_size * side.length - (plan.group_size - 1) * sum(side.prompts[:1])
            for side in self.training[role]
        )

    def usages(self) -> Iterator[Usage]:
        yield from self._warm_starts()
        yield from self._checks()
        if self.recipe.steps:
            yield from self._steps()
            yield from self._evaluations()
        yield from self._panel()

    def _warm_starts(self) -> Iterator[Usage]:
        for roles in self.recipe.warm_start_roles:
            yield from self._warm_start(POLICY, self.recipe.warm_start, roles)
        for member in {one.name: one for one in self.recipe.needed_members}.values():
            if member.warm_start:
                yield from self._warm_start(member.name, member.warm_start, (USER,))

    def _warm_start(self, model: str, plan: WarmStart, roles: Sequence[str]) -> Iterator[Usage]:
        task, count = self.sizer.task, self.sizer.count
        if plan.has_lessons:
            yield Usage("warm start", model, self._lesson_tokens(plan, roles))
            return
        lengths = [
            count(task.view(scenario, events, role), tools_for(task, scenario, role))
            for scenario, events in corpus_dialogues(plan, task, self.data)[: 4 * SCENARIOS]
            for role in roles
        ]
        if lengths:
            yield Usage("warm start", model, plan.dialogues * len(roles) * fmean(lengths))

    def _checks(self) -> Iterator[Usage]:
        recipe, task, episodes = self.recipe, self.sizer.task, self.recipe.check.episodes
        if not (episodes and has_controls(task)):
            return
        scenarios = task.scenarios("train")
        agents = task.control_agents(scenarios[0])
        limits, stated = limits_for(task, [agents]), len(task.stated_decisions())
        trained_with = [self._frozen, *(one.name for one in recipe.ensemble_in_use)]
        on_panel = [one.name for one in recipe.panel.simulators if recipe.check.panel]
        play = partial(self.sizer.episodes, scenarios, limits, _A_LINE)
        checked = self._by_user(on_panel, recipe.panel.simulator_decoding, play)
        checked |= self._by_user(
            trained_with, recipe.rollouts.simulator_decoding, lambda own: play(own, self._user)
        )
        for name, both in checked.items():
            sides = both[USER]
            # A decision is a side's last request.
            decisions = [Side(side.prompts[-1:], side.replies[-1:]) for side in sides]
            for own, times in ((sides, len(agents)), (decisions, stated)):
                yield self._usage("check", name, own, episodes * times)

    def _lesson_tokens(self, plan: WarmStart, roles: Sequence[str]) -> float:
        """Lessons that branch off one chat share their opening, which is computed once."""
        task, count = self.sizer.task, self.sizer.count
        groups = corpus_lessons(plan, task, self.data, roles)
        sample, total = groups[: 4 * SCENARIOS], 0.0
        for lesson, role in product(chain(*sample), roles):
            pairs = enumerate(zip(lesson.events, lesson.weights, strict=True))
            if taught := [at for at, (event, weight) in pairs if weight and event.role == role]:
                shared = lesson.events[: max(taught[0] - 1, 0)]
                total += count(task.view(lesson.scenario, lesson.events, role), ())
                total -= count(task.view(lesson.scenario, shared, role), ()) if shared else 0
        return total * len(groups) / max(len(sample), 1)

    def _steps(self) -> Iterator[Usage]:
        recipe, plan = self.recipe, self.recipe.rollouts
        episodes = recipe.steps * plan.scenarios * plan.group_size
        yield from self._played("rollouts", self._in_training, episodes)
        if isinstance(method := recipe.method, SelfTraining):
            groups = recipe.steps * plan.scenarios
            kept = recipe.update.passes * groups * method.most_kept(plan.group_size)
            yield self._usage("update", POLICY, self.training[AGENT], kept)
            return
        for role, model in zip(self.learning_roles, (POLICY, TRAINED_USER), strict=False):
            learnt = episodes * fmean(sum(side.replies) for side in self.training[role])
            context = recipe.steps * self.distinct_tokens(role) - learnt
            passes = recipe.update.passes
            yield Usage("update", model, passes * context, passes * learnt)

    def _evaluations(self) -> Iterator[Usage]:
        recipe, plan, probes = self.recipe, self.recipe.evaluation_terms, self.recipe.diagnostics
        times = 1 + math.ceil(recipe.steps / recipe.selection.every)
        uses = ("selection", "held-out") if recipe.selection.watch_held_out else ("selection",)
        names = [one.name for one in recipe.panel.simulators if one.use in uses]
        play = partial(
            self.sizer.episodes,
            self.sizer.task.scenarios("selection"),
            training_limits(recipe) if recipe.selection.short_chats else self.sizer.task.limits,
            plan.policy_decoding,
        )
        users = self._by_user(names, plan.simulator_decoding, play)
        yield from self._played("evaluation", users, times * len(names) * recipe.selection.episodes)
        users = self._in_training
        yield from self._played("evaluation", users, times * probes.scenarios * probes.seeds**2)
        for name, sides in users.items():
            openings = [Side(side.prompts[:1], side.replies[:1]) for side in sides[USER]]
            yield self._usage("evaluation", name, openings, times * probes.replies / len(users))

    def _panel(self) -> Iterator[Usage]:
        recipe, panel, task = self.recipe, self.recipe.panel, self.sizer.task
        # The final checkpoint plays too, unless it is the selected one.
        policies = 2 if recipe.steps > recipe.selection.every else 1
        names = [self._frozen, *(one.name for one in panel.simulators)]
        play = partial(
            self.sizer.episodes, task.panel_scenarios(), task.limits, panel.policy_decoding
        )
        users = self._by_user(names, panel.simulator_decoding, play)
        yield from self._played("panel", users, policies * len(names) * panel.episodes)

    def _by_user(
        self, names: Sequence[str], shared: Decoding, play: Callable[[Decoding], Sides]
    ) -> dict[str, Sides]:
        """Each plays with its own decoding, if it has one."""
        own, play = {one.name: one.decoding for one in self.recipe.needed_members}, cache(play)
        return {name: play(own.get(name) or shared) for name in names}

    def _played(self, phase: str, users: dict[str, Sides], episodes: int) -> Iterator[Usage]:
        """The users share the episodes equally."""
        for name, sides in users.items():
            yield self._usage(phase, POLICY, sides[AGENT], episodes / len(users))
            yield self._usage(phase, name, sides[USER], episodes / len(users))

    def _usage(self, phase: str, model: str, sides: Sequence[Side], times: float) -> Usage:
        endpoint = {one.name: one.endpoint for one in self.recipe.needed_members}.get(model)
        reasoning = (endpoint.reasoning_tokens or 0) if endpoint and self.sizer.longest else 0
        prompt = fmean(sum(side.prompts) for side in sides)
        reply = fmean(sum(size + reasoning for size in side.replies) for side in sides)
        return Usage(phase, model, times * prompt, times * reply)

    @property
    def _frozen(self) -> str:
        recipe = self.recipe
        return recipe.simulator.name if recipe.simulator else recipe.own_simulator_name

    @property
    def _training_users(self) -> list[str]:
        if self.recipe.simulator_reward:
            return [TRAINED_USER]
        if self.recipe.method.user == "policy":
            return [POLICY]
        return [self._frozen, *(one.name for one in self.recipe.ensemble_in_use)]

    @property
    def users_on_the_base(self) -> float:
        """The share of training episodes whose user is sampled beside the policy."""
        listed: dict[str, RecipeMember] = {one.name: one for one in self.recipe.training_members}
        return fmean(
            name not in listed
            or bool((weights := listed[name].weights) and self.recipe.model.is_base_of(weights))
            for name in self._training_users
        )

    def _user(self, model: ChatModel, decoding: Decoding) -> Prompted:
        return self.recipe.method.players(model, decoding)[0]
