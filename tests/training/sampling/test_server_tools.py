import asyncio
import json
from dataclasses import asdict

import httpx
import pytest

from study.dialogue.client import Connections, Retries
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT, USER, Called, Said, ToolCall, ToolResult
from study.dialogue.loop import tools_for
from study.dialogue.model import Decoding, ModelError, Move
from study.simulators.weights import ModelStore, Weights
from tests.support.lamp_task import END, Lamp, save_model, switch_call
from tests.support.serving import serving
from training.sampling import engine, programs
from training.sampling.draws import Drawn
from training.sampling.local import LocalModels
from training.sampling.server import create_server

TASK = Lamp()
SCENARIO = TASK.scenarios("test")[0]
TOOLS = tools_for(TASK, SCENARIO, AGENT)
CALLS = (switch_call("on"), switch_call("off"))
RESULTS = (ToolResult("Lit é."), ToolResult("Error: <tool_call>", error=True))
CHAT = TASK.view(SCENARIO, [Said(USER, "Dark."), Called(AGENT, CALLS, RESULTS)], AGENT)
ON, OFF = (
    f'<tool_call>{{"name": "switch", "arguments": {call.arguments}}}</tool_call>' for call in CALLS
)
DECODING = Decoding(temperature=1, max_tokens=64)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return Weights(base=str(save_model(tmp_path_factory.mktemp("lamp"))))


@pytest.fixture(scope="module")
def url(weights, tmp_path_factory, full_precision):
    store = ModelStore(tmp_path_factory.mktemp("store"))
    store.add(weights)
    with serving(create_server(store, store.folder)) as address:
        yield address


@pytest.fixture
def local(weights, home):
    return LocalModels(home).model(weights)


@pytest.fixture
def served(url, weights):
    def reply(decoding=DECODING, **options):
        async def connected():
            async with Connections(Retries(attempts=1)) as connections:
                model = connections.model(Endpoint(url=f"{url}/v1", model=weights.name))
                return await model.reply(CHAT, decoding, tools=TOOLS, **options)

        return asyncio.run(connected())

    return reply


@pytest.fixture
def post(url, weights):
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        body = {"model": weights.name, "messages": CHAT, "tools": TOOLS, "max_tokens": 64}
        yield lambda **fields: http.post("/v1/chat/completions", json=body | fields)


@pytest.fixture
def writes(local, monkeypatch):
    """Make the model's next reply this text."""

    def script(text):
        tokens = iter(local.engine.backbone.tokens.encode(text + END))
        monkeypatch.setattr(
            engine, "draw", lambda _, rows: {row: Drawn(next(tokens), 0, 0) for row in rows}
        )

    return script


@pytest.fixture
def prompts(monkeypatch):
    seen, write_text = [], programs.write_text

    def watched(tokens, prompt, *rest):
        seen.append(prompt)
        return write_text(tokens, prompt, *rest)

    monkeypatch.setattr(programs, "write_text", watched)
    return seen


def test_the_prompts_tokens_are_the_same_in_process_and_over_http(local, served, post, prompts):
    brief = Decoding(max_tokens=1)
    # Other clients send null where ours sends no words.
    with_null = [message | {"content": message["content"] or None} for message in CHAT]

    asyncio.run(local.act(CHAT, TOOLS, brief, 0))
    served(brief)
    usage = post(messages=with_null, max_tokens=1).json()["usage"]

    assert prompts == [local.turns[0].prompt] * 3
    assert usage["prompt_tokens"] == len(prompts[0])
    assert "Lit é." in local.engine.backbone.tokens.decode(prompts[0])


@pytest.mark.parametrize(
    ("written", "move"),
    [
        (" Done.", Move("Done.")),
        (f"One <b>moment.\n{ON}\n{OFF}", Move("One <b>moment.", CALLS)),
        ("<tool_call>{oops", Move("", (ToolCall("", "{oops"),))),
        (f"<think>{ON}</think>No.", Move("No.")),
        ("Let me think.</think>No.", Move("No.")),
    ],
)
def test_a_move_is_the_same_in_process_and_over_http(local, served, writes, written, move):
    writes(written)
    assert asyncio.run(local.act(CHAT, TOOLS, DECODING, 0)) == move

    writes(written)
    assert served().move == move


