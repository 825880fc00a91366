"""Says which setting mends a model's failure. Settings are named by their keys, in backticks."""

import asyncio
import json
import re
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import aiohttp

from study.common.errors import UserError
from study.dialogue.chat_protocol import reason_in
from study.dialogue.client import Connections
from study.dialogue.endpoint import OMITTABLE, Endpoint, LocalEndpoint
from study.dialogue.episode import StopReason
from study.dialogue.model import ModelError, OutOfQuota

MODELS_SUGGESTED = 3
LISTING_SECONDS = 10

_BY_REASON = {
    StopReason.CONTEXT_LIMIT: "Lower `max_tokens`, or give the model a longer context.",
    StopReason.EMPTY_REPLY: "Check the model's chat template, and raise `max_tokens`.",
    StopReason.CONTENT_FILTER: "Relax the provider's filter, or serve the model elsewhere.",
    StopReason.REFUSAL: "Change the prompt, or the model.",
}
# These name settings that only an endpoint has.
_BY_REASON_IF_SERVED = _BY_REASON | {
    StopReason.TIMEOUT: "If the server is only slow, raise `timeout_seconds`.",
    StopReason.REASONING_BUDGET: (
        "Raise `reasoning_tokens`, or turn the reasoning down in `fields`, as with "
        'reasoning_effort = "none".'
    ),
    StopReason.UNREADABLE_SIMULATOR: (
        "Raise `max_tokens`, or `reasoning_tokens` if it reasons, or use a model that keeps to the "
        "format that it is asked for."
    ),
}
_SEE_ITS_LOG = "The server's own log may say more."


async def explained(error: ModelError, connections: Connections, endpoint: Endpoint) -> UserError:
    """Return the server's own reason with a remedy."""
    cause, reason = str(error).rstrip(". "), error.reason
    if cause.startswith(OutOfQuota.LEAD):
        return UserError(str(error))
    if reason is StopReason.SERVER_ERROR:
        # The turn loop records a first prompt that doesn't fit as the server's failure.
        reason = reason_in(cause)
    if isinstance(endpoint, LocalEndpoint):
        return UserError(f"{cause}. {_BY_REASON.get(reason, _SEE_ITS_LOG)}")
    remedy = _BY_REASON_IF_SERVED.get(reason)
    if remedy is None:
        found = re.match(r"HTTP (\d{3}):", cause)
        status = int(found[1]) if found else None
        remedy = _for_the_key(status, cause, endpoint)
        if status in (None, 407) and connections.proxy_for(endpoint.url) and not _has_begun(cause):
            variable = f"{endpoint.url.partition(':')[0].upper()}_PROXY"
            remedy = f"It is reached through a proxy. Check `url` and {variable}, or use NO_PROXY."
        if remedy is None and status and status < 500:
            remedy = _for_the_name(status, cause, endpoint, await models_at(connections, endpoint))
        remedy = remedy or _for_the_request(status, cause, endpoint)
    elif reason in (StopReason.REASONING_BUDGET, StopReason.UNREADABLE_SIMULATOR):
        remedy = _or_a_preset(endpoint, remedy)
    return UserError(f"{cause} (from {endpoint.url}). {remedy}")


def explained_for_a_function(error: ModelError) -> UserError:
    """Its server is our own, so the address and the status would only mislead."""
    cause = re.sub(r"\A(HTTP \d+|the server failed in mid-reply): ", "", str(error)).rstrip(".")
    if error.reason is StopReason.TIMEOUT:
        cause += (
            ". Its log, in functions/ under SIM2HUMAN_HOME, shows where it was. If it is only "
            "slow, raise `timeout_seconds`"
        )
    elif error.reason is StopReason.EMPTY_REPLY:
        cause += ". Have the function return or yield some text"
    return UserError(f"{cause}.")


async def models_at(connections: Connections, endpoint: Endpoint) -> dict[str, Any]:
    """Return what the server lists of its models, by name. Some servers list none."""
    key = await asyncio.to_thread(endpoint.api_key)
    with suppress(aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError):
        async with connections.session.get(
            f"{endpoint.url}/models",
            headers=endpoint.request_headers(key),
            proxy=connections.proxy_for(endpoint.url),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(min(endpoint.timeout_seconds, LISTING_SECONDS)),
        ) as response:
            return {str(one["id"]): one for one in (await response.json())["data"]}
    return {}


def _for_the_key(status: int | None, cause: str, endpoint: Endpoint) -> str | None:
    # Gemini refuses a key with 400.
    if status in (401, 403) or (status == 400 and re.search("api.key", cause, re.IGNORECASE)):
        if endpoint.api_key_env is None:
            return "Set `api_key_env` to the name of the variable that holds its key."
        return _or_a_preset(
            endpoint,
            f"Check that {endpoint.api_key_env} holds a key for this server and model, or correct "
            "`api_key_env`.",
        )
    return None


def _for_the_name(
    status: int, cause: str, endpoint: Endpoint, listed: dict[str, Any]
) -> str | None:
    is_unknown = re.search(r"not (a valid|exist|found)|(invalid|unknown) model", cause, re.I)
    if endpoint.model in listed or not (status in (404, 405) or status < 400 or is_unknown):
        return None
    if listed:
        near = get_close_matches(endpoint.model, listed, MODELS_SUGGESTED, cutoff=0)
        names = ", ".join(f"{name!r:.80}" for name in near)
        return f"Correct `model`. The nearest names that the server lists are {names}."
    return "Check `model`, and `url`, which usually ends in /v1."


def _for_the_request(status: int | None, cause: str, endpoint: Endpoint) -> str:
    if status is None and not _has_begun(cause):
        return "Check that the server is running, and that `url` is its address."
    if status is None or status >= 500:
        return _SEE_ITS_LOG
    if status == 429:
        return "One request is over its limit for a minute. Lower `max_tokens`, or raise the limit."
    if "auto-tool-choice" in cause:
        return "Start vLLM with --enable-auto-tool-choice and a --tool-call-parser."
    if added := _first_named(cause, [*(endpoint.fields or ())]):
        return f"Change or remove {added} in `fields`."
    if "reasoning_effort" in cause:
        return 'Set reasoning_effort = "none" in `fields`.'
    field = _first_named(cause, [one for one in OMITTABLE if endpoint.sends(one)])
    if field and field.startswith("max_") and not re.search("support|unknown|extra", cause, re.I):
        return "Lower `max_tokens` or `reasoning_tokens`."
    if field and endpoint.omit:
        # A list of one's own replaces the preset's.
        return f"Set `omit` to {json.dumps([*endpoint.omit, field])}."
    if field:
        return _or_a_preset(endpoint, f'Add "{field}" to `omit`.')
    if re.search(r"\btools\b", cause):
        return "This task needs a model that can call tools. Correct `model`."
    return _or_a_preset(endpoint, "Put what it refuses in `omit`, or what it needs in `fields`.")


def _has_begun(cause: str) -> bool:
    return "in mid-reply" in cause


def _first_named(cause: str, names: list[str]) -> str | None:
    """A refusal names the field at fault before any that it suggests."""
    return next((word for word in re.findall(r"\w+", cause) if word in names), None)


def _or_a_preset(endpoint: Endpoint, remedy: str) -> str:
    if endpoint.provider:
        return remedy
    return f"If its provider has a preset, choose that with `provider`. Otherwise, {_lower(remedy)}"


def _lower(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
