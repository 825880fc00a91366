"""One episode of a panel: how it is played, and how it is recognised later."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise, product
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from study.common.documents import Document, read_stored
from study.common.errors import UserError
from study.common.files import derive_seed, digest
from study.dialogue.episode import AGENT, USER, Episode, Left, Said
from study.dialogue.model import ChatModel
from study.dialogue.play import play
from study.dialogue.task import Limits, Scenario, Task
from study.simulators.fitted_player import as_simulator
from study.simulators.members import Member, Panel
from study.simulators.players import Prompted

EPISODES_FILE = "episodes.jsonl"
EARLIER_FILE = "earlier-episodes.jsonl"
EPISODES_AT_ONCE = 16


class Played(Document):
    format: Literal[1] = 1
    simulated: Literal[True] = True
    # A hash of all that decides the episode, which is how a later run recognises it.
    key: str
    policy: str
    simulator: str
    episode: Episode
    tokens: int


def episode_key(
    *,
    description: Mapping[str, Any],
    panel: Panel,
    policy: str,
    member: Member,
    index: int,
    scenario: Scenario,
    grounds: object,
) -> str:
    terms = [description, panel.model_dump(exclude={"simulators", "episodes"})]
    # Absent for a task with no data, whose episodes keep the keys that they have always had.
    data = [grounds] if grounds else []
    return digest([terms, policy, member.identity, index, asdict(scenario), *data])


async def play_episode(
    task: Task,
    scenario: Scenario,
    agent: Prompted,
    user: ChatModel,
    *,
    panel: Panel,
    member: Member,
    index: int,
    limits: Limits,
) -> tuple[Episode, int]:
    """Return the episode, and the tokens that both sides used."""
    seed = derive_seed(panel.seed, index)
    simulator = as_simulator(Prompted(user, panel.simulator_decoding), member.source, seed)
    players = {AGENT: agent, USER: simulator}
    episode = await play(task, scenario, players, limits=limits, seed=seed)
    return episode, agent.model.tokens_used + user.tokens_used


def is_outdated(task: Task, episode: Episode) -> bool:
    """Version 0.1.0 gave the agent no turn after words that came with a stop marker."""
    if task.move_keywords or not task.stop_markers:
        return False
    return any(
        isinstance(said, Said) and said.role == USER and said.text and isinstance(left, Left)
        for said, left in pairwise(episode.events)
    )


def read_logs(folders: Sequence[Path]) -> dict[str, Played]:
    known = {}
    for folder, name in product(folders, (EARLIER_FILE, EPISODES_FILE)):
        with suppress(FileNotFoundError):
            for line in (path := folder / name).read_bytes().splitlines():
                if played := _read_line(line, path):
                    known[played.key] = played
    return known


def _read_line(line: bytes, path: Path) -> Played | None:
    """Only a line that an interruption left unfinished is passed over, since logs are rewritten."""
    try:
        return read_stored(Played, line, source=str(path))
    except ValidationError as error:
        if error.errors()[0]["type"] == "json_invalid":
            return None
        raise UserError(
            f"{path} has a line that is not a panel's episode. Restore it, or use another folder."
        ) from None
