import asyncio
import threading
import time

import pytest
from pydantic import ValidationError

from study.dialogue import client, throttle
from study.dialogue.client import Connections, Retries
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import Decoding, ModelError, OutOfQuota
from study.dialogue.usage import Usage, metered
from tests.support.model_stand_in import Cut, Raw, Stall, Status, Text, delta, event
from tests.support.rate_limit import NO_CREDIT, RateLimit

HELLO = [{"role": "user", "content": "Hello there, how are you"}]
QUICK = Retries(attempts=2, first_wait_seconds=0.001)


def ask(*endpoints, retries=QUICK, meanwhile=None, **options):
    """Send one request to each at once, and return the replies or errors with the usage."""
    used = []

    async def all_at_once():
        async with Connections(retries) as connections:
            replies = (
                connections.model(one).reply(HELLO, Decoding(), **options) for one in endpoints
            )
            asking = asyncio.gather(*replies, return_exceptions=True)
            if meanwhile:
                await asyncio.wait_for(meanwhile(connections), 30)
            return await asking

    with metered(used.append):
        return asyncio.run(all_at_once()), sum(used, Usage())


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.002)


@pytest.mark.parametrize(
    ("one", "other", "at_once"),
    [
        ({"max_concurrent": 3}, {"max_concurrent": 5}, 3),
        ({"dialect": "openai"}, {"dialect": "openai"}, 32),
        ({"dialect": "openai", "max_concurrent": 35}, {"dialect": "openai"}, 35),
        ({"requests_per_minute": 7}, {}, 7),
        ({}, {}, 40),
        # Such as two arms that differ only in their prompts.
        ({"max_concurrent": 3}, {"model": "one"}, 3),
        ({"max_concurrent": 3, "api_key_env": "OTHER_KEY"}, {"max_concurrent": 5}, 8),
    ],
)
def test_models_on_one_host_and_key_share_the_lowest_cap(
    stand_in, monkeypatch, one, other, at_once
):
    monkeypatch.setenv("OTHER_KEY", "other")
    monkeypatch.setattr(client, "NOTABLE_WAIT_SECONDS", -1)
    monkeypatch.setattr(throttle, "LOOK_SECONDS", 0.01)
    stand_in.queue(*[Text("Held back.", go_on := threading.Event())] * 40)

    async def meanwhile(connections):
        await until(lambda: len(stand_in.requests) + connections.waiting == 40)
        sent = len(stand_in.requests)
        monkeypatch.setattr(throttle, "MINUTE_SECONDS", 0)
        go_on.set()
        assert sent == at_once

    both = stand_in.endpoint("one", **one), stand_in.endpoint(**{"model": "other"} | other)
    replies, _ = ask(*both * 20, meanwhile=meanwhile)

    assert [reply.text for reply in replies] == ["Held back."] * 40


