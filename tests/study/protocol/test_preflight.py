import asyncio

import pytest
from fastapi import FastAPI, Response

from study.common.errors import UserError
from study.protocol.load import open_protocol
from study.protocol.preflight import preflight
from study.protocol.resolution import resolve
from tests.support.model_stand_in import Empty, Status, Text, event
from tests.support.protocols import protocol_data, write_protocol
from tests.support.serving import serving


def plan_at(url, folder, **changes):
    return resolve(open_protocol(write_protocol(folder, protocol_data(url, **changes)))).plan


def check(plan):
    return asyncio.run(preflight(plan, None))


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        (Status(404, message="No such model"), "HTTP 404: No such model"),
        (Text("Hi", model="the-base"), "'model-barnacle' was asked for, and 'the-base' answered"),
        (Empty(), "replies were empty"),
    ],
)
def test_an_arm_that_is_not_what_it_claims_is_named(stand_in, tmp_path, behaviour, message):
    stand_in.queue(*[behaviour] * 3, model="model-barnacle")

    with pytest.raises(UserError, match=f"Arm 'barnacle': .*{message}"):
        check(plan_at(stand_in.url, tmp_path))


def test_arms_that_should_differ_and_do_not_are_caught(stand_in, tmp_path):
    stand_in.twins = {"model-dormouse": "model-aardvark"}

    with pytest.raises(UserError, match="'aardvark' and 'dormouse' should differ"):
        check(plan_at(stand_in.url, tmp_path))


@pytest.mark.parametrize("falls_back", [True, False])
def test_one_adapter_that_silently_answers_as_its_base_is_caught(tmp_path, falls_back):
    # Every model says the same words, so only the log-probabilities tell them apart.
    logprobs = {
        "base": -1.0,
        "model-aardvark": -0.9,
        "model-cuttlefish": -0.7,
        "model-dormouse": -0.6,
    }
    logprobs["model-barnacle"] = -1.0 if falls_back else -0.8
    server = FastAPI()

    @server.get("/v1/models")
    def models():
        return {"data": [{"id": name, "parent": "base"} for name in logprobs if name != "base"]}

    @server.post("/v1/chat/completions")
    def complete(body: dict):
        scored = {"content": [{"token": "Hi", "logprob": logprobs[body["model"]]}]}
        choice = {"delta": {"content": "Hi"}, "logprobs": scored, "finish_reason": "stop"}
        return Response(event(model=body["model"], choices=[choice]))

    with serving(server) as url:
        plan = plan_at(f"{url}/v1", tmp_path)
        if falls_back:
            with pytest.raises(UserError, match="'model-barnacle' answers exactly as its base"):
                check(plan)
        else:
            assert check(plan).arm("barnacle").checkpoints[0].reported_model == "model-barnacle"


def test_a_hosted_alias_is_pinned_to_the_snapshot_that_answered(stand_in, tmp_path):
    endpoint = {"url": stand_in.url, "dialect": "openai"}
    arms = [{"name": name, "endpoint": endpoint | {"model": name}} for name in ("aardvark", "b")]
    snapshots = [Text("Hi", model=f"aardvark-{year}") for year in [2025] * 6 + [2026] * 6]
    stand_in.queue(*snapshots, model="aardvark")

    registered = check(plan_at(stand_in.url, tmp_path, arms=arms))

    assert "aardvark-2025" in registered.canonical()
    with pytest.raises(UserError, match="'aardvark-2025' was registered, and 'aardvark-2026' now"):
        check(registered)


@pytest.mark.parametrize(
    ("other", "answering", "message"),
    [
        ("b", "aardvark-mini", "both 'aardvark-mini' and 'b' answered|both 'aardvark-mini' and"),
        ("aardvark-2025", "aardvark-2025", "should differ"),
    ],
)
def test_a_hosted_alias_cannot_hide_another_model_or_the_same_one(
    stand_in, tmp_path, other, answering, message
):
    endpoint = {"url": stand_in.url, "dialect": "openai"}
    arms = [{"name": name, "endpoint": endpoint | {"model": name}} for name in ("aardvark", other)]
    stand_in.queue(*[Text("Hi", model=answering)] * (1 if other == "b" else 6), model="aardvark")

    with pytest.raises(UserError, match=message):
        check(plan_at(stand_in.url, tmp_path, arms=arms))
