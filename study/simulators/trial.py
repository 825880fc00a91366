"""Tries one model in a short episode against a script, through the turn loop that it will meet.

With a script in the other part, whatever goes wrong is this model's, and costs no other's tokens.
"""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from study.common.errors import UserError
from study.dialogue.client import Connections, RemoteModel, Reply, Retries
from study.dialogue.endpoint import Endpoint, LocalEndpoint, local_endpoint
from study.dialogue.episode import AGENT, USER, Episode, Failed, StopReason, Unanswered
from study.dialogue.loop import tools_for
from study.dialogue.model import (
    ChatMessage,
    ChatModel,
    Choice,
    Decoding,
    ModelError,
    Move,
    in_conversation,
)
from study.dialogue.play import Player, Prompted, play
from study.dialogue.remedies import explained
from study.dialogue.task import Limits, Scenario, Task
from study.dialogue.tools import ToolSpec
from study.dialogue.usage import Usage
from study.simulators.fitted_player import as_simulator
from study.simulators.members import Member

RETRIES = Retries(attempts=3, first_wait_seconds=0.25, within_seconds=45, limit_seconds=90)
SIMULATOR_TURNS = 2
# The seeds are fixed, so one unlucky episode would otherwise bar a weak simulator for good.
SIMULATOR_TRIES = 3
# Enough for a model to get to the end of its reasoning about a greeting.
ROOM_TO_REASON = 1024
# Servers differ in whether they count the tokens that frame a reply.
SPARE_TOKENS = 8

# They suit any task, and each asks for something new, so a sound model has no cause to repeat.
LINES = {
    USER: (
        "Hello. What is this about?",
        "I see. Can you give me an example?",
        "What would you do in my place, and why?",
        "I have a doubt. What could go wrong?",
        "That helps. How long would it take?",
        "Is there another way to go about it?",
        "Who else has tried this?",
        "Thanks. Can you sum it up in a sentence?",
    ),
    AGENT: (
        "Hello, and thanks for coming. How is your day going?",
        "Thank you. Could you tell me a little more?",
        "I understand. Is there anything else that I should know?",
    ),
}
ASKS_FOR_A_CALL = "Please look into it now, with one of your tools."


class PreflightFailed(UserError):
    def __init__(self, *, arms: Sequence[str] = (), simulators: Sequence[str] = ()) -> None:
        """Each line names a model, what went wrong with it, and what to do."""
        self.arms, self.simulators = arms, simulators
        super().__init__("\n  ".join(["The preflight failed:", *arms, *simulators]))


def in_a_trial() -> AbstractContextManager[None]:
    """Begin a conversation whose id says what it is, so that an agent's memory can leave it out."""
    return in_conversation(f"preflight-{uuid4().hex}")


@dataclass
class Tried(RemoteModel):
    """Keeps the replies of one conversation."""

    replies: list[Reply] = field(default_factory=list)
    _first_asked: tuple[Sequence[ChatMessage], Decoding] | None = None
    # The limit on the reply that is under way.
    _allowed: float = math.inf
    _overrun: str = ""

    async def reply(
        self, messages: Sequence[ChatMessage], decoding: Decoding, **options: Any
    ) -> Reply:
        self._first_asked = self._first_asked or (messages, decoding)
        self._allowed = decoding.max_tokens + (self.endpoint.reasoning_tokens or 0)
        self.replies.append(reply := await super().reply(messages, decoding, **options))
        self._allowed = math.inf
        return reply

    def _add_usage(self, usage: Usage) -> None:
        super()._add_usage(usage)
        written = usage.reply_tokens - usage.reasoning_tokens
        if not usage.estimated and written > self._allowed + SPARE_TOKENS:
            self._overrun = f"it wrote {written:,} tokens where {self._allowed:,} were allowed"

    def require_limit_kept(self) -> None:
        if self._overrun:
            raise UserError(
                f"{self._overrun}, so its server ignores the limit. If its provider has a preset, "
                "choose that with `provider`. If such replies are meant, raise `max_tokens`."
            )

    async def require_reasoning_told_apart(self) -> None:
        """Reasoning with no opening tag looks like a reply until it ends, if it ever does."""
        if self.endpoint.starts_in_reasoning or not (self.replies and self._first_asked):
            return
        is_local, replies = isinstance(self.endpoint, LocalEndpoint), list(self.replies)
        if not is_local and all(reply.finish_reason == "length" for reply in replies):
            # All that it wrote may be reasoning, cut off before the tag that would say so.
            messages, decoding = self._first_asked
            longer = decoding.model_copy(update={"max_tokens": ROOM_TO_REASON})
            with suppress(ModelError), in_a_trial():
                replies.append(await super().reply(messages, longer))
        if any(reply.is_half_tagged for reply in replies):
            remedy = "Put it behind an `endpoint`, and turn" if is_local else "Turn"
            raise UserError(
                "its reasoning has a closing tag and no opening one, so it would be shown as its "
                f"reply. {remedy} on `starts_in_reasoning`, with room in `reasoning_tokens`. Or "
                "start its server with a reasoning parser."
            )


