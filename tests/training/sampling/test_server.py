import asyncio
import json

import httpx
import pytest

from study.dialogue.client import Connections, Retries
from study.dialogue.endpoint import LocalEndpoint
from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.model import Decoding, ModelError, with_user_text
from study.runs.manifest import open_run
from study.simulators.weights import ModelStore, Weights
from study.tasks.persuasion import DONATION, Persuasion
from tests.support.serving import serving
from training.sampling import engine
from training.sampling.draws import Drawn
from training.sampling.local import LocalModels
from training.sampling.server import create_server

TASK = Persuasion()
SCENARIO = TASK.scenarios("test")[0]
OPENING = TASK.view(SCENARIO, [], AGENT)
ASKED = TASK.view(SCENARIO, [Said(AGENT, "Facts show it works.")], USER)
GREEDY = Decoding(temperature=0, max_tokens=12)
BARE = Weights(base="toy")


@pytest.fixture(scope="module")
def trained(toy_runs):
    run = open_run(toy_runs["single"])
    return run.weights(run.selected_step)


@pytest.fixture(scope="module")
def store(trained, tmp_path_factory):
    models = ModelStore(tmp_path_factory.mktemp("store"))
    models.add(trained)
    models.add(BARE)
    return models


@pytest.fixture(scope="module")
def url(store, trained, toy_home, full_precision):
    with serving(create_server(store, toy_home, [trained.name])) as address:
        yield address


@pytest.fixture
def served(url, trained):
    def call(ask, name=trained.name, **settings):
        async def connected():
            async with Connections(Retries(attempts=1)) as connections:
                endpoint = LocalEndpoint(url=f"{url}/v1", model=name, **settings)
                return await ask(connections.model(endpoint))

        return asyncio.run(connected())

    return call


@pytest.fixture
def post(url, trained):
    def send(**fields):
        body = {"model": trained.name, "messages": OPENING, "temperature": 0} | fields
        return httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60, trust_env=False)

    return send


@pytest.fixture
def local(toy_home, trained):
    return LocalModels(toy_home).model(trained)


def streamed_pieces(response):
    """As they were sent. Our client joins those that reach it together."""
    *events, _ = [one.removeprefix("data: ") for one in response.text.strip().split("\n\n")]
    deltas = [choice["delta"] for one in events for choice in json.loads(one)["choices"]]
    return [delta["content"] for delta in deltas if delta.get("content")]


def test_streams_the_reply_token_by_token(served, post, trained):
    reply = served(lambda model: model.reply(OPENING, GREEDY))

    assert streamed_pieces(post(stream=True)) == [" Donate", " right", " now", "!"]
    assert (reply.text, reply.finish_reason) == ("Donate right now!", "stop")
    assert reply.model == trained.name


@pytest.mark.parametrize("dialect", ["vllm", "openai"])
def test_a_reply_stops_at_its_limit(served, dialect):
    short = Decoding(temperature=0, max_tokens=2)

    reply = served(lambda model: model.reply(OPENING, short), dialect=dialect)

    assert (reply.text, reply.finish_reason) == ("Donate right", "length")


def test_an_adapter_is_not_answered_for_by_its_base_model(served):
    def ask(model):
        return model.reply(OPENING, GREEDY, logprobs=True)

    assert served(ask).logprobs[0]["logprob"] > served(ask, BARE.name).logprobs[0]["logprob"] + 0.3


def test_text_and_token_counts_are_the_trainers(served, local):
    async def ask(model):
        decoding = Decoding(temperature=1, max_tokens=12)
        texts = await asyncio.gather(*(model.text(ASKED, decoding, seed) for seed in range(8)))
        return texts, model.tokens_used

    assert served(ask) == asyncio.run(ask(local))