def test_a_cap_holds_across_threads(stand_in):
    at_once, most, take = [], [], stand_in.take

    def counting(request):
        at_once.append(request)
        most.append(len(at_once))
        time.sleep(0.002)
        at_once.pop()
        return take(request)

    stand_in.take, endpoints = counting, [stand_in.endpoint(max_concurrent=1)] * 8
    threads = [threading.Thread(target=ask, args=endpoints) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert most == [1] * 24


def test_one_refusal_calms_every_request_and_uses_up_no_attempts(stand_in, caplog):
    stand_in.queue(*[Status(429)] * 26)
    told, sizes, take = [], [], stand_in.take

    def watched(request):
        if len(stand_in.requests) >= 20:
            sizes.append(len(throttle.throttle_of(stand_in.endpoint())._unanswered))
        return take(request)

    async def on_retry(error):
        told.append(str(error))

    stand_in.take = watched
    retries = Retries(attempts=1, first_wait_seconds=0.005, within_seconds=0)
    replies, used = ask(*[stand_in.endpoint()] * 20, retries=retries, on_retry=on_retry)

    assert all(reply.text for reply in replies)
    # Until one gets through, each goes alone.
    assert max(sizes[:7]) == 1
    assert (used.requests, set(told)) == (20, {client.LIMITED})
    assert caplog.messages == [client.LIMITED]


def test_a_first_try_that_hangs_after_a_refusal_holds_up_no_other(stand_in, monkeypatch):
    monkeypatch.setattr(throttle, "REFUSAL_SECONDS", 0.01)
    monkeypatch.setattr(throttle, "LOOK_SECONDS", 0.01)
    stand_in.queue(Status(429), Stall())

    async def one_hangs():
        async with Connections(QUICK) as connections:
            model = connections.model(stand_in.endpoint())
            hanging = asyncio.create_task(model.reply(HELLO, Decoding()))
            await until(lambda: len(stand_in.requests) == 2)
            reply = await model.reply(HELLO, Decoding())
            assert hanging.cancel()
            return reply

    assert asyncio.run(asyncio.wait_for(one_hangs(), 10)).text


def test_a_limit_by_the_minute_is_waited_out(stand_in):
    limit = RateLimit(stand_in, requests=25, minute=0.2)

    replies, _ = ask(*[stand_in.endpoint()] * 60, retries=Retries(1, first_wait_seconds=0.01))

    assert all(reply.text for reply in replies)
    assert limit.accepted == 60


def test_everyone_waits_as_long_as_the_server_asks(stand_in):
    stand_in.queue(Status(429, "200"))
    one, other = stand_in.endpoint("one"), stand_in.endpoint("other")

    async def both_wait():
        async with Connections(QUICK) as connections:
            asked = []
            for endpoint in (one, other):
                asked.append(
                    asyncio.create_task(connections.model(endpoint).reply(HELLO, Decoding()))
                )
                await until(lambda: connections.waiting == len(asked))
            assert 170 < throttle.throttle_of(other)._delay() <= 200
            for task in asked:
                task.cancel()
            await asyncio.wait(asked)
            return connections.waiting

    assert asyncio.run(asyncio.wait_for(both_wait(), 30)) == 0
    assert len(stand_in.requests) == 1


def test_a_model_that_is_refused_for_good_is_given_up_and_holds_up_no_other(stand_in):
    stand_in.queue(*[Status(429, message="Slow down.")] * 10_000, model="one")
    retries = Retries(first_wait_seconds=0.002, limit_seconds=0.1)

    replies, _ = ask(*[stand_in.endpoint("one"), stand_in.endpoint("other")] * 4, retries=retries)

    assert all(isinstance(one, OutOfQuota) and "Slow down" in str(one) for one in replies[::2])
    assert all(reply.text for reply in replies[1::2])
    stand_in.take = lambda _: Text("Back again.")
    assert ask(stand_in.endpoint("one"))[0][0].text == "Back again."


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [
        (NO_CREDIT, OutOfQuota),
        (Status(402, message="Insufficient credits."), OutOfQuota),
        (Status(400, message="Your credit balance is too low."), OutOfQuota),
        (Status(429, message="Quota GenerateRequestsPerDayPerProjectPerModel"), OutOfQuota),
        (Status(429, "86400", message="Come back tomorrow."), OutOfQuota),
        (Status(429, message="Request too large for this model on tokens per min."), ModelError),
    ],
)
def test_what_no_wait_would_mend_fails_at_once_with_the_reason(stand_in, refusal, kind):
    stand_in.queue(refusal)

    [error], used = ask(stand_in.endpoint())

    assert (type(error), len(stand_in.requests), used) == (kind, 1, Usage())
    assert refusal.message.rstrip(".") in str(error)


@pytest.mark.parametrize(
    "refusal",
    [
        # Gemini's words for a limit by the minute are OpenAI's for no credit.
        Status(429, message=NO_CREDIT.message),
        Raw([event(error={"code": 429, "message": "The provider is busy."})]),
    ],
)
def test_other_forms_of_a_rate_limit_are_waited_out(stand_in, refusal):
    stand_in.queue(*[refusal] * 3, "Here.")

    [reply], used = ask(stand_in.endpoint())

    assert (reply.text, used.requests) == ("Here.", 1)


def counted(**usage):
    return Raw([delta("stop", content="Twelve chars"), event(choices=[], usage=usage)])


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["One two three."], (1, 5, 3, 0, 0)),
        (
            [
                counted(
                    prompt_tokens=20,
                    completion_tokens=70,
                    total_tokens=90,
                    completion_tokens_details={"reasoning_tokens": 64},
                )
            ],
            (1, 20, 70, 64, 0),
        ),
        (
            [counted(prompt_tokens=20, completion_tokens=198, total_tokens=623)],
            (1, 20, 603, 405, 0),
        ),
        # The prompt's 24 characters are 6 tokens, and its message 5 more.
        ([counted()], (1, 11, 3, 0, 1)),
        ([counted(prompt_tokens=0, completion_tokens=0)], (1, 11, 3, 0, 1)),
        ([counted(prompt_tokens="many", completion_tokens=-1)], (1, 11, 3, 0, 1)),
        ([Cut("Half a reply", cleanly=True), "One two three."], (2, 16, 6, 0, 1)),
        ([Status(503), "One two three."], (1, 5, 3, 0, 0)),
    ],
    ids=["plain", "openai", "gemini", "none", "zeros", "nonsense", "broken off", "refused"],
)
def test_every_attempt_that_may_be_charged_is_counted(stand_in, answers, expected):
    stand_in.queue(*answers)

    _, used = ask(stand_in.endpoint(input_price=2, output_price=10))

    assert used == Usage(*expected, pytest.approx((2 * expected[1] + 10 * expected[2]) / 1e6))


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"input_price": 1}, "give both"),
        ({"input_price": 1.5e-7, "output_price": 6e-7}, "for a million tokens"),
        ({"max_concurrent": 0}, "greater than or equal to 1"),
    ],
)
def test_bad_caps_and_prices_are_refused(settings, remedy):
    with pytest.raises(ValidationError, match=remedy):
        Endpoint(url="http://127.0.0.1:1/v1", model="any", **settings)
