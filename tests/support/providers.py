"""Stand-ins that are as strict and as odd as model providers are reported to be.

    with ROWS["gemini"].server() as server:
        endpoint = server.endpoint(**ROWS["gemini"].settings)

Unless a reply is queued, each calls the first tool whenever it has tools and the user spoke last.
"""

import asyncio
import json
from dataclasses import dataclass

from study.dialogue.client import Connections, Retries
from study.dialogue.episode import AGENT, USER
from study.dialogue.model import Decoding
from study.dialogue.play import Prompted, play
from study.dialogue.task import Limits
from tests.support.model_stand_in import Calls, Raw, StandIn, Status, Text, Whole, event

REASONING = "Privately, I weigh what to say."
KEY_VARIABLE, KEY = "STAND_IN_KEY", "stand-in-key"
OPENAI_FIELDS = {
    *("model", "messages", "stream", "stream_options", "temperature", "top_p", "seed", "tools"),
    *("tool_choice", "response_format", "max_tokens", "max_completion_tokens", "logprobs"),
    *("top_logprobs", "reasoning_effort"),
}


def refused(message):
    return Status(400, message=message)


class Hosted(StandIn):
    """Refuses fields that it doesn't know. Each provider overrides what it does otherwise."""

    known = OPENAI_FIELDS

    def take(self, request):
        body = request.body
        if refusal := self.refusal(body, request.headers):
            self.requests.append(request)
            return refusal
        answer = super().take(request)
        if isinstance(answer, Text):
            return self.sent(body, [{"content": answer.text}], answer.finish_reason)
        if isinstance(answer, Calls):
            pieces = [{"tool_calls": [piece]} for piece in answer.pieces()]
            return self.sent(body, pieces, "tool_calls")
        return answer

    def default(self, body):
        if "tools" in body and body["messages"][-1]["role"] == "user":
            body = body | {"tool_choice": "required"}
        return super().default(body)

    def refusal(self, body, headers):
        if self.known and (unknown := sorted(body.keys() - self.known)):
            return refused(f"Unrecognized request argument supplied: {unknown[0]}")
        if "stream_options" in body and not body.get("stream"):
            return refused("'stream_options' is only allowed when 'stream' is enabled.")
        return None

    def name(self, body):
        return body["model"]

    def sent(self, body, deltas, finish_reason):
        choices = [{"delta": one} for one in deltas] + [
            {"delta": {}, "finish_reason": finish_reason}
        ]
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        events = [event(model=self.name(body), choices=[one]) for one in choices]
        return Raw([*events, event(choices=[], usage=usage), b"data: [DONE]\n\n"])


