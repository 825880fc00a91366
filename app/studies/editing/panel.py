"""The boxes of the editor's Panel section."""

from app.studies.editing.fields import Field
from app.studies.editing.lists import ENDPOINT, UNSERVED, Items
from study.protocol.schema import Protocol

_LOCAL = ("weights",)
_USES = {
    "held-out": "Held out: no arm has met it",
    "training": "An arm was trained with it",
    "selection": "It chose an arm's checkpoint",
}

TERMS = (
    Field("panel.episodes", "Episodes", "integer", "For each arm and simulator.", False),
    Field("panel.seed", "Seed", "integer", "The same for every arm and simulator.", False),
    Field(
        "panel.simulator_decoding.temperature",
        "Simulators' temperature",
        "number",
        "If one of these three is given, empty ones mean 0.7, 1 and 256.",
        False,
    ),
    Field("panel.simulator_decoding.top_p", "Simulators' top-p", "number", required=False),
    Field(
        "panel.simulator_decoding.max_tokens",
        "Most tokens in a simulator's reply",
        "integer",
        required=False,
    ),
    Field(
        "panel.keep_run_simulators",
        "Keep the run's simulators beside those listed here",
        "tick",
        wide=True,
    ),
)
SIMULATORS = Items(
    "panel.simulators",
    "simulator",
    (
        Field("name", "Name"),
        Field("family", "Model family", hint="Such as qwen or gpt."),
        Field("use", "Use", "select", options=_USES),
        Field(
            "kind",
            "Model",
            "select",
            options={
                "endpoint": "An OpenAI-compatible endpoint",
                "weights": "Weights, on this machine",
            },
        ),
        Field("weights.base", "Base model", hint="Its name on Hugging Face.", only_for=_LOCAL),
        Field(
            "weights.revision",
            "Revision",
            hint="A commit, which pins the base model.",
            required=False,
            only_for=_LOCAL,
        ),
        Field(
            "weights.adapter",
            "Adapter",
            hint="A folder in this server's runs folder, or a full path.",
            required=False,
            only_for=_LOCAL,
        ),
        Field(
            "weights.sha256",
            "Adapter's hash",
            hint="As in its run's manifest. Any other adapter is refused.",
            required=False,
            only_for=_LOCAL,
        ),
        Field(
            "steer",
            "Steer",
            "pairs",
            "For a fitted simulator. One on each line, such as mood = negative.",
            False,
            only_for=_LOCAL,
        ),
        *ENDPOINT,
    ),
    {"kind": "endpoint", "use": "held-out", **UNSERVED},
    ("name", "endpoint.model", "weights.base"),
)


def summary(protocol: Protocol) -> list[str]:
    panel, runs = protocol.panel, [arm.run for arm in protocol.arms if arm.run]
    inherits = runs and (panel.keep_run_simulators or not panel.simulators)
    return [
        *([f"The simulators of {runs[0]}"] if inherits else []),
        *(f"{member.name} ({member.use})" for member in panel.simulators),
    ]
