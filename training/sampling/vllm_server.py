"""A vLLM server that others may share: completions by token ids, and the adapters that it holds."""

import asyncio
import json
import math
import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp

from study.dialogue.client import MAX_WAIT_SECONDS, Connections
from study.dialogue.episode import StopReason
from study.dialogue.exchange import MALFORMED, Retryable, connection_fault, refusal_of
from study.dialogue.model import Decoding, ModelError
from study.simulators.weights import Weights
from training.recipes.tables import Vllm

T = TypeVar("T")

# Each is another restart, or another run that unloads the same name, during one request.
RELOADS = 4
# vLLM writes this for a token that it gives no chance.
IMPOSSIBLE = -9999
ONE_TOKEN = Decoding(temperature=1, max_tokens=1)


class Refused(ModelError):
    def __init__(self, error: ModelError, status: int) -> None:
        super().__init__(str(error), error.reason)
        self.status = status


class Unsuitable(ModelError):
    """The server answers, and can't be trained from."""


class _Unreachable(Retryable):
    pass


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    logprobs: list[float]
    # The log-probabilities of the likeliest first tokens, if they were asked for.
    first: dict[int, float]
    hit_a_limit: bool


class VllmServer:
    def __init__(self, plan: Vllm, base: str, connections: Connections) -> None:
        self.plan, self.base, self._connections = plan, base, connections
        # Both as the server last listed them.
        self.base_name, self.context = base, math.inf
        # By name. Each gives the folder that the server reads the adapter from.
        self._loads: dict[str, asyncio.Task[str | None]] = {}
        # When it stopped answering. One that never has answered is not waited for.
        self._down_since: float | None = -math.inf

    async def inspect(self) -> dict[str, str]:
        """Return the folder of each adapter that it holds, unless it can't be trained from."""
        cards = await self._ask("models", None, _cards)
        bases = [card for card in cards if not card["parent"]]
        ours = next((card for card in bases if self.base in (card["id"], card["root"])), None)
        if ours is None:
            served = ", ".join(repr(card["id"]) for card in bases) or "nothing"
            raise Unsuitable(f"it serves {served}, and the recipe's model is {self.base!r}")
        self.base_name, self.context = ours["id"], ours["max_model_len"] or math.inf
        # The only token allowed is certain, but only once the sampling rules have been applied.
        body = _body([0], ONE_TOKEN, 0) | {"model": self.base_name, "allowed_token_ids": [0]}
        if abs((await self._ask("completions", body, _completion)).logprobs[0]) > 1e-6:
            raise Unsuitable(
                "its log-probabilities are not those that it samples from, since it lacks "
                "--logprobs-mode processed_logprobs"
            )
        return {card["id"]: card["root"] for card in cards if card["parent"]}

    async def complete(
        self,
        weights: Weights,
        prompt: list[int],
        decoding: Decoding,
        seed: int,
        *,
        stop_ids: Sequence[int] = (),
        stop_texts: Sequence[str] = (),
        allowed: Sequence[int] = (),
    ) -> Completion:
        body = _body(prompt, decoding, seed) | {"stop_token_ids": stop_ids, "stop": stop_texts}
        if allowed:
            body |= {"allowed_token_ids": allowed, "logprobs": len(allowed)}
        for _ in range(RELOADS):
            load = await self._loaded(weights)
            body["model"] = weights.name if weights.adapter else self.base_name
            try:
                return await self._ask("completions", body, _completion)
            except Refused as error:
                if error.status != 404:
                    raise
                self._forget(weights, load)
        raise ModelError(f"vLLM keeps losing the model {body['model']!r}")

    async def unload(self, weights: Weights) -> None:
        self._loads.pop(weights.name, None)
        # Another process may have been first, and a server that is down has lost it already.
        with suppress(ModelError):
            await self._send("unload_lora_adapter", {"lora_name": weights.name})

    async def loads_adapters(self) -> bool:
        try:
            await self._ask("load_lora_adapter", {"lora_name": "", "lora_path": ""}, str)
        except Refused as error:
            # A server that has the route objects to the empty name.
            return error.status != 404
        return True

    async def _loaded(self, weights: Weights) -> asyncio.Task[str | None]:
        """All who want an adapter wait for one attempt to load it."""
        load = self._loads.get(weights.name)
        if load and load.done() and (load.exception() or _is_gone(load.result())):
            load = None
        if load is None:
            load = self._loads[weights.name] = asyncio.create_task(self._load(weights))
        await asyncio.shield(load)
        return load

    def _forget(self, weights: Weights, load: asyncio.Task[str | None]) -> None:
        if self._loads.get(weights.name) is load:
            del self._loads[weights.name]

    async def _load(self, weights: Weights) -> str | None:
        # It may have been started again since, and with other options.
        held = (await self.inspect()).get(weights.name)
        if weights.adapter is None:
            return None
        # A name is a hash, so whoever loaded it loaded these weights. But vLLM reads the folder
        # again after it has made room for other adapters.
        if held and not _is_gone(held):
            return held
        if held:
            with suppress(Refused):
                await self._ask("unload_lora_adapter", {"lora_name": weights.name}, str)
        body = {"lora_name": weights.name, "lora_path": weights.adapter}
        try:
            await self._ask("load_lora_adapter", body, str)
        except ModelError as error:
            if not (held := (await self.inspect()).get(weights.name)):
                if "already been loaded" in str(error):
                    return None
                raise Unsuitable(f"vLLM can't load {weights.adapter} ({error})") from None
            return held
        return weights.adapter

    async def _ask(self, route: str, body: dict[str, Any] | None, read: Callable[[str], T]) -> T:
        retries, attempt = self._connections.retries, 0
        while True:
            attempt += 1
            try:
                text = await self._send(route, body)
                try:
                    return read(text)
                except (*MALFORMED, IndexError) as error:
                    raise Retryable(f"the answer is not vLLM's ({error!r})") from None
            except Retryable as error:
                backoff = retries.first_wait_seconds * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                wait = backoff if error.wait_seconds is None else error.wait_seconds
                if isinstance(error, _Unreachable) and self._may_be_restarting():
                    attempt -= 1
                elif attempt >= retries.attempts:
                    raise ModelError(str(error), error.reason) from None
                await asyncio.sleep(min(wait, MAX_WAIT_SECONDS))

    async def _send(self, route: str, body: dict[str, Any] | None) -> str:
        key, seconds = self.plan.endpoint(self.base).api_key(), self.plan.timeout_seconds
        try:
            async with self._connections.session.request(
                "GET" if body is None else "POST",
                f"{self.plan.url}/{route}",
                json=body,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                proxy=self._connections.proxy_for(self.plan.url),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(seconds),
            ) as response:
                if response.status != 200:
                    error = await refusal_of(response, key)
                    retry = isinstance(error, Retryable)
                    raise error if retry else Refused(error, response.status)
                self._down_since = None
                return await response.text(errors="replace")
        except TimeoutError:
            raise Retryable(f"no answer within {seconds:g} s", StopReason.TIMEOUT) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _Unreachable(connection_fault(error, key)) from None

    def _may_be_restarting(self) -> bool:
        """The wait is shared, so that a server that stays down isn't waited for by each request."""
        if self._down_since is None:
            self._down_since = time.monotonic()
        return time.monotonic() < self._down_since + self.plan.timeout_seconds


