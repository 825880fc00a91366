"""What a request to a model's server holds."""

import json
from collections.abc import Sequence
from typing import Any

from study.dialogue.chat_protocol import candidates_format, choice_format
from study.dialogue.endpoint import Endpoint, LocalEndpoint
from study.dialogue.model import ChatMessage, Decoding, with_user_text
from study.dialogue.tools import ToolSpec

Body = dict[str, Any]

JSON_TOKENS_A_CANDIDATE = 24
# A hosted model may reason unasked. vLLM refuses a budget that its context has no room for.
CHOICE_TOKENS = {"openai": 4096, "vllm": 256}
LOCAL_CHOICE_TOKENS = 64

# vLLM would otherwise take these from the model's own files.
_VLLM_FIELDS = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "chat_template_kwargs": {"enable_thinking": False},
}
_GOES_WITH = {"stream_options": "stream", "top_logprobs": "logprobs"}


def reply_body(
    endpoint: Endpoint,
    messages: Sequence[ChatMessage],
    decoding: Decoding,
    seed: int | None,
    *,
    tools: Sequence[ToolSpec] = (),
    logprobs: bool = False,
) -> Body:
    extra: Body = {"logprobs": True} if logprobs else {}
    if tools:
        extra |= {"tools": tools, "tool_choice": "auto"}
    return _body(endpoint, messages, decoding, seed, extra)


def choice_body(
    endpoint: Endpoint, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
) -> Body:
    room = LOCAL_CHOICE_TOKENS
    if not isinstance(endpoint, LocalEndpoint):
        room, listed = CHOICE_TOKENS[endpoint.dialect], json.dumps(options, ensure_ascii=False)
        shape = f'Answer only with JSON of the form {{"choice": "..."}}, using one of {listed}.'
        messages = with_user_text(messages, shape)
    extra: Body = {"response_format": choice_format(options)}
    if endpoint.dialect == "vllm":
        extra |= {"logprobs": True, "top_logprobs": 20}
    return _body(endpoint, messages, Decoding(temperature=1, max_tokens=room), seed, extra)


def candidates_body(
    endpoint: Endpoint, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
) -> Body:
    if not isinstance(endpoint, LocalEndpoint):
        shape = (
            'Answer only with JSON of the form {"replies": [{"text": "...", "probability": ...}]}, '
            f"with exactly {count} replies. Each probability is a number from 0 to 1."
        )
        messages = with_user_text(messages, shape)
    room = count * (decoding.max_tokens + JSON_TOKENS_A_CANDIDATE)
    decoding = decoding.model_copy(update={"max_tokens": room})
    return _body(endpoint, messages, decoding, seed, {"response_format": candidates_format(count)})


def reseeded(body: Body) -> Body:
    """The same seed would give the same unreadable reply."""
    return body | {"seed": body["seed"] + 1} if "seed" in body else body


def budget_of(body: Body) -> int:
    return int(body.get("max_tokens") or body["max_completion_tokens"])


def _body(
    endpoint: Endpoint,
    messages: Sequence[ChatMessage],
    decoding: Decoding,
    seed: int | None,
    extra: Body,
) -> Body:
    is_vllm = endpoint.dialect == "vllm"
    names = ["max_tokens", "max_completion_tokens"]
    budget = next(filter(endpoint.sends, names if is_vllm else reversed(names)))
    body = {
        "model": endpoint.model,
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": decoding.temperature,
        "top_p": decoding.top_p,
        **({} if seed is None else {"seed": seed}),
        budget: decoding.max_tokens + (endpoint.reasoning_tokens or 0),
        **(_VLLM_FIELDS if is_vllm else {}),
        **extra,
        **(endpoint.fields or {}),
    }
    if not endpoint.omit:
        return body
    return {
        name: value
        for name, value in body.items()
        if endpoint.sends(name) and endpoint.sends(_GOES_WITH.get(name, name))
    }
