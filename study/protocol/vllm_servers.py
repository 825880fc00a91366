"""The vLLM servers that answer as a study's arms will ask."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from study.common.errors import UserError
from study.dialogue.endpoint import Endpoint
from study.protocol.resolved import ResolvedProtocol, ServedArm
from study.runs.vllm import (
    Server,
    adapter_rank,
    address,
    changes_nothing,
    free_urls,
    is_hub_model_here,
    is_loopback,
)
from study.simulators.weights import Weights

# Given a checkpoint's identity, returns its weights with their path.
Locate = Callable[[str], Weights]

# Their templates show tools as training does, and their calls are what the hermes parser reads.
_NATIVE_TOOLS = re.compile(r"qwen(2\.5|3)-(?!coder)", re.IGNORECASE)


@dataclass(frozen=True)
class Serving:
    servers: list[Server]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Model:
    arm: str
    endpoint: Endpoint
    # With no adapter, if its own changes nothing.
    weights: Weights


def serve_arms(plan: ResolvedProtocol, locate: Locate) -> Serving:
    notes: list[str] = []
    by_address: dict[tuple[str, int], list[_Model]] = {}
    suggested = dict(_suggested_endpoints(plan, locate))
    for arm in plan.arms:
        served = arm.model_copy(update={"endpoint": arm.endpoint or suggested[arm.name]})
        models = list(_models(served, locate))
        for model in models:
            by_address.setdefault(address(model.endpoint.url), []).append(model)
        if not models:
            notes.append(f"The arm {arm.name!r} has no `run`, so its weights are not known here.")
    if not by_address:
        raise UserError(
            "No arm has a `run`, so there are no weights to serve. Give `run` to each arm that "
            "you trained."
        )
    tools = any(plan.task.tools(scenario) for scenario in plan.pool)
    servers = [_server(models, tools=tools) for models in by_address.values()]
    if suggested:
        notes.append(
            "These arms have no `endpoint`, so they would not use vLLM. In the protocol, add:\n"
            + "\n".join(_toml(name, endpoint) for name, endpoint in suggested.items())
        )
    return Serving(servers, notes + [note for one in servers for note in warnings(one)])


def warnings(server: Server) -> Iterator[str]:
    if not is_loopback(server.endpoint.url):
        yield (
            f"{server.endpoint.url} is on a network. Run its line on that machine, with any "
            "adapters at the same paths. A key guards only vLLM's /v1, so keep the port private."
        )
    if server.tools and not _NATIVE_TOOLS.search(server.base.base):
        yield (
            f"vLLM shows the tools with the chat template of {server.base.base}. If that "
            "template has no <tool_call> markup, the prompts are not those of training, and "
            "the hermes parser won't read its calls."
        )


def _models(arm: ServedArm, locate: Locate) -> Iterator[_Model]:
    for number, checkpoint in enumerate(arm.checkpoints):
        endpoint = arm.address(number)
        if checkpoint.weights:
            yield _Model(arm.name, endpoint, _as_served(locate(checkpoint.identity)))
        elif is_hub_model_here(endpoint):
            yield _Model(arm.name, endpoint, Weights(base=endpoint.model))


def _as_served(weights: Weights) -> Weights:
    # The preflight refuses an adapter that answers exactly as its base does.
    if weights.adapter and changes_nothing(Path(weights.adapter)):
        return Weights(base=weights.base, revision=weights.revision)
    return weights


def _suggested_endpoints(plan: ResolvedProtocol, locate: Locate) -> Iterator[tuple[str, Endpoint]]:
    members = plan.panel.simulators if plan.panel else ()
    given = [*(arm.endpoint for arm in plan.arms), *(one.endpoint for one in members)]
    urls = free_urls([one.url for one in given if one])
    by_base = {
        (weights.base, weights.revision): arm.endpoint
        for arm in plan.arms
        if arm.endpoint and (weights := arm.checkpoints[0].weights)
    }
    taken = {
        arm.address(number).model
        for arm in plan.arms
        if arm.endpoint
        for number in range(len(arm.checkpoints))
    }
    for arm in plan.arms:
        if arm.endpoint:
            continue
        weights = _as_served(locate(arm.checkpoints[0].identity))
        key, name = (weights.base, weights.revision), arm.name
        by_base[key] = by_base.get(key) or Endpoint(url=next(urls), model=name)
        suffixes = ["", *(f"-{number + 1}" for number in range(1, len(arm.checkpoints)))]
        while any(name + suffix in taken for suffix in suffixes):
            name += "-arm"
        taken |= {name + suffix for suffix in suffixes}
        model = name if weights.adapter else weights.base
        yield arm.name, by_base[key].model_copy(update={"model": model})


def _server(models: Sequence[_Model], *, tools: bool) -> Server:
    # An arm without a run names no revision, and takes that of the others.
    first = next((one for one in models if one.weights.revision), models[0])
    base = Weights(base=first.weights.base, revision=first.weights.revision)
    for index, model in enumerate(models):
        for earlier in models[:index]:
            _check_together(earlier, model, base)
    adapters = {one.endpoint.model: one.weights.adapter for one in models if one.weights.adapter}
    name = next((one.endpoint.model for one in models if not one.weights.adapter), base.base)
    if name in adapters:
        raise UserError(f"An arm asks for its adapter as {name!r}, the base's name. Use another.")
    arms = list(dict.fromkeys(repr(one.arm) for one in models))
    return Server(
        purpose=f"the {'arms' if len(arms) > 1 else 'arm'} {', '.join(arms)}",
        endpoint=first.endpoint.model_copy(update={"model": name}),
        base=base,
        adapters=adapters,
        adapters_at_once=len(adapters),
        rank=max((adapter_rank(Path(folder)) for folder in adapters.values()), default=0),
        tools=tools,
    )


def _check_together(one: _Model, other: _Model, base: Weights) -> None:
    pair = f"The arms {one.arm!r} and {other.arm!r} share {one.endpoint.url}"
    if one.arm == other.arm:
        pair = f"The runs of the arm {one.arm!r} share {one.endpoint.url}"
    same_name = one.endpoint.model == other.endpoint.model
    revisions = {
        m.weights.revision for m in (one, other) if m.weights.revision or m.weights.adapter
    }
    if one.weights.base != other.weights.base or revisions - {base.revision}:
        raise UserError(
            f"{pair}, and have different base models or revisions. A server holds one, so give "
            "each its own arm and port."
        )
    if one.endpoint.api_key_env != other.endpoint.api_key_env:
        raise UserError(f"{pair}, and name different keys. Give them the same `api_key_env`.")
    if same_name and one.weights.sha256 != other.weights.sha256:
        raise UserError(
            f"{pair}, and both ask for {one.endpoint.model!r}. Give each its own `endpoint.model`."
        )
    if not (same_name or one.weights.adapter or other.weights.adapter):
        raise UserError(
            f"{pair}, and both are the base model, which vLLM reports under one name. Give them "
            "the same `endpoint.model`."
        )


def _toml(arm: str, endpoint: Endpoint) -> str:
    fields = endpoint.model_dump(exclude_defaults=True).items()
    table = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields)
    return f"  to {arm!r}: endpoint = {{ {table} }}"