def _body(prompt: list[int], decoding: Decoding, seed: int) -> dict[str, Any]:
    # vLLM fills any field that is left out from the model's own files.
    return {
        "prompt": prompt,
        "add_special_tokens": False,
        **decoding.model_dump(),
        "top_k": 0,
        "min_p": 0,
        "repetition_penalty": 1,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "seed": seed,
        # A reply ends at our stop tokens alone, as it does locally.
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    }


def _completion(text: str) -> Completion:
    [choice] = json.loads(text)["choices"]
    if choice["finish_reason"] not in ("stop", "length"):
        raise Retryable(f"vLLM ended the reply with {choice['finish_reason']!r}")
    tokens, logprobs = list(choice["token_ids"]), list(choice["logprobs"]["token_logprobs"])
    if len(tokens) != len(logprobs) or not all(one > IMPOSSIBLE for one in logprobs):
        raise Retryable("vLLM gave a token without a finite log-probability")
    top = choice["logprobs"]["top_logprobs"][0]
    first = {int(name.removeprefix("token_id:")): float(one) for name, one in top.items()}
    return Completion(tokens, logprobs, first, choice["finish_reason"] == "length")


def _cards(text: str) -> list[dict[str, Any]]:
    unset = dict.fromkeys(("root", "parent", "max_model_len"))
    return [unset | card | {"id": card["id"]} for card in json.loads(text)["data"]]


def _is_gone(folder: str | None) -> bool:
    # Unlike pathlib's, this doesn't raise for another user's folder.
    return folder is not None and not os.path.isdir(folder)  # noqa: PTH112