def calls_in(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


class OpenAI(Hosted):
    def reasons(self, body):
        return body.get("reasoning_effort") != "none"

    def refusal(self, body, headers):
        if "max_tokens" in body:
            return refused(
                "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
                "'max_completion_tokens' instead."
            )
        if self.reasons(body) and body.get("temperature", 1) != 1:
            return refused(
                f"Unsupported value: 'temperature' does not support {body['temperature']} with "
                "this model. Only the default (1) value is supported."
            )
        if self.reasons(body) and "top_p" in body:
            return refused("Unsupported parameter: 'top_p' is not supported with this model.")
        return super().refusal(body, headers)

    def name(self, body):
        return f"{body['model']}-2026-01-01"

    def sent(self, body, deltas, finish_reason):
        if self.reasons(body) and body.get("max_completion_tokens", 9999) < 600:
            return super().sent(body, [], "length")
        return super().sent(body, deltas, finish_reason)


class OpenAIToolsWithoutReasoning(OpenAI):
    def refusal(self, body, headers):
        if "tools" in body and self.reasons(body):
            return refused("Function tools with reasoning_effort are not supported for this model.")
        return super().refusal(body, headers)


class Azure(OpenAI):
    def refusal(self, body, headers):
        if headers["api-key"] != KEY:
            return Status(401, message="Access denied due to invalid subscription key.")
        return super().refusal(body, headers)

    def name(self, body):
        return f"gpt-behind-{body['model'][::-1]}"

    def sent(self, body, deltas, finish_reason):
        first = event(model="", choices=[], prompt_filter_results=[{"prompt_index": 0}])
        return Raw([first, *super().sent(body, deltas, finish_reason).pieces])


class Anthropic(Hosted):
    known = None

    def refusal(self, body, headers):
        if "temperature" in body and "top_p" in body:
            return refused("`temperature` and `top_p` cannot both be specified for this model.")
        if name := next((name for name in ("temperature", "top_p") if name in body), None):
            return refused(f"`{name}` is deprecated for this model.")
        return super().refusal(body, headers)

    def default(self, body):
        """It knows a shape only from the prompt, and answers with a bare option or a fence."""
        answer = super().default(body)
        if "response_format" not in body:
            return answer
        [(key, value)] = json.loads(answer.text).items()
        if f'"{key}"' not in body["messages"][-1]["content"]:
            return Text("Happy to help! Let me think about that.")
        return Text(value if key == "choice" else f"Here you go:\n```json\n{answer.text}\n```")


class Gemini(Hosted):
    SIGNATURE = {"google": {"thought_signature": REASONING}}  # noqa: RUF012

    def refusal(self, body, headers):
        if unknown := sorted(body.keys() - (self.known - {"seed"})):
            return refused(f'Invalid JSON payload received. Unknown name "{unknown[0]}".')
        if any(
            one["tool_calls"][0].get("extra_content") != self.SIGNATURE for one in calls_in(body)
        ):
            return refused("Function call is missing a thought_signature in functionCall parts.")
        return super().refusal(body, headers)

    def sent(self, body, deltas, finish_reason):
        if finish_reason == "tool_calls":
            deltas[0]["tool_calls"][0]["extra_content"] = self.SIGNATURE
        return super().sent(
            body, deltas, "stop" if finish_reason == "tool_calls" else finish_reason
        )


class DeepSeek(Hosted):
    known = None

    def refusal(self, body, headers):
        if any(one.get("reasoning_content") != REASONING for one in calls_in(body)):
            return refused("Missing `reasoning_content` field in the assistant message.")
        return super().refusal(body, headers)

    def sent(self, body, deltas, finish_reason):
        thought = [{"reasoning_content": part} for part in (REASONING[:9], REASONING[9:])]
        return super().sent(body, [*thought, *deltas], finish_reason)


class Mistral(Hosted):
    def sent(self, body, deltas, finish_reason):
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": REASONING}]}
        parts = [
            {"content": [{"type": "text", "text": one["content"]}]} if "content" in one else one
            for one in deltas
        ]
        return super().sent(body, [{"content": [thought]}, *parts], finish_reason)


class OpenRouter(Hosted):
    """It passes on a signature that belongs to a call's id, and wants both back."""

    known = None
    DETAIL = {"type": "reasoning.encrypted", "data": REASONING, "id": "server-0", "index": 0}  # noqa: RUF012

    def refusal(self, body, headers):
        for one in calls_in(body):
            if (one.get("reasoning_details"), one["tool_calls"][0]["id"]) != (
                [self.DETAIL],
                "server-0",
            ):
                return refused("Reasoning details must be preserved in each request.")
        return super().refusal(body, headers)

    def name(self, body):
        return f"maker/{body['model']}-preview-20260101"

    def sent(self, body, deltas, finish_reason):
        deltas = [{"reasoning_details": [self.DETAIL]}, *deltas]
        return Raw([b": PROCESSING\n\n", *super().sent(body, deltas, finish_reason).pieces])


class Ollama(Hosted):
    known = None

    def sent(self, body, deltas, finish_reason):
        if body.get("reasoning_effort") == "none":
            return super().sent(body, deltas, finish_reason)
        if body.get("max_tokens", 9999) < 600:
            return super().sent(body, [{"reasoning": REASONING}], "length")
        return super().sent(body, [{"reasoning": REASONING}, *deltas], finish_reason)


class LlamaCpp(Hosted):
    known = None

    def refusal(self, body, headers):
        if body.get("logprobs") and "tools" in body and body.get("stream"):
            return refused("logprobs is not supported with tools + stream")
        return super().refusal(body, headers)

    def name(self, body):
        return f"{body['model']}-Q4_K_M.gguf"


class Tagged(Hosted):
    known = None
    opening, closing = "<think>", "</think>"

    def sent(self, body, deltas, finish_reason):
        text = f"{self.opening}{REASONING}{self.closing}\n\n"
        thought = [{"content": text[start : start + 5]} for start in range(0, len(text), 5)]
        return super().sent(body, [*thought, *deltas], finish_reason)


class LongTagged(Tagged):
    opening, closing = "<thinking>", "</thinking>"


class HalfTagged(Tagged):
    opening = ""


class ByTheMinute(Hosted):
    """Refuses every fifth request, and doesn't say for how long."""

    def refusal(self, body, headers):
        if len(self.requests) % 5 == 4:
            return Status(429, message="Rate limit reached on requests per min (RPM).")
        return super().refusal(body, headers)


class NeverStreams(Hosted):
    def sent(self, body, deltas, finish_reason):
        message = {"role": "assistant", "content": deltas[0].get("content"), "tool_calls": []}
        calls = message["tool_calls"]
        for [piece] in (one["tool_calls"] for one in deltas if "tool_calls" in one):
            if "id" in piece:
                calls.append({"id": piece["id"], "function": piece["function"] | {"arguments": ""}})
            else:
                calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
        choice = {"message": message, "finish_reason": finish_reason}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        return Whole({"model": self.name(body), "choices": [choice], "usage": usage})


class RefusesStream(NeverStreams):
    def refusal(self, body, headers):
        if body.get("stream"):
            return refused("Unsupported value: 'stream' does not support true with this model.")
        return super().refusal(body, headers)


@dataclass(frozen=True)
class Row:
    server: type
    # The endpoint's keys that the guide gives for it. Azure's need KEY in KEY_VARIABLE.
    settings: dict


HOSTED = {"dialect": "openai"}
BY_MAX_TOKENS = HOSTED | {"omit": ["max_completion_tokens", "seed"], "reasoning_tokens": 4096}
ROWS = {
    "openai": Row(OpenAI, {"provider": "openai"}),
    "openai-tools": Row(
        OpenAIToolsWithoutReasoning, {"provider": "openai", "fields": {"reasoning_effort": "none"}}
    ),
    "azure": Row(Azure, {"provider": "azure", "api_key_env": KEY_VARIABLE}),
    "anthropic": Row(Anthropic, {"provider": "anthropic"}),
    "gemini": Row(Gemini, {"provider": "gemini"}),
    "deepseek": Row(DeepSeek, BY_MAX_TOKENS),
    "mistral": Row(Mistral, BY_MAX_TOKENS),
    "openrouter": Row(OpenRouter, {"provider": "openrouter"}),
    "ollama": Row(Ollama, {"provider": "ollama"}),
    "llama.cpp": Row(LlamaCpp, {"provider": "llama.cpp"}),
    "think": Row(Tagged, {"provider": "vllm"}),
    "thinking": Row(LongTagged, {"provider": "vllm"}),
    "half-tagged": Row(HalfTagged, {"provider": "vllm", "starts_in_reasoning": True}),
    "by-the-minute": Row(ByTheMinute, HOSTED),
    "never-streams": Row(NeverStreams, HOSTED),
    "refuses-stream": Row(RefusesStream, HOSTED | {"omit": ["stream"]}),
}


def played(task, agent, user, *, player=Prompted, scenario=None):
    """Play a short episode between two endpoints. `player` may be `Verbalized`."""

    async def connected():
        async with Connections(Retries(2, first_wait_seconds=0.001)) as connections:
            players = {
                AGENT: Prompted(connections.model(agent), Decoding()),
                USER: player(connections.model(user), Decoding()),
            }
            met = scenario or task.panel_scenarios()[0]
            return await play(task, met, players, limits=Limits(2, 2), seed=1)

    return asyncio.run(connected())
