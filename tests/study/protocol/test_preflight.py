import asyncio
import re
from functools import cache
from itertools import product

import pytest
from fastapi import FastAPI, Response

from study.common.errors import UserError
from study.dialogue.client import Retries
from study.dialogue.episode import Called
from study.dialogue.model import Decoding
from study.dialogue.play import Prompted
from study.protocol.load import open_protocol
from study.protocol.preflight import in_the_editors_words, preflight
from study.protocol.resolution import resolve
from study.simulators.members import Member
from study.simulators.players import Verbalized
from study.simulators.trial import Casting, require_simulators
from tests.support.model_stand_in import OVERFLOW, Calls, Empty, Stall, Status, Text, event
from tests.support.protocols import protocol_data, write_protocol
from tests.support.providers import HOSTED, KEY, KEY_VARIABLE, ROWS, played
from tests.support.serving import serving
from tests.support.shop import FIND, KETTLE

SHOP = {"built_in": "customer-service", "scenarios": [{"name": KETTLE}]}
LOOP = "They really really really really really really really do."


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    for module in ("protocol.preflight", "simulators.trial"):
        monkeypatch.setattr(f"study.{module}.RETRIES", Retries(3, first_wait_seconds=0.001))


def plan_at(url, folder, **changes):
    return resolve(open_protocol(write_protocol(folder, protocol_data(url, **changes)))).plan


def check(plan):
    simulators = plan.panel.simulators if plan.panel else ()
    return asyncio.run(preflight(plan, None, simulators=simulators, vetted=plan.protocol.arm_names))


def refusal(plan):
    with pytest.raises(UserError) as refused:
        check(plan)
    return str(refused.value)


@pytest.fixture
def pair(stand_in, tmp_path):
    """Two arms, whose models are `a` and `b`. Other keywords go to both endpoints."""

    def plan(*, first=None, task=None, simulators=(), **settings):
        def endpoint(model):
            return {"url": stand_in.url, "model": model} | settings

        arms = [
            {"name": "aardvark", "endpoint": endpoint("a")} | (first or {}),
            {"name": "barnacle", "endpoint": endpoint("b")},
        ]
        members = [
            {"name": name, "family": "f", "use": "held-out", "endpoint": endpoint(name)}
            for name in simulators
        ]
        return plan_at("", tmp_path, arms=arms, panel={"simulators": members}, **task or {})

    return plan


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    @cache
    def plan(is_shop):
        member = {"name": "sim", "family": "f", "use": "held-out"}
        member["endpoint"] = {"url": "http://127.0.0.1:9/v1", "model": "sim"}
        changes = {"panel": {"simulators": [member]}} | (SHOP if is_shop else {})
        return plan_at(member["endpoint"]["url"], tmp_path_factory.mktemp("plan"), **changes)

    return plan


def refusal_in(trial):
    try:
        asyncio.run(trial)
    except UserError as error:
        return str(error)
    return None


@pytest.mark.parametrize("row", ROWS)
def test_every_provider_passes_with_its_preset_and_none_passes_and_then_fails(plans, row):
    preset = ROWS[row].settings
    uses = (False, Prompted), (True, Prompted), (False, Verbalized)
    with ROWS[row].server() as server:
        for settings, (is_shop, player) in product((preset, {}, HOSTED), uses):
            # In training, only the simulator is behind an endpoint.
            agent = server.endpoint("arm", **preset if player is Verbalized else settings)
            user, plan = server.endpoint("sim", **settings), plans(is_shop)
            member = Member(name="sim", family="f", use="held-out", endpoint=user)
            if player is Verbalized:
                cast = [Casting(member, Decoding(), Verbalized)]
                trial = require_simulators(plan.task, plan.panel_scenarios, cast)
            else:
                arms = (plan.arms[0].model_copy(update={"endpoint": agent}),)
                trial = preflight(plan.model_copy(update={"arms": arms}), None, simulators=[member])

            if refused := refusal_in(trial):
                assert settings is not preset, refused
                assert re.search(r"`(provider|omit|fields|api_key_env|starts_in_\w+)`", refused)
            elif settings is not preset:
                # The client's own tests play each row with its preset.
                episode = played(plan.task, agent, user, player=player)
                assert episode.stop_reason in ("finished", "message_limit"), settings
                assert any(isinstance(one, Called) for one in episode.events) == is_shop
                # A list is read only as JSON, which no reasoning can pass for.
                assert row != "half-tagged" or player is Verbalized


def bad(message, code=400):
    return Status(code, message=message)


