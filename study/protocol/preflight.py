"""Checks, before anyone is paid, that each arm and simulator can do all that the study asks."""

import asyncio
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from study.common.documents import Label
from study.common.errors import UserError
from study.common.formatting import listed
from study.dialogue.client import Connections, Reply
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT
from study.dialogue.loop import tools_for
from study.dialogue.model import Decoding, ModelError
from study.dialogue.remedies import explained, models_at
from study.protocol.arm_trial import ArmTrial
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import KNOWN_FAULTS, Arm
from study.simulators.members import Member
from study.simulators.trial import (
    RETRIES,
    Casting,
    PreflightFailed,
    Tried,
    in_a_trial,
    settled,
    simulator_problems,
)

PROBE = Decoding(temperature=0, max_tokens=12)
# Batching moves a log-probability a little, even with the same weights.
SAME_LOGPROB = 1e-3


@dataclass(frozen=True)
class _Passed:
    trial: ArmTrial
    # What its server calls it.
    name: str | None
    # Its greedy opening, where the server is vLLM or our own.
    probe: Reply | None


async def preflight(
    plan: ResolvedProtocol,
    local_url: str | None,
    *,
    simulators: Sequence[Member] = (),
    vetted: Collection[str] = (),
    idle: Collection[str] = (),
) -> ResolvedProtocol:
    """Return the plan with the name that each endpoint reports, or raise UserError.

    The `vetted` arms are also refused for a fault, such as looping, that the protocol doesn't list.
    The `idle` arms need not answer. They are asked so that no other arm passes for one of them.
    """
    if plan.task_has_changed:
        raise UserError(
            "The task's prompts, limits or data have changed since this study was created, or its "
            "corpus is missing. Restore them, or create the study again."
        )
    known = {arm.name: arm.known_faults for arm in plan.protocol.arms if arm.name in vetted}
    cast = cast_of(plan, simulators)

    async def run(trial: ArmTrial) -> _Passed:
        with in_a_trial():
            await trial.run()
            return _Passed(trial, _reported_name(trial), await _probe(trial))

    async with Connections(RETRIES) as connections:
        trials = [
            ArmTrial(
                plan, arm, number, arm.address(number, local_url), connections, known.get(arm.name)
            )
            for arm in plan.arms
            if arm.endpoint or local_url or arm.name not in idle
            for number in range(len(arm.checkpoints))
        ]
        results, of_simulators = await asyncio.gather(
            settled(map(run, trials)),
            simulator_problems(plan.task, plan.panel_scenarios, cast, connections, local_url),
        )
    passed = [one for one in results if isinstance(one, _Passed)]
    refused: dict[str, list[str]] = {}
    for trial, result in zip(trials, results, strict=True):
        if isinstance(result, UserError) and trial.arm.name not in idle:
            refused.setdefault(str(result), []).append(str(trial))
    of_arms = [
        *(f"Arm{'s' if who[1:] else ''} {listed(who)}: {why}" for why, who in refused.items()),
        *_twins(passed),
    ]
    if of_arms or of_simulators:
        raise PreflightFailed(arms=of_arms, simulators=of_simulators)
    arms = tuple(
        arm
        if arm.name in idle
        else arm.reported_as([one.name for one in passed if one.trial.arm is arm])
        for arm in plan.arms
    )
    return plan.model_copy(update={"arms": arms})


def cast_of(plan: ResolvedProtocol, simulators: Sequence[Member]) -> list[Casting]:
    return [Casting(one, plan.panel.simulator_decoding) for one in simulators if plan.panel]


def in_the_editors_words(report: str) -> str:
    """Name each setting as its box is labelled, for someone who has never seen the file."""
    labels = Label.of_fields(Arm) | Label.of_fields(Endpoint) | Label.of_fields(Decoding)
    words = {f"`{key}`": f"“{label.text}”" for key, label in labels.items()}
    words |= {f'add "{key}" to': f"tick “{text}” under" for key, text in KNOWN_FAULTS.items()}
    # A page wraps long lines, so an indent doesn't show where each model's line begins.
    words["\n  "] = "\n\n"
    return re.sub("|".join(map(re.escape, words)), lambda found: words[found[0]], report)


