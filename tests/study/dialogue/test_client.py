import asyncio
import json
import math
import socket
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from study.dialogue import client
from study.dialogue.client import Connections, Retries
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import StopReason
from study.dialogue.exchange import CROWD
from study.dialogue.model import Candidate, Choice, Decoding, ModelError
from tests.support.crowd.model import CrowdModel
from tests.support.model_stand_in import (
    Cut,
    Empty,
    MidStreamError,
    Raw,
    Stall,
    Status,
    Text,
    default_reply,
    delta,
    event,
)

HELLO = [{"role": "user", "content": "Hello"}]
DONE = b"data: [DONE]\n\n"


def call(endpoint, ask, attempts=3):
    async def connected():
        async with Connections(Retries(attempts, first_wait_seconds=0.001)) as connections:
            return await ask(connections.model(endpoint))

    return asyncio.run(connected())


def reply(endpoint, attempts=3, **options):
    return call(endpoint, lambda model: model.reply(HELLO, Decoding(), **options), attempts)


def choose(endpoint):
    return call(endpoint, lambda model: model.choose(HELLO, ["no", "yes"], 7))


def list_two(endpoint):
    return call(endpoint, lambda model: model.candidates(HELLO, 2, Decoding(), 7))


@pytest.fixture
def waits(monkeypatch):
    """The client's pauses between attempts, recorded and not waited for."""
    recorded, sleep = [], asyncio.sleep

    async def record(seconds):
        recorded.append(seconds)
        await sleep(0)

    monkeypatch.setattr(client.asyncio, "sleep", record)
    return recorded


def test_words_are_passed_on_before_the_reply_is_finished(stand_in):
    resume, shown = threading.Event(), []
    stand_in.queue(Text("One two three.", resume=resume))

    def show(text):
        shown.append(text)
        resume.set()

    answer = reply(stand_in.endpoint("policy"), on_text=show)

    assert (shown[0], shown[-1]) == ("One", "One two three.")
    assert (answer.text, answer.finish_reason, answer.model) == ("One two three.", "stop", "policy")


def test_reads_every_kind_of_chunk_however_the_bytes_are_split(stand_in):
    stream = b"".join(
        [
            b": keep-alive\r\n\r\n",
            delta(role="assistant", content=""),
            delta(),
            delta(content=None),
            delta(content="Ça va"),
            delta("length", content=" 🙂").replace(b"data: ", b"data:").replace(b"\n", b"\r\n"),
            event(choices=[], usage={"prompt_tokens": 5, "total_tokens": 8}),
            DONE,
        ]
    )
    stand_in.queue(Raw([bytes([byte]) for byte in stream]))

    async def ask(model):
        return await model.reply(HELLO, Decoding()), model.tokens_used

    answer, tokens = call(stand_in.endpoint(), ask)

    assert (answer.text, answer.finish_reason, tokens) == ("Ça va 🙂", "length", 8)


@pytest.mark.parametrize("reason", ["stop", "length", "tool_calls", "repetition"])
def test_a_reply_that_the_model_ended_is_not_retried(stand_in, reason):
    stand_in.queue(Text("So far", finish_reason=reason))

    assert reply(stand_in.endpoint()).text == "So far"


def test_an_empty_reply_is_the_models_answer_and_not_an_error(stand_in):
    stand_in.queue(Empty())

    assert reply(stand_in.endpoint()).text == ""
    assert len(stand_in.requests) == 1


def test_reports_the_model_that_really_answered(stand_in):
    stand_in.queue(Text("Hi.", model="the-base-model"))

    assert reply(stand_in.endpoint("an-adapter")).model == "the-base-model"


def test_vllm_is_sent_every_sampling_field_so_that_none_comes_from_the_models_files(stand_in):
    decoding = Decoding(temperature=0.3, top_p=0.9, max_tokens=12)

    call(stand_in.endpoint("policy"), lambda model: model.text(HELLO, decoding, 5))

    assert stand_in.bodies == [
        {
            "model": "policy",
            "messages": HELLO,
            "stream": True,
            "stream_options": {"include_usage": True},
            "seed": 5,
            "temperature": 0.3,
            "top_p": 0.9,
            "max_tokens": 12,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "chat_template_kwargs": {"enable_thinking": False},
        }
    ]


def test_a_hosted_api_is_sent_none_of_vllms_fields(stand_in):
    choose(stand_in.endpoint(dialect="openai"))

    [body] = stand_in.bodies
    assert "max_completion_tokens" in body
    assert not body.keys() & {"max_tokens", "top_k", "min_p", "chat_template_kwargs", "logprobs"}