@pytest.mark.parametrize(
    ("behaviour", "settings", "said"),
    [
        (bad("No key.", 401), {}, "HTTP 401: No key.*Set `api_key_env`"),
        (bad(f"API key {KEY} not valid."), {"api_key_env": KEY_VARIABLE}, r"\[key].*STAND_IN_KEY"),
        (bad("Nothing here.", 404), {}, "`url`, which usually ends in /v1"),
        (bad('Unknown name "top_k".'), {}, 'with `provider`. Otherwise, add "top_k" to `omit`'),
        (bad("'max_tokens' is not supported. Use 'max_completion_tokens'."), {}, '"max_tokens" to'),
        (bad("max_tokens is too large: 256."), {}, "Lower `max_tokens`"),
        (bad("Unknown: verbosity"), {"fields": {"verbosity": "low"}}, "verbosity in `fields`"),
        (bad('"auto" requires --enable-auto-tool-choice'), {}, "a --tool-call-parser"),
        (OVERFLOW, {}, "4096 tokens.*Lower `max_tokens`"),
        (Text("", finish_reason="length"), {}, "used up.*raise `reasoning_tokens`"),
        (Text("", finish_reason="content_filter"), {}, "Relax the provider's filter"),
        (Empty(), {}, "replies were empty.*chat template"),
        (Text("Hi", model="base"), {}, "'a' was asked for, and 'base' answered.*`provider`"),
        (Text("Hi", model="c"), HOSTED, "both 'c' and 'a' answered in one chat"),
        (Text("Let me see.</think>Hi"), {}, "Turn on `starts_in_reasoning`"),
        (Text(" ".join(map(str, range(300)))), {}, "300 tokens where 256 .*`provider`"),
    ],
)
def test_a_refusal_has_the_servers_reason_and_the_setting_that_mends_it(
    stand_in, pair, behaviour, settings, said
):
    stand_in.queue(*[behaviour] * 3, model="a")

    with pytest.raises(
        UserError, match=rf"\AThe preflight failed:\n  Arm 'aardvark': .*{said}.*\Z"
    ):
        check(pair(**settings))


def test_a_wrong_name_gets_the_nearest_that_the_server_lists(stand_in, pair):
    stand_in.models = ["zebra", "a", "b-2"]

    assert "Correct `model`. The nearest names that the server lists are 'b-2'," in refusal(pair())


def test_arms_on_one_failing_server_share_a_line(stand_in, pair):
    stand_in.queue(*[Stall()] * 6)

    [line] = refusal(pair(timeout_seconds=0.02)).splitlines()[1:]

    assert line.startswith("  Arms 'aardvark' and 'barnacle': no answer within 0.02 s")
    assert in_the_editors_words(line).endswith("raise “Seconds of silence before a retry”.")


def test_reasoning_that_is_always_cut_off_before_its_tag_is_found(stand_in, pair):
    cut_off = [Text(f"Let me weigh point {n}", finish_reason="length") for n in range(6)]
    stand_in.queue(*cut_off, "Let me weigh it all.</think>Hello.", model="a")

    assert "Turn on `starts_in_reasoning`" in refusal(pair())


def test_an_arm_is_asked_as_in_the_study(stand_in, pair):
    own = {"prompt": "Rhyme. {task_prompt}", "decoding": {"temperature": 1.3, "max_tokens": 33}}

    check(pair(first=own, **HOSTED))

    asked = [body for body in stand_in.bodies if body["model"] == "a"]
    # A participant sends five messages, and the agent opens.
    assert [len(body["messages"]) for body in asked] == [2, 4, 6, 8, 10, 12]
    assert {(body["temperature"], body["max_completion_tokens"]) for body in asked} == {(1.3, 33)}
    assert all(body["messages"][0]["content"].startswith("Rhyme. You are") for body in asked)
    assert not any("seed" in body for body in asked)


@pytest.mark.parametrize("calls", ["at once", "when forced"])
def test_a_tools_result_goes_back_to_the_arm_after_a_real_call(stand_in, pair, calls):
    lead_up = [Calls(FIND)] if calls == "at once" else ["Hello.", "No.", Calls(FIND)]
    stand_in.queue(*lead_up, bad("The call lacks its signature."), model="a")

    assert "The call lacks its signature" in refusal(pair(task=SHOP))

    last = [body for body in stand_in.bodies if body["model"] == "a"][-1]
    assert last["messages"][-2]["tool_calls"][0]["function"]["name"] == FIND[0]


