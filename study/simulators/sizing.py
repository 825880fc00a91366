"""Sizes up an episode by playing it through the real turn loop, with replies of assumed lengths."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import add

from study.dialogue.episode import AGENT, USER, Event, ToolCall
from study.dialogue.model import Candidate, ChatMessage, ChatModel, Choice, Decoding, Move
from study.dialogue.play import Prompted, play
from study.dialogue.task import Limits, Scenario, Task
from study.dialogue.tools import ToolSpec

TYPICAL_REPLY = {AGENT: 80, USER: 40}
# Where the user chooses when to leave.
USER_MESSAGES = 8
SCENARIOS = 6
TOKENS_A_CHOICE = 5
# One token, which stands for a whole reply.
_WORD = "a"
_AROUND_A_CANDIDATE = '{"text": "", "probability": 0.2}, '
_CALL = '<tool_call>{{"name": "{}", "arguments": {}}}</tool_call>'

# Returns the length of a prompt.
Count = Callable[[Sequence[ChatMessage], Sequence[ToolSpec]], int]
Wrap = Callable[[ChatModel, Decoding], Prompted]


@dataclass
class Side:
    """One role's requests in one episode."""

    prompts: list[int] = field(default_factory=list)
    replies: list[int] = field(default_factory=list)

    @classmethod
    def joined(cls, sides: Sequence["Side"]) -> "Side":
        prompts = [size for side in sides for size in side.prompts]
        return cls(prompts, [size for side in sides for size in side.replies])

    @property
    def length(self) -> int:
        """Each prompt continues the one before it, so the longest holds them all."""
        return max(map(add, self.prompts, self.replies), default=0)


@dataclass
class _Chat:
    count: Count
    longest: bool
    # What the replies so far would add to a prompt, beyond the words that stand for them.
    unwritten: int = 0

    def size(self, text: str) -> int:
        said, silent = (self.count([{"role": "user", "content": one}], ()) for one in (text, ""))
        return said - silent


@dataclass
class _Meter:
    chat: _Chat
    role: str
    calls: list[ToolCall] = field(default_factory=list)
    calls_a_reply: int = 0
    side: Side = field(default_factory=Side)
    tokens_used: int = 0

    async def text(self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int) -> str:
        return (await self.act(messages, (), decoding, seed)).text

    async def act(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolSpec],
        decoding: Decoding,
        seed: int,
    ) -> Move:
        if self.calls and messages[-1]["role"] == "user":
            calls, self.calls = self.calls[: self.calls_a_reply], self.calls[self.calls_a_reply :]
            written = "".join(_CALL.format(call.name, call.arguments) for call in calls)
            self._note(messages, tools, self.chat.size(written))
            return Move("", tuple(calls))
        self._note(messages, tools, self._length(decoding))
        return Move(self._say(decoding))

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        self._note(messages, (), TOKENS_A_CHOICE)
        return Choice(options[0], None)

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        each = self._length(decoding) + self.chat.size(_AROUND_A_CANDIDATE)
        self._note(messages, (), count * each)
        return [Candidate(self._say(decoding), 1)]

    def _note(self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], reply: int) -> None:
        self.side.prompts.append(self.chat.count(messages, tools) + self.chat.unwritten)
        self.side.replies.append(reply)

    def _length(self, decoding: Decoding) -> int:
        limit = decoding.max_tokens
        return limit if self.chat.longest else min(limit, TYPICAL_REPLY[self.role])

    def _say(self, decoding: Decoding) -> str:
        self.chat.unwritten += self._length(decoding) - 1
        return _WORD


@dataclass(frozen=True)
class Sizer:
    task: Task
    count: Count
    # Whether every reply runs to its `max_tokens`.
    longest: bool

    def episodes(
        self,
        scenarios: Sequence[Scenario],
        limits: Limits,
        policy: Decoding,
        simulator: Decoding,
        user: Wrap = Prompted,
    ) -> dict[str, list[Side]]:
        """Return each role's side of a few of the scenarios."""
        if self.task.move_keywords:
            # Filler words would be malformed moves, so the solution's own moves are measured.
            played = [(one, self.task.solved_episode(one)) for one in scenarios[:SCENARIOS]]
            return {
                role: [self._of_solution(*one, role, decoding) for one in played]
                for role, decoding in ((AGENT, policy), (USER, simulator))
            }
        if self.task.stop_markers:
            most = max(limits.min_user_messages, min(USER_MESSAGES, limits.max_user_messages))
            limits = replace(limits, max_user_messages=most)
        messages = limits.max_user_messages if self.task.stop_markers else limits.min_user_messages
        sides: dict[str, list[Side]] = {AGENT: [], USER: []}
        for scenario in scenarios[:SCENARIOS]:
            chat, calls = _Chat(self.count, self.longest), list(self.task.solution(scenario).calls)
            agent = _Meter(chat, AGENT, calls, math.ceil(len(calls) / max(messages, 1)))
            other = _Meter(chat, USER)
            players = {AGENT: Prompted(agent, policy), USER: user(other, simulator)}
            asyncio.run(play(self.task, scenario, players, limits=limits, seed=0))
            sides[AGENT].append(agent.side)
            sides[USER].append(other.side)
        return sides

    def _of_solution(
        self, scenario: Scenario, events: Sequence[Event], role: str, decoding: Decoding
    ) -> Side:
        task, side, chat = self.task, Side(), _Chat(self.count, self.longest)
        for at, event in enumerate(events):
            if event.role == role and task.forced_move(scenario, events[:at], role) is None:
                seen = task.view(scenario, events[:at], role)
                size = chat.size(task.written(event) or "")
                side.prompts.append(self.count(seen, ()) + chat.unwritten)
                side.replies.append(max(size, decoding.max_tokens) if self.longest else size)
                chat.unwritten += side.replies[-1] - size
        return side
