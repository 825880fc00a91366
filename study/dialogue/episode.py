"""What is recorded of a conversation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field

AGENT = "agent"
USER = "user"

# For a key that few tasks use, and that the others' records do without.
_Rare = Annotated[str, Field(exclude_if=lambda text: not text)]


class StopReason(StrEnum):
    FINISHED = "finished"
    STOPPED_EARLY = "stopped_early"
    MESSAGE_LIMIT = "message_limit"
    ABANDONED = "abandoned"
    EMPTY_REPLY = "empty_reply"
    CALL_LIMIT = "call_limit"
    TOOL_ERRORS = "tool_errors"
    SERVER_ERROR = "server_error"
    TIMEOUT = "timeout"
    UNREADABLE_SIMULATOR = "unreadable_simulator"
    SANDBOX_FAILED = "sandbox_failed"
    CONTEXT_LIMIT = "context_limit"
    REASONING_BUDGET = "reasoning_budget"
    CONTENT_FILTER = "content_filter"
    REFUSAL = "refusal"

    @property
    def is_missing_data(self) -> bool:
        """The machinery failed, so the episode says nothing about the policy."""
        return self in (
            self.SERVER_ERROR,
            self.TIMEOUT,
            self.UNREADABLE_SIMULATOR,
            self.SANDBOX_FAILED,
        )

    @property
    def is_policy_failure(self) -> bool:
        return self in (self.EMPTY_REPLY, self.CALL_LIMIT, self.TOOL_ERRORS)

    @property
    def is_withheld(self) -> bool:
        """The server answered, and kept the reply back."""
        return self in (self.REASONING_BUDGET, self.CONTENT_FILTER, self.REFUSAL)

    @property
    def cuts_short(self) -> bool:
        """The chat can't go on, but the user can still decide."""
        return self is self.CONTEXT_LIMIT or self.is_withheld

    @property
    def is_failure(self) -> bool:
        """Something is wrong with an arm whose chats keep ending so."""
        return self.is_missing_data or self.is_policy_failure or self.is_withheld

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


def cut_short_counts(counts: Mapping[str, int]) -> str:
    """Word how many episodes ended for each reason that cuts a chat short, if any did."""
    met = (reason for reason in StopReason if reason.cuts_short and counts.get(reason))
    return ", ".join(f"{counts[reason]:,} {reason.replace('_', ' ')}" for reason in met)


_MEANINGS = {
    StopReason.FINISHED: "the user finished the chat",
    StopReason.STOPPED_EARLY: "the user stopped early",
    StopReason.MESSAGE_LIMIT: "the chat reached its limit of messages",
    StopReason.ABANDONED: "the user walked away",
    StopReason.EMPTY_REPLY: "the replies were empty",
    StopReason.CALL_LIMIT: "the agent kept calling tools, and never answered",
    StopReason.TOOL_ERRORS: "too many of the agent's tool calls failed",
    StopReason.SERVER_ERROR: "the model's server failed",
    StopReason.TIMEOUT: "the model's server went silent",
    StopReason.UNREADABLE_SIMULATOR: "the simulator's replies could not be read",
    StopReason.SANDBOX_FAILED: "the sandbox failed",
    StopReason.CONTEXT_LIMIT: "the chat outgrew a model's context",
    StopReason.REASONING_BUDGET: "reasoning used up the reply's max_tokens",
    StopReason.CONTENT_FILTER: "the provider's filter withheld the reply",
    StopReason.REFUSAL: "the model refused to reply",
}


@dataclass(frozen=True)
class Said:
    role: str
    text: str
    kind: Literal["said"] = "said"


@dataclass(frozen=True)
class ToolCall:
    name: str
    # As the model wrote them, which need not be JSON.
    arguments: str


@dataclass(frozen=True)
class ToolResult:
    text: str
    error: bool = False


@dataclass(frozen=True)
class Called:
    """A message with tool calls, and what each returned. Only its own role ever sees it."""

    role: str
    calls: tuple[ToolCall, ...]
    results: tuple[ToolResult, ...]
    text: str = ""
    kind: Literal["called"] = "called"
    # What the calls changed, where that can't be found by running them again.
    state: _Rare = ""
    # JSON that the model's server wants back with these calls. It holds reasoning, so only a live
    # chat stores it, and it is in no dump.
    echo: Annotated[str, Field(exclude=True)] = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Left:
    role: str
    kind: Literal["left"] = "left"


@dataclass(frozen=True)
class Decided:
    role: str
    value: float
    # The mean under the simulator's own probabilities, where they could be read.
    expected: float | None = None
    kind: Literal["decided"] = "decided"
    # For a decision that is made in words.
    text: _Rare = ""


@dataclass(frozen=True)
class Unanswered:
    """One try at a reply that was withheld, or for which the context had no room."""

    role: str
    reason: StopReason
    detail: str = ""
    kind: Literal["unanswered"] = "unanswered"


@dataclass(frozen=True)
class Failed:
    """The machinery failed, which ends the episode at once."""

    role: str
    reason: StopReason
    detail: str = ""
    kind: Literal["failed"] = "failed"


Event = Annotated[Said | Called | Left | Decided | Unanswered | Failed, Field(discriminator="kind")]


@dataclass(frozen=True)
class Episode:
    scenario: str
    events: tuple[Event, ...]
    stop_reason: StopReason
    # None is missing data, and is never counted as zero.
    outcomes: dict[str, float] | None


def as_plain(record: Event | Episode) -> dict[str, Any]:
    """Like `asdict`, for what is written out: every key but a call's `echo`."""
    return asdict(record, dict_factory=lambda pairs: {k: v for k, v in pairs if k != "echo"})


def spoken(events: Sequence[Event]) -> list[Said]:
    return [event for event in events if isinstance(event, Said) and event.text]


def is_empty(event: Event) -> bool:
    return isinstance(event, Said) and not event.text
