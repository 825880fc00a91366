"""Persuasion dialogues kept as tokens, so that their lengths don't depend on what is said."""

from dataclasses import dataclass, field
from itertools import cycle, islice

from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.task import Scenario
from study.tasks.persuasion import Persuasion
from training.model.tokens import ChatTokens, Turn, shared_length

EXCHANGES = 5
TASK = Persuasion()


@dataclass
class Dialogue:
    reply_tokens: dict[str, int]
    # What each role has read and written so far.
    seen: dict[str, list[int]]
    # What the chat template puts before a message that is heard, and after it.
    frame: tuple[list[int], list[int]]
    turns: dict[str, list[Turn]] = field(default_factory=lambda: {AGENT: [], USER: []})

    def add(self, role: str, turn: Turn) -> None:
        listener = USER if role == AGENT else AGENT
        before, after = self.frame
        self.turns[role].append(turn)
        self.seen[role] = turn.prompt + turn.completion + before
        self.seen[listener] = self.seen[listener] + turn.completion + after

    def lengths(self) -> list[tuple[int, int]]:
        turns = self.turns[AGENT] + self.turns[USER]
        return [(len(turn.prompt), len(turn.completion)) for turn in turns]


@dataclass(frozen=True)
class Workload:
    groups: int
    group_size: int
    agent_tokens: int
    user_tokens: int

    def dialogues(self, tokens: ChatTokens) -> list[Dialogue]:
        lengths = {AGENT: self.agent_tokens, USER: self.user_tokens}
        scenarios = islice(cycle(TASK.scenarios("train")), self.groups)
        return [_open(tokens, one, lengths) for one in scenarios for _ in range(self.group_size)]


def _open(tokens: ChatTokens, scenario: Scenario, lengths: dict[str, int]) -> Dialogue:
    def prompt(*words: str) -> list[int]:
        said = [Said((AGENT, USER)[at % 2], word) for at, word in enumerate(words)]
        return tokens.prompt(TASK.view(scenario, said, USER if said else AGENT))

    # The template's own tokens are those around words that are one token each.
    first, later = prompt("a"), prompt("a", "a", "a")
    heard = shared_length(first, prompt("I"))
    heard_again = shared_length(later, prompt("a", "a", "I"))
    frame = later[len(first) + 1 : heard_again], first[heard + 1 :]
    return Dialogue(lengths, {AGENT: prompt(), USER: first[:heard]}, frame)
