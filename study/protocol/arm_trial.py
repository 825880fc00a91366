"""Has one checkpoint of an arm hold a whole chat, as it will with a participant."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from study.common.errors import UserError
from study.dialogue.client import Connections, Reply
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT, Episode, StopReason, ToolCall
from study.dialogue.model import ChatMessage, Choice, ModelError, Move
from study.dialogue.remedies import explained, explained_for_a_function
from study.dialogue.repetition import loops, repeats, replies_of
from study.dialogue.task import Scenario
from study.dialogue.tools import ToolSpec
from study.protocol.resolved import ResolvedProtocol, ServedArm, ServedCheckpoint
from study.protocol.schema import KnownFault
from study.simulators.trial import ASKS_FOR_A_CALL, Tried, error_in, hardest, play_trial

# A chat has as many of the user's messages as a participant must send, within these bounds.
FEWEST_TURNS, MOST_TURNS = 3, 8
# Our own server runs on a CPU, and its arms need no more than this unless they are being vetted.
QUICK_TURNS, QUICK_TOKENS = 2, 12
# One bad chat may be chance, so a fault counts only if it comes again in one of these.
FURTHER_CHATS = 2
QUOTED_CHARACTERS = 120


@dataclass
class ArmTrial:
    plan: ResolvedProtocol
    arm: ServedArm
    number: int
    endpoint: Endpoint
    connections: Connections
    # The faults that it may have. None, for an arm that is not vetted, allows any.
    allowed: Sequence[KnownFault] | None
    # Of its first chats, one for each set of tools.
    replies: list[Reply] = field(default_factory=list)

    @property
    def checkpoint(self) -> ServedCheckpoint:
        return self.arm.checkpoints[self.number]

    @property
    def is_quick(self) -> bool:
        return self.allowed is None and self.arm.endpoint is None

    def __str__(self) -> str:
        if len(self.arm.checkpoints) > 1:
            return f"{self.arm.name!r} (checkpoint {self.number + 1})"
        return repr(self.arm.name)

    async def run(self) -> None:
        """Raise UserError if it can't chat, or has a fault that is not allowed."""
        await asyncio.to_thread(self.endpoint.api_key)
        for scenario in hardest(self.plan.task, self.plan.pool, AGENT):
            episode, player = await self._chat(scenario, seed=0)
            self.replies += player.model.replies
            await player.model.require_reasoning_told_apart()
            if self.allowed is not None:
                player.model.require_limit_kept()
            if player.had_to_pretend:
                await self._require_tools_shown(player.tools)
            for fault, report in _faults(episode).items():
                if self.allowed is not None and fault not in self.allowed:
                    await self._refuse_if_it_recurs(scenario, fault, report)

    async def _chat(self, scenario: Scenario, *, seed: int) -> tuple[Episode, "_Player"]:
        plan, player = self.plan, _Player(self, scenario, Tried(self.connections, self.endpoint))
        turns = min(max(plan.limits.min_user_messages, FEWEST_TURNS), MOST_TURNS)
        if self.is_quick:
            turns = QUICK_TURNS
        episode = await play_trial(
            plan.task, scenario, AGENT, player, limits=plan.limits, turns=turns, seed=seed
        )
        has_answered = any(reply.text or reply.calls for reply in player.model.replies)
        if (error := error_in(episode)) and not (has_answered and "cut-short" in _faults(episode)):
            if self.arm.function:
                raise explained_for_a_function(error)
            raise await explained(error, self.connections, self.endpoint)
        return episode, player

    async def _refuse_if_it_recurs(
        self, scenario: Scenario, fault: KnownFault, report: str
    ) -> None:
        for seed in range(1, FURTHER_CHATS + 1):
            if fault in _faults((await self._chat(scenario, seed=seed))[0]):
                raise UserError(
                    f"in 2 of {seed + 1} trial chats, {report} To study it as it is, add "
                    f'"{fault}" to its `known_faults`.'
                )

    async def _require_tools_shown(self, tools: Sequence[ToolSpec]) -> None:
        """llama.cpp silently drops the tools if the model's template has no place for them."""
        if self.arm.endpoint is None or self.arm.function:
            return
        hello = [ChatMessage(role="user", content="Hello.")]
        brief = self.arm.decoding.model_copy(update={"max_tokens": 16})
        bare, offered = (Tried(self.connections, self.endpoint) for _ in range(2))
        with suppress(ModelError):
            await bare.reply(hello, brief)
            await offered.reply(hello, brief, tools=tools)
            is_counted = not (bare.usage.estimated or offered.usage.estimated)
            if is_counted and 0 < bare.usage.prompt_tokens == offered.usage.prompt_tokens:
                raise UserError(
                    "its prompt has as many tokens with the task's tools as without, so the model "
                    "is never shown them. Give the server a chat template that has tools, as with "
                    "llama-server's --chat-template-file."
                )