def test_a_stream_has_the_words_as_they_come_and_then_the_calls(post, writes):
    writes(f"Hi.{ON}{OFF}")

    *events, _usage, _done = post(stream=True).text.strip().split("\n\n")

    choices = [json.loads(event.removeprefix("data: "))["choices"][0] for event in events]
    words = [one["delta"]["content"] for one in choices if one["delta"].get("content")]
    calls = [call for one in choices for call in one["delta"].get("tool_calls", ())]
    assert words == ["H", "i", "."]
    assert [(call["index"], call["function"]) for call in calls] == [*enumerate(map(asdict, CALLS))]
    assert choices[-1]["finish_reason"] == "tool_calls"


def test_a_whole_answer_has_its_calls_and_null_content(post, writes):
    writes(f"Hmm.</think>{ON}\n{OFF}")

    [choice] = post(tool_choice="auto").json()["choices"]

    calls = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
    assert len({call.pop("id") for call in calls}) == 2
    assert calls == [{"type": "function", "function": asdict(call)} for call in CALLS]


def test_a_call_cut_short_ends_with_length(post, writes):
    writes(ON)

    [choice] = post(max_tokens=2).json()["choices"]

    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", None)


def test_with_tool_choice_none_no_tool_is_offered_or_called(post, writes, prompts, local):
    writes(f"Hi.{ON}")

    [choice] = post(tool_choice="none").json()["choices"]

    prompt = local.engine.backbone.tokens.decode(prompts[0])
    assert choice["message"] == {"role": "assistant", "content": "Hi."}
    assert choice["finish_reason"] == "stop"
    assert ("Lit é." in prompt, "<tools>" in prompt) == (True, False)


def test_a_prompt_too_long_fails_alike_in_process_and_over_http(local, served):
    greedy = Decoding(max_tokens=1000)
    with pytest.raises(ModelError, match="maximum context length is 1024") as in_process:
        asyncio.run(local.act(CHAT, TOOLS, greedy, 0))

    with pytest.raises(ModelError) as over_http:
        served(greedy)

    with pytest.raises(ModelError) as without_tools:
        asyncio.run(local.text(CHAT[:2], Decoding(max_tokens=1024), 0))

    assert str(over_http.value) == f"HTTP 400: {in_process.value}"
    failures = (in_process, over_http, without_tools)
    assert [one.value.reason for one in failures] == ["context_limit"] * 3


def test_reasoning_that_uses_up_the_reply_is_withheld_in_process_and_over_http(
    local, served, writes
):
    brief = Decoding(max_tokens=12)
    for ask in (lambda: asyncio.run(local.act(CHAT, TOOLS, brief, 0)), lambda: served(brief)):
        writes("<think>Let me think this through.")
        with pytest.raises(ModelError) as failure:
            ask()

        assert failure.value.reason == "reasoning_budget"


def calling(arguments):
    call = {"id": "a", "function": {"name": "switch", "arguments": arguments}}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tool_choice": "required"}, 'Use "auto" or "none"'),
        ({"tool_choice": TOOLS[0]}, 'Use "auto" or "none"'),
        ({"tools": [{"name": "switch"}]}, "tools: give each as"),
        ({"messages": [{"role": "user", "content": None}]}, "a user message needs `content`"),
        ({"messages": [{"role": "tool", "content": "Lit."}]}, "needs the `tool_call_id`"),
        (calling("{oops"), "arguments: give a JSON object"),
        (calling(f'{{"to": {"[" * 600}{"]" * 600}}}'), "template refused the messages"),
        ({"response_format": {"type": "json_object"}}, "Send only one"),
    ],
)
def test_a_bad_request_is_a_400_that_names_its_cause(post, fields, cause):
    response = post(**fields)

    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
