"""Presets for model servers. Each holds only keys that an endpoint's author could have written."""

from typing import Any, Literal, NamedTuple

Provider = Literal[
    "openai", "azure", "anthropic", "gemini", "openrouter", "ollama", "llama.cpp", "vllm"
]


class Preset(NamedTuple):
    label: str
    keys: dict[str, Any]


def _preset(label: str, **keys: Any) -> Preset:
    # Every key is filled in, so that a later change to a preset can't reach a stored endpoint.
    plain = {"dialect": "openai", "omit": [], "fields": {}, "reasoning_tokens": 0}
    return Preset(label, plain | keys)


# Some of a maker's models refuse these and the rest do without, so no table of names is needed.
_SAMPLING = ["temperature", "top_p"]
_ROOM = 4096

PRESETS: dict[Provider, Preset] = {
    "openai": _preset("OpenAI", omit=_SAMPLING, reasoning_tokens=_ROOM),
    "azure": _preset("Azure OpenAI", omit=_SAMPLING, reasoning_tokens=_ROOM, key_header="api-key"),
    "anthropic": _preset("Anthropic", omit=_SAMPLING),
    "gemini": _preset("Gemini", omit=["seed"], reasoning_tokens=_ROOM),
    "openrouter": _preset("OpenRouter", reasoning_tokens=_ROOM),
    "ollama": _preset(
        "Ollama", omit=["max_completion_tokens"], fields={"reasoning_effort": "none"}
    ),
    "llama.cpp": _preset(
        "llama.cpp", dialect="vllm", omit=["repetition_penalty"], fields={"repeat_penalty": 1}
    ),
    "vllm": _preset("vLLM", dialect="vllm"),
}