def _faults(episode: Episode) -> dict[KnownFault, str]:
    """Say what a participant would find wrong with this chat, and what may mend it."""
    faults: dict[KnownFault, str] = {}
    said, reason = replies_of(episode.events), episode.stop_reason
    if (looping := next(filter(loops, said), None)) or repeats(said):
        words = " ".join((looping or said[-1]).split())
        quoted = f"…{words[-QUOTED_CHARACTERS:]}" if len(words) > QUOTED_CHARACTERS else words
        faults["looping"] = (
            f"it {'looped' if looping else 'kept repeating itself'} (“{quoted}”). Use another "
            "model or checkpoint, or a higher `temperature`."
        )
    if reason is StopReason.CONTEXT_LIMIT:
        faults["cut-short"] = (
            f"{reason.meaning}. Lower `max_tokens`, or give the model a longer context."
        )
    elif reason is StopReason.EMPTY_REPLY:
        faults["cut-short"] = "it fell silent. Check the model's chat template."
    return faults


@dataclass
class _Player:
    """Asks as the study does, and sees to it that a tool's result goes back to the model."""

    trial: ArmTrial
    scenario: Scenario
    model: Tried
    tools: Sequence[ToolSpec] = ()
    had_to_pretend: bool = False
    ends_chats = False

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return (await self._ask(self.model, messages, (), seed)).text

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        self.tools, move = tools, await self._ask(self.model, messages, tools, seed)
        has_called = move.calls or any(message["role"] == "tool" for message in messages)
        if has_called or messages[-1]["content"] != ASKS_FOR_A_CALL:
            return move
        # Only a call of its own shows what a provider needs sent back. Not all can force one.
        endpoint = self.model.endpoint
        fields = {**(endpoint.fields or {}), "tool_choice": "required"}
        forcing = Tried(self.model.connections, endpoint.model_copy(update={"fields": fields}))
        with suppress(ModelError):
            if (forced := await self._ask(forcing, messages, tools, seed)).calls:
                return forced
        self.had_to_pretend = True
        known = self.trial.plan.task.solution(self.scenario).calls
        return Move("", known[:1] or (ToolCall(tools[0]["function"]["name"], "{}"),))

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return await self.model.choose(self.trial.arm.instructed(messages), options, seed)

    async def _ask(
        self, model: Tried, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        arm, decoding = self.trial.arm, self.trial.arm.decoding
        # A call that is cut off would be tried again and again.
        if self.trial.is_quick and not (tools or self.trial.plan.task.move_keywords):
            decoding = decoding.model_copy(update={"max_tokens": QUICK_TOKENS})
        # Only a panel sends a seed, which some hosted APIs refuse. vLLM's makes the trial repeat.
        is_seeded = self.trial.plan.panel or model.endpoint.dialect == "vllm"
        reply = await model.reply(
            arm.instructed(messages), decoding, tools=tools, seed=seed if is_seeded else None
        )
        return reply.move
