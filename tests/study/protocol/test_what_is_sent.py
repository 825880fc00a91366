import asyncio

import pytest

from study.common.errors import UserError
from study.dialogue.client import Connections
from study.protocol.load import open_protocol
from study.protocol.panel_schedule import play_as_served, study_schedule
from study.protocol.resolution import resolve
from study.protocol.resolved import ResolvedProtocol
from tests.study.protocol.test_panel_plan import preregistered
from tests.support.protocols import protocol_data, write_protocol

URL = "http://127.0.0.1:9/v1"


def simulator(name, url=URL, provider=None, **keys):
    endpoint = {"url": url, "model": name} | ({"provider": provider} if provider else {})
    return {"name": name, "family": name, "use": "held-out", "endpoint": endpoint} | keys


def plan_of(folder, url=URL, endpoint=None, arm=None, **panel):
    data = protocol_data(url, **({"panel": {"episodes": 2} | panel} if panel else {}))
    for one in data["arms"]:
        one["endpoint"] |= endpoint or {}
        one |= arm or {}
    return resolve(open_protocol(write_protocol(folder, data))).plan


def test_a_value_that_a_preset_would_drop_is_refused_with_the_way_to_send_it(tmp_path):
    openai, warm = {"provider": "openai"}, {"decoding": {"temperature": 0.7}}
    hosted = [simulator("gpt", provider="openai")]

    with pytest.raises(UserError, match=r'arms\[1\].decoding.temperature: .*`omit` to \["top_p"\]'):
        plan_of(tmp_path, endpoint=openai, arm=warm)
    with pytest.raises(UserError, match=r"simulators\[1\].decoding.temperature: "):
        plan_of(tmp_path, simulators=[hosted[0] | warm])
    with pytest.raises(UserError, match=r"simulators\[1\]: `simulator_decoding` sets temperature"):
        plan_of(tmp_path, simulators=hosted, simulator_decoding={"temperature": 0.2})
    mended = plan_of(tmp_path, endpoint=openai | {"omit": ["top_p"]}, arm=warm)
    assert "temperature 0.7, top-p not sent" in preregistered(mended)


def test_the_registration_holds_what_is_sent_and_claims_no_other_temperature(tmp_path):
    endpoint = {"provider": "openai", "fields": {"verbosity": "low"}, "headers": {"X-Title": "Us"}}

    plan = plan_of(tmp_path, endpoint=endpoint, arm={"decoding": {"max_tokens": 99}})

    stored = plan.canonical()
    assert '"temperature":' not in stored
    assert ResolvedProtocol.model_validate_json(stored).canonical() == stored
    assert (
        "temperature not sent, top-p not sent, at most 99 tokens a reply plus 4096 for reasoning, "
        'which the reply may use too; requests add the fields {"verbosity": "low"}; requests add '
        'the headers {"X-Title": "Us"}.'
    ) in preregistered(plan)


def test_each_simulator_plays_with_its_own_decoding_or_else_the_panels(tmp_path, stand_in):
    cool = simulator("cool", stand_in.url, decoding={"temperature": 0.1, "max_tokens": 11})
    plan = plan_of(
        tmp_path,
        stand_in.url,
        simulators=[cool, simulator("usual", stand_in.url)],
        simulator_decoding={"temperature": 0.9},
    )
    first = {one.member.name: one for one in study_schedule(plan)}

    async def play():
        async with Connections() as connections:
            for planned in first.values():
                await play_as_served(plan, planned, connections, None, lambda *_: None)

    asyncio.run(play())

    turns = [body for body in stand_in.bodies if "response_format" not in body]
    sent = {(one["model"], one["temperature"], one["max_tokens"]) for one in turns}
    assert {one for one in sent if one[0] in first} == {("cool", 0.1, 11), ("usual", 0.9, 256)}
    assert "temperature 0.1, top-p 1, at most 11 tokens" in preregistered(plan)


def test_episodes_are_played_again_only_for_settings_that_change_a_request(tmp_path):
    def keys(endpoint=None, **own):
        plan = plan_of(tmp_path, endpoint=endpoint, simulators=[simulator("far", **own)])
        return {one.key for one in study_schedule(plan)}

    plain = keys()

    assert keys({"provider": "vllm", "key_header": "api-key"}, provider="vllm") == plain
    assert not plain & keys({"fields": {"top_k": 5}})
    assert not plain & keys(provider="llama.cpp")
    assert not plain & keys(decoding={"max_tokens": 9})
