"""Checks, before anyone is paid, that each arm answers and is the model that it claims to be."""

import asyncio
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

import aiohttp

from study.common.errors import UserError
from study.dialogue.client import Connections, Reply, Retries
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT
from study.dialogue.loop import tools_for
from study.dialogue.model import Decoding, ModelError
from study.protocol.resolved import ResolvedProtocol, ServedArm, ServedCheckpoint

PROBE = Decoding(temperature=0, max_tokens=12)
# Batching moves a log-probability a little, even with the same weights.
SAME_LOGPROB = 1e-3


@dataclass(frozen=True)
class _Target:
    arm: ServedArm
    number: int
    endpoint: Endpoint

    @property
    def checkpoint(self) -> ServedCheckpoint:
        return self.arm.checkpoints[self.number]

    def __str__(self) -> str:
        if len(self.arm.checkpoints) > 1:
            return f"{self.arm.name!r} (checkpoint {self.number + 1})"
        return repr(self.arm.name)


async def preflight(
    plan: ResolvedProtocol, local_url: str | None, *, idle: Collection[str] = ()
) -> ResolvedProtocol:
    """Return the plan with the name that each endpoint reports, or raise UserError.

    The `idle` arms need not answer. They are asked so that no other arm passes for one of them.
    """
    if plan.task_has_changed:
        raise UserError(
            "The task's prompts, limits or data have changed since this study was created, or its "
            "corpus is missing. Restore them, or create the study again."
        )
    targets = [
        _Target(arm, number, arm.address(number, local_url))
        for arm in plan.arms
        if arm.endpoint or local_url or arm.name not in idle
        for number in range(len(arm.checkpoints))
    ]
    async with Connections(Retries(attempts=2)) as connections:
        replies = await asyncio.gather(
            *(_probe(connections, target, plan) for target in targets), return_exceptions=True
        )
    problems, probed = [], []
    for target, reply in zip(targets, replies, strict=True):
        if isinstance(reply, ModelError | UserError):
            if target.arm.name not in idle:
                problems.append(f"Arm {target}: {reply}")
        elif isinstance(reply, BaseException):
            raise reply
        else:
            probed.append((target, reply))
    for (one, its), (other, theirs) in combinations(probed, 2):
        # An alias and the snapshot that it stands for are one model, whatever each says.
        aliased = one.endpoint.url == other.endpoint.url and its.model == theirs.model
        if _should_differ(one, other) and (aliased or _same(its, theirs)):
            problems.append(
                f"Arms {one} and {other} should differ, and answered as one "
                "model. Check that the server has loaded each arm's own weights."
            )
    if problems:
        raise UserError("The preflight failed:\n" + "\n".join(f"  {one}" for one in problems))
    arms = tuple(
        arm
        if arm.name in idle
        else arm.reported_as([reply.model for target, reply in probed if target.arm is arm])
        for arm in plan.arms
    )
    return plan.model_copy(update={"arms": arms})


async def _probe(connections: Connections, target: _Target, plan: ResolvedProtocol) -> Reply:
    arm, endpoint, registered = target.arm, target.endpoint, target.checkpoint.reported_model
    scenario = plan.pool[0]
    opening, tools = (
        plan.agent_view(arm.name, scenario.id, []),
        tools_for(plan.task, scenario, AGENT),
    )
    # Hosted APIs may refuse greedy decoding or log-probabilities, so their name has to do.
    exact = endpoint.dialect == "vllm"
    decoding = PROBE if exact else arm.decoding
    try:
        reply = await connections.model(endpoint).reply(
            opening, decoding, tools=tools, logprobs=exact
        )
    except ModelError as error:
        raise UserError(f"{endpoint.url} did not answer: {error}. Check the server.") from None
    if not (reply.text or reply.calls):
        raise UserError("the model's reply was empty. Check its chat template and max_tokens.")
    reported = reply.model or ""
    # A hosted API answers to an alias with the name of a dated snapshot.
    if not re.fullmatch(
        re.escape(endpoint.model) + ("" if exact else r"(-\d[\d-]{3,})?"), reported
    ):
        raise UserError(
            f"{endpoint.model!r} was asked for, and {reported!r} answered. Correct the name, "
            "or the server."
        )
    if registered not in (None, reported):
        raise UserError(
            f"{registered!r} was registered, and {reported!r} now answers. Restore "
            "that model, or amend the arm to ask for the new one by that name."
        )
    if exact and (parent := await _parent_model(connections, endpoint)):
        base = connections.model(endpoint.model_copy(update={"model": parent}))
        if _same(reply, await base.reply(opening, PROBE, tools=tools, logprobs=True)):
            raise UserError(
                f"{endpoint.model!r} answers exactly as its base model {parent!r} does. Check "
                "that the server has really loaded the adapter."
            )
    return reply


async def _parent_model(connections: Connections, endpoint: Endpoint) -> str | None:
    key = endpoint.api_key()
    # A server that lists no models has no adapters to fall back from.
    with suppress(aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError):
        async with connections.session.get(
            f"{endpoint.url}/models",
            headers={"Authorization": f"Bearer {key}"} if key else {},
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(endpoint.timeout_seconds),
        ) as response:
            listed = (await response.json())["data"]
        return next((one.get("parent") for one in listed if one["id"] == endpoint.model), None)
    return None


def _should_differ(one: _Target, other: _Target) -> bool:
    if one.checkpoint.weights and other.checkpoint.weights:
        return one.checkpoint.identity != other.checkpoint.identity
    return one.endpoint.model != other.endpoint.model


def _same(one: Reply, other: Reply) -> bool:
    pairs = zip(one.logprobs, other.logprobs, strict=False)
    return one.move == other.move and all(
        abs(its["logprob"] - theirs["logprob"]) < SAME_LOGPROB for its, theirs in pairs
    )
