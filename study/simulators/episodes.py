"""The panel's episodes, for runs and studies alike: which are due, and how each is played."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import cycle, islice, pairwise, product
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

from pydantic import ValidationError

from study.common.documents import Document, read_stored
from study.common.errors import UserError
from study.common.files import derive_seed, digest
from study.dialogue.episode import AGENT, USER, Episode, Left, Said
from study.dialogue.model import ChatModel, Decoding
from study.dialogue.play import Prompted, play
from study.dialogue.task import Limits, Scenario, Task
from study.simulators.fitted_player import as_simulator
from study.simulators.members import Member, Panel

EPISODES_FILE = "episodes.jsonl"
EARLIER_FILE = "earlier-episodes.jsonl"
EPISODES_AT_ONCE = 16


class StoredEpisode(Document):
    format: Literal[1] = 1
    simulated: Literal[True] = True
    # A hash of all that decides the episode, which is how a later run recognises it.
    key: str
    policy: str
    simulator: str
    episode: Episode
    tokens: int


class PanelPolicy(Protocol):
    """A run's checkpoint, or a study's arm with one of its checkpoints."""

    @property
    def identity(self) -> str:
        """Names the model, and any prompt of its own, in an episode's key."""

    @property
    def condition(self) -> str:
        """What a simulator that is fitted with the `policy` control is told of it."""

    @property
    def decoding(self) -> Decoding: ...


P = TypeVar("P", bound=PanelPolicy)


@dataclass(frozen=True)
class PlannedEpisode(Generic[P]):
    key: str
    policy: P
    member: Member
    # Every policy and simulator meets the same scenario and seed at the same index.
    index: int
    scenario: Scenario

    async def play(
        self, task: Task, panel: Panel, limits: Limits, *, agent: ChatModel, user: ChatModel
    ) -> tuple[Episode, int]:
        """Return the episode, and the tokens that both sides used."""
        seed = derive_seed(panel.seed, self.index)
        decoding = self.member.decoding or panel.simulator_decoding
        simulator = as_simulator(Prompted(user, decoding), self.member.source, seed)
        players = {AGENT: Prompted(agent, self.policy.decoding), USER: simulator}
        episode = await play(task, self.scenario, players, limits=limits, seed=seed)
        return episode, agent.tokens_used + user.tokens_used


def schedule(
    task: Task,
    description: Mapping[str, Any],
    panel: Panel,
    scenarios: Sequence[Scenario],
    policies_at: Callable[[int], Sequence[P]],
) -> list[PlannedEpisode[P]]:
    """Plan an episode of each scenario for each simulator and each policy at that index.

    Policies and simulators take turns, so that a panel that is cut short is still balanced.
    """
    terms, planned = panel.model_dump(exclude={"simulators", "episodes"}), []
    # Scenarios repeat, and a package's own kind of scenario may not be hashable.
    distinct = {id(scenario): scenario for scenario in scenarios}
    grounds = {key: task.grounds(scenario) for key, scenario in distinct.items()}
    for index, scenario in enumerate(scenarios):
        # Absent for a task with no data, whose episodes keep the keys that they have always had.
        data = [grounds[id(scenario)]] if grounds[id(scenario)] else []
        for listed, policy in product(panel.simulators, policies_at(index)):
            member = listed.facing(policy.condition)
            setting = [description, terms | {"policy_decoding": policy.decoding.model_dump()}]
            key = digest(
                [setting, policy.identity, member.identity, index, asdict(scenario), *data]
            )
            planned.append(PlannedEpisode(key, policy, member, index, scenario))
    return planned


def draw_scenarios(scenarios: Sequence[Scenario], count: int) -> list[Scenario]:
    return list(islice(cycle(scenarios), count))


def is_outdated(task: Task, episode: Episode) -> bool:
    """Version 0.1.0 gave the agent no turn after words that came with a stop marker."""
    if task.move_keywords or not task.stop_markers:
        return False
    return any(
        isinstance(said, Said) and said.role == USER and said.text and isinstance(left, Left)
        for said, left in pairwise(episode.events)
    )


def read_logs(folders: Sequence[Path]) -> dict[str, StoredEpisode]:
    known = {}
    for folder, name in product(folders, (EARLIER_FILE, EPISODES_FILE)):
        with suppress(FileNotFoundError):
            for line in (path := folder / name).read_bytes().splitlines():
                if played := _read_line(line, path):
                    known[played.key] = played
    return known


def _read_line(line: bytes, path: Path) -> StoredEpisode | None:
    """Only a line that an interruption left unfinished is passed over, since logs are rewritten."""
    try:
        return read_stored(StoredEpisode, line, source=str(path))
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            return None
        raise UserError(
            f"{path} has a line that is not a panel's episode. Restore it, or use another folder."
        ) from None
