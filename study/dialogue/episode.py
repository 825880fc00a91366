"""What is recorded of a conversation."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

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
class Failed:
    role: str
    reason: StopReason
    detail: str = ""
    kind: Literal["failed"] = "failed"


Event = Annotated[Said | Called | Left | Decided | Failed, Field(discriminator="kind")]


@dataclass(frozen=True)
class Episode:
    scenario: str
    events: tuple[Event, ...]
    stop_reason: StopReason
    # None is missing data, and is never counted as zero.
    outcomes: dict[str, float] | None
