import pytest

from study.common.documents import InvalidDocument, validate
from study.dialogue.endpoint import Endpoint
from study.dialogue.providers import PRESETS
from tests.study.dialogue.test_client import HELLO, reply

SECRET = "sk-0123456789abcdefghij"


def endpoint(**keys):
    return validate(Endpoint, {"url": "http://127.0.0.1:9/v1", "model": "m"} | keys, source="It")


def test_a_request_holds_just_what_the_endpoint_says(stand_in, monkeypatch):
    monkeypatch.setenv("A_KEY", SECRET)
    settings = {
        "provider": "azure",
        "api_key_env": "A_KEY",
        "omit": ["top_p", "stream"],
        "fields": {"reasoning_effort": "low", "provider": {"order": ["a"]}},
        "headers": {"X-Title": "A study"},
    }

    reply(stand_in.endpoint("m", **settings))

    [request] = stand_in.requests
    assert request.body == {
        "model": "m",
        "messages": HELLO,
        "temperature": 0.7,
        "max_completion_tokens": 256 + 4096,
        **settings["fields"],
    }
    sent = [request.headers[name] for name in ("api-key", "Authorization", "X-Title")]
    assert sent == [SECRET, None, "A study"]


def test_a_stored_endpoint_does_not_change_when_its_preset_does(monkeypatch):
    stored = endpoint(provider="openrouter").model_dump(mode="json")
    later = {"omit": ["seed"], "fields": {"a": 1}, "reasoning_tokens": 1, "dialect": "vllm"}
    monkeypatch.setitem(PRESETS, "openrouter", PRESETS["openrouter"]._replace(keys=later))

    assert endpoint(**stored).model_dump(mode="json") == stored


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"provider": "opnai"}, "provider: Input should be 'openai'"),
        ({"provider": ["openai"]}, "provider: Input should be 'openai'"),
        ({"omit": ["temprature"]}, "Did you mean 'temperature'"),
        ({"omit": ["messages"]}, "'messages' can't be omitted"),
        ({"omit": ["max_tokens", "max_completion_tokens"]}, "a reply needs a limit"),
        ({"fields": {"model": "other"}}, "sets 'model' itself"),
        ({"fields": {"messages": []}}, "sets 'messages' itself"),
        ({"fields": {"temperature": 1}}, "Set it under `decoding`"),
        ({"fields": {"top_k": 5}, "omit": ["top_k"]}, "both added and omitted"),
        ({"fields": {"a": float("nan")}}, "finite numbers"),
        ({"fields": {"a": "x" * 5000}}, "limit of 4,000"),
        ({"fields": {"source": {"api_key": "hunter2"}}}, "looks like a key"),
        ({"fields": {"note": SECRET}}, "looks like a key"),
        ({"headers": {"authorization": "hunter2"}}, "looks like a key"),
        ({"headers": {"x-goog-api-key": "hunter2"}}, "looks like a key"),
        ({"headers": {"X-Auth-Token": "hunter2"}}, "looks like a key"),
        ({"headers": {"X-Gateway": "Bearer hunter2"}}, "looks like a key"),
        ({"headers": {"X-Gateway": "hunter2"}, "key_header": "x-gateway"}, "looks like a key"),
        ({"headers": {"X-Title": "a\r\nb: c"}}, "one line"),
        ({"headers": {"Host": "elsewhere"}}, "sets the header Host itself"),
        ({"headers": {"x-conversation-id": "one"}}, "itself"),
        ({"headers": f"api-key: {SECRET}"}, "must be a table"),
        ({"key_header": SECRET}, "looks like a key"),
    ],
)
def test_a_bad_setting_is_explained_and_no_key_is_quoted(keys, message):
    with pytest.raises(InvalidDocument, match=message) as refusal:
        endpoint(**keys)

    assert not any(secret in str(refusal.value) for secret in (SECRET, "hunter2"))
