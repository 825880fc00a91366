"""Why a panel's episodes failed, and what to do about it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from app.studies.failures import without_names
from study.dialogue.episode import AGENT, Episode, StopReason
from study.protocol.panel_schedule import Fixture
from study.protocol.resolved import ResolvedProtocol

_REMEDIES = {
    StopReason.SERVER_ERROR: "Check that its server is up, and the model's name and key.",
    StopReason.TIMEOUT: "Play when its server is less busy, or allow it more seconds of silence.",
    StopReason.UNREADABLE_SIMULATOR: (
        "Allow the simulators more tokens, or use a server that supports response_format."
    ),
    StopReason.REASONING_BUDGET: "Raise the arm's max_tokens, or turn its reasoning off.",
    StopReason.CONTENT_FILTER: "Relax the provider's filter, or serve the model elsewhere.",
    StopReason.REFUSAL: "Change the arm's prompt or model.",
}


@dataclass(frozen=True)
class Failure:
    who: str
    episodes: int
    cause: str
    remedy: str


def simulator_failed(episode: Episode) -> bool:
    # Every episode that has no outcome ends with the failure, or with a try that brought nothing.
    return episode.events[-1].role != AGENT


def failures(
    plan: ResolvedProtocol, failed: Sequence[tuple[Fixture, Episode]], *, name_arms: bool
) -> list[Failure]:
    details = defaultdict(list)
    for fixture, episode in failed:
        who = f"The arm {fixture.arm.name}" if name_arms else "An arm"
        if simulator_failed(episode):
            who = f"The simulator {fixture.member.name}"
        detail = getattr(episode.events[-1], "detail", "") or episode.stop_reason.meaning
        details[who, episode.stop_reason].append(detail.rstrip("."))
    return [
        Failure(
            who,
            len(causes),
            causes[-1] if name_arms else without_names(plan, causes[-1]),
            _REMEDIES[reason],
        )
        for (who, reason), causes in sorted(details.items())
    ]
