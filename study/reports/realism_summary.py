"""What the page and the terminal both say of a comparison with people."""

from collections.abc import Iterator
from typing import Any

from study.common.formatting import counted, listed
from study.dialogue.episode import StopReason

Json = dict[str, Any]

MEASURES = {
    "turns": "Turns",
    "words_a_turn": "Words a turn",
    "sentiment": "Sentiment",
    "outcome": "Outcome",
}


def people_label(found: Json) -> str:
    return "simulated participants" if found["source"]["simulated"] else "people"


def matches(found: Json) -> list[tuple[str, Json]]:
    """Return each simulator's figures against each agent, under a label."""
    return [
        (one["name"] + (f", with {row['agent']}" if len(one["against"]) > 1 else ""), row)
        for one in found["simulators"]
        for row in one["against"]
    ]


def notices(found: Json) -> Iterator[str]:
    fits = {one["name"]: one["fit"] for one in found["simulators"] if one["fit"]}
    if ahead := [name for name, fit in fits.items() if fit["control"] == "trajectory"]:
        yield f"The control of {listed(ahead)} looks ahead, so it is biased against a new agent."
    if ahead := [name for name, fit in fits.items() if fit["control"] == "policy"]:
        yield (
            f"The label of {listed(ahead)} is drawn from the people who met an agent of the same "
            "description, or from all if none did. Its outcome can't tell a new agent from them."
        )
    if studies := [one["name"] for one in found["source"]["studies"]]:
        yield (
            f"This shows how well a simulator fits the participants of {listed(studies)}. It is "
            "no evidence about the arms that they met."
        )
    for label, row in matches(found):
        reasons = row["stop_reasons"]
        if failed := sum(reasons.values()) - row["chats"]:
            yield f"{label}: left out {counted(failed, 'chat')} that failed or had no user's turn."
        if capped := reasons.get(StopReason.MESSAGE_LIMIT):
            yield f"{label}: {counted(capped, 'chat')} reached the limit on turns."