def test_a_choice_and_its_probabilities_are_the_trainers(served, local):
    events = [Said(AGENT, "Facts show it works."), Said(USER, "Good point.")]
    messages = with_user_text(TASK.view(SCENARIO, events, USER), DONATION.prompt)

    choice = served(lambda model: model.choose(messages, DONATION.options, 3))

    expected = asyncio.run(local.choose(messages, DONATION.options, 3))
    assert choice.option == expected.option
    assert choice.probabilities == pytest.approx(expected.probabilities, rel=1e-3)


def test_candidates_are_the_trainers(served, local):
    listed = served(lambda model: model.candidates(ASKED, 5, GREEDY, 3))

    assert len(listed) == 5
    assert listed == asyncio.run(local.candidates(ASKED, 5, GREEDY, 3))


def test_a_character_spread_over_tokens_is_streamed_whole(post, local, monkeypatch):
    tokens = local.engine.backbone.tokens
    script = iter([*tokens.encode("é🙂"), *tokens.stop_ids])
    monkeypatch.setattr(
        engine, "draw", lambda _, rows: {row: Drawn(next(script), 0, 0) for row in rows}
    )

    assert streamed_pieces(post(stream=True)) == ["é", "🙂"]


def test_a_failure_in_mid_reply_is_an_error_and_the_server_goes_on(served, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(engine, "draw", lambda *_: 1 / 0)
        with pytest.raises(ModelError, match=r"failed in mid-reply.*ZeroDivisionError"):
            served(lambda model: model.reply(OPENING, GREEDY))

    assert served(lambda model: model.reply(OPENING, GREEDY)).finish_reason == "stop"


def test_an_unknown_model_is_a_404(served):
    with pytest.raises(ModelError, match="HTTP 404: The model 'missing' does not exist"):
        served(lambda model: model.reply(OPENING, GREEDY), "missing")


def test_context_overflow_is_a_400(served):
    with pytest.raises(ModelError, match="HTTP 400: This model's maximum context length is 8192"):
        served(lambda model: model.reply(OPENING, Decoding(max_tokens=8192)))


def test_answers_whole_when_not_asked_to_stream(post, local):
    answer = post().json()

    prompt_tokens = len(local.engine.backbone.tokens.prompt(OPENING))
    [choice] = answer["choices"]
    assert (answer["object"], choice["finish_reason"]) == ("chat.completion", "stop")
    assert choice["message"] == {"role": "assistant", "content": " Donate right now!"}
    # Three words, the exclamation mark and the end of the turn.
    assert answer["usage"] == {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 5,
        "total_tokens": prompt_tokens + 5,
    }


def test_a_stream_opens_with_the_role_and_ends_with_usage_and_done(post):
    response = post(stream=True, stream_options={"include_usage": True})

    *events, done = [one.removeprefix("data: ") for one in response.text.strip().split("\n\n")]
    first, *_, last = map(json.loads, events)
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert (last["choices"], last["usage"]["completion_tokens"], done) == ([], 5, "[DONE]")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "wizard", "content": "Hi"}]}, "role"),
        ({"temperature": -1}, "temperature"),
        ({"response_format": {"type": "json_object"}}, "two response formats"),
    ],
)
def test_a_bad_request_is_a_400_that_names_its_cause(post, fields, cause):
    response = post(**fields)

    assert response.status_code == response.json()["error"]["code"] == 400
    assert cause in response.json()["error"]["message"]


def test_lists_its_models_and_reports_its_health(url, trained):
    with httpx.Client(base_url=url, trust_env=False) as http:
        listed = {model["id"] for model in http.get("/v1/models").json()["data"]}

        assert listed == {trained.name, BARE.name}
        assert http.get("/health").raise_for_status().text.startswith("Local models run on ")


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_runs_out_of_memory_gets_a_remedy_and_the_next_is_served(
    post, monkeypatch, stream
):
    with monkeypatch.context() as patch:
        patch.setattr(engine, "draw", lambda *_: bytearray(2**60))
        assert "ran out of memory while writing a reply. Stop what" in post(stream=stream).text

    assert post(max_tokens=1).status_code == 200