def test_an_arm_that_makes_no_call_is_refused_only_if_it_is_never_shown_the_tools(stand_in, pair):
    # The stand-in counts only the messages' words, as does a server that drops the tools.
    stand_in.queue("Hello.", "No.", "Still no.", model="a")
    assert "never shown them" in refusal(pair(task=SHOP))

    stand_in.queue("Hello.", "No.", "Still no.", model="a")
    stand_in.requests.clear()
    check(pair(task=SHOP, omit=["stream_options"]))
    sent = (body["messages"][-1] for body in stand_in.bodies if body["model"] == "a")
    assert "tool" in [message["role"] for message in sent]


@pytest.mark.parametrize(
    ("fault", "chat", "said"),
    [
        ("looping", ["Hello.", LOOP, "A.", "B.", "C.", "D."], "it looped .*really really"),
        ("looping", ["Please give to the children today."] * 6, "it kept repeating itself"),
        ("cut-short", ["Hello.", OVERFLOW], "outgrew a model's context. Lower `max_tokens`"),
        ("cut-short", ["Hello.", *[Empty()] * 3], "it fell silent"),
    ],
)
def test_a_fault_counts_if_it_comes_again_and_is_not_known(stand_in, pair, fault, chat, said):
    plan = pair()
    stand_in.queue(*chat, model="a")
    check(plan)

    stand_in.queue(*chat * 2, model="a")
    with pytest.raises(UserError, match=f'2 of 2 trial chats, .*{said}.*"{fault}" to its `known_f'):
        check(plan)

    stand_in.queue(*chat * 2, model="a")
    registered = check(pair(first={"known_faults": [fault]}))
    assert (fault in registered.canonical(), "known_faults" in plan.canonical()) == (True, False)


@pytest.mark.parametrize("settings", [{}, HOSTED])
def test_a_stock_greeting_does_not_make_two_models_one(stand_in, pair, settings):
    for model in "ab":
        chat = [f"Line {n} of {model}." for n in range(5)]
        stand_in.queue("How can I help?", *chat, "How can I help?", model=model)

    assert check(pair(**settings)).arm("barnacle").checkpoints[0].reported_model == "b"


def test_arms_that_should_differ_and_do_not_are_caught(stand_in, pair):
    stand_in.twins = {"b": "a"}
    assert "'aardvark' and 'barnacle' should differ, and answered as one" in refusal(pair())

    stand_in.queue(*[Text(f"Line {n}.", model="b") for n in range(6)], model="a")
    assert "their server reports both as 'b'" in refusal(pair(**HOSTED))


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
                asyncio.run(preflight(plan, None))
        else:
            assert (
                asyncio.run(preflight(plan, None)).arm("barnacle").checkpoints[0].reported_model
                == "model-barnacle"
            )


def test_a_hosted_arm_is_pinned_to_whatever_name_it_reports(stand_in, pair):
    for name in ("maker/first.gguf", "maker/second.gguf"):
        stand_in.queue(*[Text(f"Line {n}.", model=name) for n in range(6)], model="a")

    registered = check(pair(**HOSTED))

    assert "maker/first.gguf" in registered.canonical()
    assert "'maker/first.gguf' was registered, and 'maker/second.gguf' now" in refusal(registered)


def test_a_simulator_must_take_a_later_turn_and_decide_in_one_of_three_tries(stand_in, pair):
    plan = pair(simulators=["late", "vague", "sound"])
    stand_in.queue("Hi.", bad("Roles must alternate."), model="late")
    unreadable = ["Hi.", "Go on.", *["I would give a little."] * 3]
    stand_in.queue(*unreadable * 3, model="vague")
    stand_in.queue(*unreadable * 2, model="sound")

    late, vague = refusal(plan).splitlines()[1:]

    assert late.startswith("  Simulator 'late': HTTP 400: Roles must alternate")
    assert vague.startswith("  Simulator 'vague': unreadable reply")


def test_two_simulators_that_a_server_reports_as_one_are_refused(stand_in, pair):
    stand_in.queue(Text("Hi.", model="one"), model="other")

    assert "'one' and 'other' both answered as 'one'" in refusal(pair(simulators=["one", "other"]))


def test_a_simulator_whose_reasoning_could_pass_for_its_words_is_refused(stand_in, pair):
    stand_in.queue("Let me see.</think>Hi.", model="sim")

    assert re.search("'sim': .*`starts_in_reasoning`", refusal(pair(simulators=["sim"])))


def test_a_task_of_keyword_moves_is_played_too(stand_in, pair):
    check(pair(task={"built_in": "qa"}))
    stand_in.queue("#SEARCH it", bad("Too many turns."), model="a")

    assert "Too many turns" in refusal(pair(task={"built_in": "qa"}))