FAULTS = [
    Status(408),
    Status(500),
    Status(503),
    MidStreamError(),
    Cut(),
    Cut(cleanly=True),
    Text("Given up", finish_reason="abort"),
    Raw([delta(content="No finish reason"), DONE]),
    Raw([b"<html>A login page</html>"]),
    Raw([b"data: {broken\n\n"]),
    Raw([b"data: [1, 2]\n\n"]),
    Raw([delta("stop", content=["not", "text"])]),
]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: type(fault).__name__)
def test_a_passing_fault_is_retried_and_its_text_is_taken_back(stand_in, fault):
    stand_in.queue(fault, "Fine now.")
    shown = []

    answer = reply(stand_in.endpoint(), on_text=shown.append)

    assert answer.text == "Fine now."
    assert shown[shown.index("") + 1 :] in (["Fine", "Fine now."], ["Fine now."])


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: type(fault).__name__)
def test_a_lasting_fault_is_a_server_error(stand_in, fault):
    stand_in.queue(fault, fault, fault)

    with pytest.raises(ModelError) as failure:
        reply(stand_in.endpoint(), attempts=3)

    assert failure.value.reason is StopReason.SERVER_ERROR
    assert len(stand_in.requests) == 3


@pytest.mark.parametrize("code", [307, 400, 401, 404])
def test_a_refusal_is_reported_and_not_sent_again(stand_in, code):
    stand_in.queue(Status(code, message="This model's maximum context length is 8 tokens."))

    with pytest.raises(ModelError, match=f"HTTP {code}: This model's maximum context length"):
        reply(stand_in.endpoint())

    assert len(stand_in.requests) == 1


@pytest.mark.parametrize("stall", [Stall(), Stall("Half a")])
def test_silence_is_a_time_out(stand_in, stall):
    stand_in.queue(stall)

    with pytest.raises(ModelError) as failure:
        reply(stand_in.endpoint(timeout_seconds=0.05), attempts=1)

    assert failure.value.reason is StopReason.TIMEOUT


def test_a_server_that_is_down_is_a_server_error():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"

        with pytest.raises(ModelError, match="the connection failed"):
            reply(Endpoint(url=url, model="any"))


@pytest.mark.parametrize(
    ("retry_after", "wait"),
    [("7", 7), ("86400", client.MAX_WAIT_SECONDS)],
)
def test_waits_as_long_as_the_server_asks_within_reason(stand_in, waits, retry_after, wait):
    stand_in.queue(Status(503, retry_after))

    reply(stand_in.endpoint())

    assert waits[0] == wait


@pytest.mark.parametrize("retry_after", ["0", "Wed, 21 Oct 2015 07:28:00 GMT"])
def test_a_short_retry_after_does_not_hurry_the_attempts(stand_in, waits, retry_after):
    stand_in.queue(*[Status(503, retry_after)] * 3)

    reply(stand_in.endpoint(), attempts=4)

    assert 0 < waits[0] <= waits[1] <= waits[2]


def test_retry_after_may_be_a_date(stand_in, waits):
    tomorrow = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    stand_in.queue(Status(503, tomorrow))

    reply(stand_in.endpoint())

    assert waits[0] == client.MAX_WAIT_SECONDS


def test_backs_off_when_the_server_names_no_usable_wait(stand_in, waits):
    stand_in.queue(Status(503), Status(503, "soon"), Status(503))

    reply(stand_in.endpoint(), attempts=4)

    assert 0 < waits[0] <= waits[1] <= waits[2]
    assert waits[2] >= 2 * waits[0]


@pytest.mark.parametrize(
    "echo",
    [Status(401, message="Bad key sk-secret"), MidStreamError(message="Bad key sk-secret")],
)
def test_the_key_is_sent_and_never_quoted(stand_in, monkeypatch, echo):
    monkeypatch.setenv("MODEL_KEY", "sk-secret\n")
    stand_in.queue(echo)

    with pytest.raises(ModelError, match=r"Bad key \[key\]"):
        reply(stand_in.endpoint(api_key_env="MODEL_KEY"), attempts=1)

    assert stand_in.requests[0].headers["Authorization"] == "Bearer sk-secret"


def test_a_missing_key_is_named_and_nothing_is_sent(stand_in, monkeypatch):
    monkeypatch.delenv("MODEL_KEY", raising=False)

    with pytest.raises(ModelError, match="MODEL_KEY is not set"):
        reply(stand_in.endpoint(api_key_env="MODEL_KEY"))

    assert stand_in.requests == []


def test_reasoning_and_tool_call_fields_are_not_shown(stand_in):
    call_piece = {"index": 0, "function": {"name": "secret", "arguments": '{"broken'}}
    hidden = [delta(reasoning="secret"), delta(reasoning_content="secret")]
    stand_in.queue(Raw([*hidden, delta(tool_calls=[call_piece]), delta("stop", content="Hi.")]))
    shown = []

    assert reply(stand_in.endpoint(), on_text=shown.append).text == "Hi."
    assert set(shown) - {""} == {"Hi."}


