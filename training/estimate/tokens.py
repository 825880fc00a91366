"""The tokens that each model reads and writes in each phase of a run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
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
    def training(self) -> dict[str, list[Side]]:
        """Each role's side of a training episode."""
        plan, scenarios = self.recipe.rollouts, self.sizer.task.scenarios("train")
        decodings = plan.policy_decoding, plan.simulator_decoding
        limits, parts = training_limits(self.recipe), self.recipe.method.policy_parts
        sides = self.sizer.episodes(scenarios, limits, *decodings, self._user)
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
        plan = self.recipe.warm_start
        both = self.recipe.teaches_the_user
        yield from self._warm_start(POLICY, plan, (AGENT, USER) if both else (AGENT,))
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
        decodings = dict.fromkeys(on_panel, recipe.panel.simulator_decoding)
        decodings |= dict.fromkeys(trained_with, recipe.rollouts.simulator_decoding)
        for name, decoding in decodings.items():
            sides = self.sizer.episodes(scenarios, limits, _A_LINE, decoding)[USER]
            # A decision is a side's last request.
            decisions = [Side(side.prompts[-1:], side.replies[-1:]) for side in sides]
            for own, times in ((sides, len(agents)), (decisions, stated)):
                prompt = fmean(sum(side.prompts) for side in own)
                reply = fmean(sum(side.replies) for side in own)
                yield Usage("check", name, episodes * times * prompt, episodes * times * reply)

    def _lesson_tokens(self, plan: WarmStart, roles: Sequence[str]) -> float:
        """Lessons that branch off one chat share their opening, which is computed once."""
        task, count = self.sizer.task, self.sizer.count
        groups = corpus_lessons(plan, task, self.data)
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
        yield from _played("rollouts", self.training, self._training_users, episodes)
        if isinstance(method := recipe.method, SelfTraining):
            groups = recipe.steps * plan.scenarios
            kept = recipe.update.passes * groups * method.most_kept(plan.group_size)
            yield from _played("update", {AGENT: self.training[AGENT], USER: [Side()]}, [], kept)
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
        sides = self.sizer.episodes(
            self.sizer.task.scenarios("selection"),
            training_limits(recipe) if recipe.selection.short_chats else self.sizer.task.limits,
            plan.policy_decoding,
            plan.simulator_decoding,
        )
        users = self._training_users
        yield from _played(
            "evaluation", sides, names, times * len(names) * recipe.selection.episodes
        )
        yield from _played(
            "evaluation", self.training, users, times * probes.scenarios * probes.seeds**2
        )
        openings = [Side(side.prompts[:1], side.replies[:1]) for side in self.training[USER]]
        yield from _played(
            "evaluation", {AGENT: [Side()], USER: openings}, users, times * probes.replies
        )

    def _panel(self) -> Iterator[Usage]:
        recipe, panel, task = self.recipe, self.recipe.panel, self.sizer.task
        # The final checkpoint plays too, unless it is the selected one.
        policies = 2 if recipe.steps > recipe.selection.every else 1
        names = [self._frozen, *(one.name for one in panel.simulators)]
        sides = self.sizer.episodes(
            task.panel_scenarios(), task.limits, panel.policy_decoding, panel.simulator_decoding
        )
        yield from _played("panel", sides, names, policies * len(names) * panel.episodes)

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


def _played(
    phase: str, sides: dict[str, list[Side]], users: Sequence[str], episodes: int
) -> Iterator[Usage]:
    """The users share the episodes equally."""
    for role, models in ((AGENT, [POLICY]), (USER, users)):
        prompt = fmean(sum(side.prompts) for side in sides[role])
        reply = fmean(sum(side.replies) for side in sides[role])
        for model in models:
            share = episodes / len(models)
            yield Usage(phase, model, share * prompt, share * reply)
