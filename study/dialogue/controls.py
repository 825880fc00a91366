"""Control agents: scripts of known quality, which show whether a simulator can judge an agent."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from study.dialogue.episode import ToolCall
from study.dialogue.model import ChatMessage, Choice, Move
from study.dialogue.tools import MAX_CALLS_IN_A_MESSAGE, ToolSpec

COMPETENT = "competent"
# Its score is the floor for any result, where no rule of the task gives one.
IDLE = "does-nothing"


@dataclass(frozen=True)
class Line:
    """A control agent's turn that is more than words."""

    text: str
    _: KW_ONLY
    # Made before the words are said.
    calls: tuple[ToolCall, ...] = ()
    # Until the user has written one of these, the agent says its previous line again.
    waits_for: tuple[str, ...] = ()


# One line for each of the agent's turns. The last is said again if the chat goes on.
Script = Sequence[str | Line]
# Each control agent's name, and its script in several wordings.
ControlAgents = Mapping[str, Sequence[Script]]


def lines_of(script: Script) -> list[Line]:
    return [one if isinstance(one, Line) else Line(one) for one in script]


class ScriptedAgent:
    """Plays one episode."""

    ends_chats = False

    def __init__(self, script: Script) -> None:
        self._ahead = lines_of(script)
        self._text = ""
        self._calls: tuple[ToolCall, ...] = ()

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return (await self.act(messages, (), seed)).text

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        if messages[-1]["role"] != "tool" and self._may_go_on(messages):
            line = self._ahead.pop(0)
            self._text, self._calls = line.text, line.calls
        now, self._calls = (
            self._calls[:MAX_CALLS_IN_A_MESSAGE],
            self._calls[MAX_CALLS_IN_A_MESSAGE:],
        )
        return Move("", now) if now else Move(self._text)

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        raise NotImplementedError("Only the user decides.")

    def _may_go_on(self, messages: Sequence[ChatMessage]) -> bool:
        if not self._ahead:
            return False
        heard = " ".join(one["content"] for one in messages if one["role"] == "user").casefold()
        awaited = self._ahead[0].waits_for
        return not awaited or any(words.casefold() in heard for words in awaited)
