"""People's dialogues, from wherever they came."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Self

from study.common.files import digest
from study.common.formatting import counted
from study.dialogue.episode import AGENT, USER, Event, Said
from study.dialogue.task import Decision, Scenario, Split, Task
from study.dialogue.tools import Tables, Tool
from study.simulators.fit_record import Source, SourceStudy

# For transcripts that name no task.
DEFAULT_TASK = "chat"


@dataclass(frozen=True)
class Dialogue:
    id: str | int
    # None is empty, and one side may send several in a row.
    messages: tuple[Said, ...]
    scenario: Scenario = field(default_factory=lambda: Scenario(""))
    agent: str | None = None
    traits: Mapping[str, str] = field(default_factory=dict)
    # The person's own answer after the chat.
    outcome: float | None = None
    # Such as "donated". It joins a whole dialogue's label, and is not learnt.
    outcome_in_words: str | None = None
    # False if a limit or a failure ended it, which says nothing of when the person would have.
    left: bool = True
    study: SourceStudy | None = None
    simulated: bool = False

    @property
    def turns(self) -> list[Said]:
        return as_turns(self.messages)

    @property
    def key(self) -> str:
        """Recognises it in another file. A study's words may be masked later, and its ids stay."""
        return digest([str(self.id), self.study.seed_sha256 if self.study else self._said])[:24]

    @property
    def words_key(self) -> str:
        """Recognises it under another id."""
        return digest(self._said)[:24]

    @property
    def _said(self) -> list[tuple[str, str]]:
        return [(one.role, one.text) for one in self.messages]


def content_digest(dialogues: Sequence[Dialogue]) -> str:
    """The same for the same dialogues, however their file was saved."""
    rows = (
        [str(one.id), [(m.role, m.text) for m in one.messages], one.agent, one.traits, one.outcome]
        for one in dialogues
    )
    return digest(sorted(map(digest, rows)))


def as_turns(messages: Sequence[Said]) -> list[Said]:
    runs = groupby(messages, key=lambda message: message.role)
    return [Said(role, "\n".join(one.text for one in run)) for role, run in runs]


def users_words(events: Sequence[Event]) -> list[str]:
    return [one.text for one in events if isinstance(one, Said) and one.role == USER and one.text]


@dataclass(frozen=True)
class Transcripts:
    source: Source
    task: Task
    dialogues: Sequence[Dialogue]
    outcome: Decision | None = None
    # What was left out, and why.
    notices: Sequence[str] = ()

    def with_a_user(self) -> Self:
        """Leave out the dialogues in which the person wrote nothing."""
        kept = [one for one in self.dialogues if users_words(one.messages)]
        if not (silent := len(self.dialogues) - len(kept)):
            return self
        notice = f"Left out {counted(silent, 'chat')} with no message whose role is `user`."
        return replace(self, dialogues=kept, notices=[*self.notices, notice])

    def setting(self, dialogue: Dialogue) -> "Setting":
        opener = dialogue.messages[0].role
        roles = opener, AGENT if opener == USER else USER
        return Setting(self.task, roles, self.outcome, self.most_turns)

    @cached_property
    def most_turns(self) -> int:
        """The task's limit, unless a person went beyond it."""
        turns = (len(users_words(one.turns)) for one in self.dialogues)
        return max(self.task.limits.max_user_messages, *turns)


class Setting(Task):
    """A task as these people met it: who spoke first, and what they were asked at the end."""

    def __init__(
        self, task: Task, roles: tuple[str, str], outcome: Decision | None, most_turns: int
    ) -> None:
        self._task, self.name, self.roles, self.decision = task, task.name, roles, outcome
        self.greeting = task.greeting if roles[0] == AGENT else None
        self.stop_markers = task.stop_markers
        self.limits = replace(task.limits, min_user_messages=1, max_user_messages=most_turns)

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        return self._task.scenarios(split)

    def prompt(self, role: str, scenario: Scenario) -> str:
        return self._task.prompt(role, scenario)

    def tools(self, scenario: Scenario) -> Sequence[Tool]:
        return self._task.tools(scenario)

    def tables(self, scenario: Scenario) -> Tables:
        return self._task.tables(scenario)