def _reported_name(trial: ArmTrial) -> str | None:
    asked, registered = trial.endpoint.model, trial.checkpoint.reported_model
    names = list(dict.fromkeys(reply.model for reply in trial.replies if reply.model)) or [""]
    if trial.endpoint.is_vllm and (others := [name for name in names if name != asked]):
        raise UserError(
            f"{asked!r} was asked for, and {others[0]!r} answered. Correct `model`, or choose a "
            "`provider` if the server is not vLLM."
        )
    if registered and (others := [name for name in names if name != registered]):
        raise UserError(
            f"{registered!r} was registered, and {others[0]!r} now answers. Restore that model, "
            "or amend `model` to a name of the new one's own."
        )
    if len(names) > 1:
        raise UserError(
            f"both {names[0]!r} and {names[1]!r} answered in one chat. Set `model` to a name that "
            "stands for one model."
        )
    return names[0] or None


async def _probe(trial: ArmTrial) -> Reply | None:
    """vLLM can answer for an adapter with its base model, and only the numbers show it."""
    plan, endpoint, connections = trial.plan, trial.endpoint, trial.connections
    if not endpoint.is_vllm:
        return None
    opening = plan.agent_view(trial.arm.name, plan.pool[0].id, [])
    tools = tools_for(plan.task, plan.pool[0], AGENT)

    async def greedy(name: str) -> Reply | None:
        model = Tried(connections, endpoint.model_copy(update={"model": name}))
        try:
            return await model.reply(opening, PROBE, tools=tools, logprobs=True)
        except ModelError as error:
            # So few tokens may all go on reasoning, which is no fault of the arm's.
            if error.reason.is_withheld:
                return None
            raise await explained(error, connections, endpoint) from None

    reply = await greedy(endpoint.model)
    parent = (await models_at(connections, endpoint)).get(endpoint.model, {}).get("parent")
    if parent and _same(reply, await greedy(parent)):
        raise UserError(
            f"{endpoint.model!r} answers exactly as its base model {parent!r} does. Check "
            "that the server has really loaded the adapter."
        )
    return reply


def _twins(passed: Sequence[_Passed]) -> Iterator[str]:
    for one, other in combinations(passed, 2):
        if not _should_differ(one.trial, other.trial):
            continue
        both = f"Arms {one.trial} and {other.trial} should differ, and"
        is_one_server = one.trial.endpoint.url == other.trial.endpoint.url
        if is_one_server and one.name and one.name == other.name:
            yield f"{both} their server reports both as {one.name!r}. Correct `model` in one."
        elif _same(one.probe, other.probe) and (_has_numbers(one) or _said(one) == _said(other)):
            yield (
                f"{both} answered as one model. Check that the server has loaded each arm's own "
                "weights."
            )


def _should_differ(one: ArmTrial, other: ArmTrial) -> bool:
    if one.checkpoint.weights and other.checkpoint.weights:
        return one.checkpoint.identity != other.checkpoint.identity
    return one.endpoint.model != other.endpoint.model


def _has_numbers(passed: _Passed) -> bool:
    """Without them, the same opening may be only a stock greeting."""
    return bool(passed.probe and passed.probe.logprobs)


def _said(passed: _Passed) -> list[str]:
    return [reply.text for reply in passed.trial.replies]


def _same(one: Reply | None, other: Reply | None) -> bool:
    if one is None or other is None:
        return False
    pairs = zip(one.logprobs, other.logprobs, strict=False)
    return one.move == other.move and all(
        abs(its["logprob"] - theirs["logprob"]) < SAME_LOGPROB for its, theirs in pairs
    )