@dataclass
class _Script:
    lines: Sequence[str]
    said: int = 0
    ends_chats = True

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        self.said += 1
        return self.lines[(self.said - 1) % len(self.lines)]

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        return Move(await self.speak(messages, seed))

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return Choice(options[0], None)


def _script(task: Task, scenario: Scenario, role: str) -> _Script:
    if task.move_keywords:
        # Plain words are no move here. The last move of a solved episode always is one.
        last = [event for event in task.solved_episode(scenario) if event.role == role][-1]
        return _Script([task.written(last) or ""])
    if role != USER:
        return _Script(LINES[AGENT])
    if not task.tools(scenario):
        return _Script(LINES[USER])
    first = f"Hello. This is what I was told.\n\n{scenario.brief}".strip()
    return _Script([first, ASKS_FOR_A_CALL, *LINES[USER][2:]])


def hardest(task: Task, scenarios: Iterable[Scenario], role: str) -> list[Scenario]:
    """Return the scenario with the longest prompt, for each set of tools that the role is given."""
    by_length = sorted(scenarios, key=lambda one: len(json.dumps(task.view(one, [], role))))
    return list({json.dumps(tools_for(task, one, role)): one for one in by_length}.values())


async def play_trial(
    task: Task,
    scenario: Scenario,
    role: str,
    player: Player,
    *,
    limits: Limits,
    turns: int,
    seed: int = 0,
) -> Episode:
    """Play up to `turns` of the user's messages and the decision, with `player` in one role."""
    turns = min(turns, limits.max_user_messages)
    players = {one: player if one == role else _script(task, scenario, one) for one in task.roles}
    short = replace(limits, min_user_messages=turns, max_user_messages=turns)
    with in_a_trial():
        return await play(task, scenario, players, limits=short, seed=seed)


def error_in(episode: Episode) -> ModelError | None:
    """Return why a model gave no reply, if that ended the chat or cut it short."""
    reason = episode.stop_reason
    for event in reversed(episode.events):
        if isinstance(event, Failed) or (
            isinstance(event, Unanswered) and (reason.is_failure or reason.cuts_short)
        ):
            return ModelError(event.detail, event.reason)
    is_silent = reason in (StopReason.EMPTY_REPLY, StopReason.UNREADABLE_SIMULATOR)
    return ModelError(reason.meaning, reason) if is_silent else None


async def settled(trials: Iterable[Awaitable[Any]]) -> list[Any]:
    """Wait for them all, and return each one's result or its refusal."""
    results = await asyncio.gather(*trials, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException) and not isinstance(result, UserError):
            raise result
    return results


@dataclass(frozen=True)
class Casting:
    """A simulator as it will be asked to play."""

    member: Member
    # Unless the member has its own.
    decoding: Decoding
    # Such as verbalized sampling, which asks for a list of candidates.
    player: Callable[[ChatModel, Decoding], Prompted] = Prompted


async def simulator_problems(
    task: Task,
    scenarios: Sequence[Scenario],
    cast: Sequence[Casting],
    connections: Connections,
    local_url: str | None = None,
) -> list[str]:
    """Have each simulator take two turns and decide, and say what is wrong with any that can't."""
    if not cast:
        return []
    (scenario,) = hardest(task, scenarios, USER)

    async def model_that_plays(casting: Casting) -> tuple[str, str] | None:
        if not isinstance(source := casting.member.source, Endpoint):
            assert local_url
            endpoint = local_endpoint(local_url, source.name)
        else:
            await asyncio.to_thread((endpoint := source).api_key)
        model, decoding = Tried(connections, endpoint), casting.member.decoding or casting.decoding
        for seed in range(SIMULATOR_TRIES):
            player = as_simulator(casting.player(model, decoding), source, seed)
            episode = await play_trial(
                task, scenario, USER, player, limits=task.limits, turns=SIMULATOR_TURNS, seed=seed
            )
            if episode.stop_reason is not StopReason.UNREADABLE_SIMULATOR:
                break
        await model.require_reasoning_told_apart()
        if error := error_in(episode):
            raise await explained(error, connections, endpoint)
        name = next((reply.model for reply in model.replies if reply.model), None)
        return (endpoint.url, name) if name and casting.member.endpoint else None

    problems = []
    owners: dict[tuple[str, str], str] = {}
    for casting, result in zip(cast, await settled(map(model_that_plays, cast)), strict=True):
        name = casting.member.name
        if isinstance(result, UserError):
            problems.append(f"Simulator {name!r}: {result}")
        elif result and (owner := owners.setdefault(result, name)) != name:
            problems.append(
                f"Simulators {owner!r} and {name!r} both answered as {result[1]!r}, so they are "
                "one model. Correct `model`, or remove one."
            )
    # One simulator may be cast in two parts, and fail alike in both.
    return list(dict.fromkeys(problems))


async def require_simulators(
    task: Task, scenarios: Sequence[Scenario], cast: Sequence[Casting]
) -> None:
    """Try those that are behind an endpoint, whose failure would waste money or hours."""
    hosted = [one for one in cast if one.member.endpoint]
    async with Connections(RETRIES) as connections:
        if problems := await simulator_problems(task, scenarios, hosted, connections):
            raise PreflightFailed(simulators=problems)