def test_markup_split_across_chunks_is_never_shown(stand_in):
    raw = '<think>secret</think>\n\nHi there.<tool_call>{"secret": 1}</tool_call>'
    stand_in.queue(Raw([*(delta(content=character) for character in raw), delta("stop")]))
    shown = []

    assert reply(stand_in.endpoint(), on_text=shown.append).text == "Hi there."
    assert all("Hi there.".startswith(text) for text in shown)


def test_more_replies_stream_at_once_than_a_default_pool_allows(stand_in):
    crowd, resume, begun = 120, threading.Event(), set()
    stand_in.queue(*(Text("Hello all.", resume=resume) for _ in range(crowd)))

    def begin(number):
        begun.add(number)
        if len(begun) == crowd:
            resume.set()

    async def ask(model):
        asked = [
            model.reply(HELLO, Decoding(), on_text=lambda _, n=n: begin(n)) for n in range(crowd)
        ]
        return await asyncio.gather(*asked)

    assert {one.text for one in call(stand_in.endpoint(), ask, attempts=1)} == {"Hello all."}


def test_the_stand_ins_default_reply_tells_models_apart_without_naming_them(stand_in):
    texts = [reply(stand_in.endpoint(name)).text for name in ("single", "verbalized")]

    assert texts == [default_reply("single"), default_reply("verbalized")]
    assert texts[0] != texts[1]
    assert "single" not in texts[0]


def test_a_choice_is_constrained_by_a_schema(stand_in):
    assert choose(stand_in.endpoint()) == Choice("yes", None)

    schema = stand_in.bodies[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["choice"]["enum"] == ["no", "yes"]


def choice_stream(**shares):
    top = [{"token": token, "logprob": math.log(share)} for token, share in shares.items()]
    positions = [{"token": '{"', "top_logprobs": []}, {"token": "yes", "top_logprobs": top}]
    last = {"delta": {"content": '{"choice": "yes"}'}, "finish_reason": "stop"}
    return Raw([event(choices=[last | {"logprobs": {"content": positions}}]), DONE])


def test_a_choices_probabilities_are_shared_among_the_options_alone(stand_in):
    stand_in.queue(choice_stream(yes=0.6, no=0.2, maybe=0.2))

    assert choose(stand_in.endpoint()).probabilities == pytest.approx({"yes": 0.75, "no": 0.25})


def test_no_probabilities_are_made_up_for_options_that_the_server_left_out(stand_in):
    stand_in.queue(choice_stream(yes=0.6, maybe=0.4))

    assert choose(stand_in.endpoint()) == Choice("yes", None)


@pytest.mark.parametrize(
    "text", ["I won't say yes", '{"choice": "perhaps"}', '{"choice": "ye', '["yes"]', "null", ""]
)
def test_an_unreadable_choice_is_asked_for_with_new_seeds_and_then_counted(stand_in, text):
    stand_in.queue(text, text, text)

    with pytest.raises(ModelError) as failure:
        choose(stand_in.endpoint())

    assert failure.value.reason is StopReason.UNREADABLE_SIMULATOR
    assert len({body["seed"] for body in stand_in.bodies}) == 3


@pytest.mark.parametrize(
    "replies",
    [
        [{"text": "Only one", "probability": 1}],
        [{"text": "Negative", "probability": -1}] * 2,
        [{"text": "In words", "probability": "high"}] * 2,
        [{"text": "Not a number", "probability": math.nan}] * 2,
        [{"text": None, "probability": 0.5}] * 2,
        ["No", "probabilities"],
    ],
)
def test_a_malformed_list_of_candidates_is_asked_for_again(stand_in, replies):
    stand_in.queue(json.dumps({"replies": replies}))

    assert list_two(stand_in.endpoint()) == [Candidate("Reply 1.", 0.5), Candidate("Reply 2.", 0.5)]


def test_a_crowds_streams_arrive_whole_and_their_connections_can_be_used_again():
    async def twice():
        async with CrowdModel(tokens=12, seconds_a_token=0.01) as server, Connections() as pool:
            model = pool.model(Endpoint(url=server.url, model="m", timeout_seconds=20))
            shown = [[] for _ in range(2 * CROWD)]
            asked = [{"role": "user", "content": "Hello."}]
            for _ in range(2):
                await asyncio.gather(
                    *(model.reply(asked, Decoding(), on_text=one.append) for one in shown)
                )
            return server, shown

    server, shown = asyncio.run(twice())

    assert server.faults == {None: 4 * CROWD}
    assert {
        text for one in shown for text in one if text.endswith("Goodbye.")
    } == server.finished_replies
