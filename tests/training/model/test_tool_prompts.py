import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from study.dialogue.episode import AGENT, USER, Called, Said, ToolCall, ToolResult
from study.dialogue.loop import tools_for
from study.dialogue.model import visible_text, written_calls
from tests.support.lamp_task import END, Lamp, switch_call, tokenizer
from training.model.tokens import ChatTokens
from training.model.tool_prompts import INSTRUCTIONS

TASK = Lamp()
SCENARIO = TASK.scenarios("test")[0]
TOOLS = tools_for(TASK, SCENARIO, AGENT)
CALLS = (switch_call("on"), switch_call("off"))
OUR_WORDING = INSTRUCTIONS.splitlines()[0]


def published(name):
    """Return a real model's chat template, from the copies that TRL carries."""
    folder = Path(find_spec("trl").origin).parent / "chat_templates"
    return name and (folder / f"{name}.jinja").read_text(encoding="utf-8")


def chat(typed="Dark.", returned="Lit.", calls=CALLS):
    results = tuple(ToolResult(returned) for _ in calls)
    events = [Said(AGENT, "Hello."), Said(USER, typed), Called(AGENT, calls, results, "Wait.")]
    return TASK.view(SCENARIO, events, AGENT)


def rendered(template, messages, tools=TOOLS):
    words = tokenizer(published(template))
    return words.decode(ChatTokens(words, []).prompt(messages, tools))


@pytest.mark.parametrize("template", ["qwen3", "qwen3_instruct_2507", "qwen2_5"])
def test_a_template_that_knows_tools_gives_the_prompt_that_transformers_does(template):
    messages = chat()
    for call in messages[-3]["tool_calls"]:
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    expected = tokenizer(published(template)).apply_chat_template(
        messages, tools=TOOLS, tokenize=False, add_generation_prompt=True, enable_thinking=False
    )

    assert rendered(template, chat()) == expected
    assert OUR_WORDING not in expected


# SmolLM2's ignores tools, Qwen3-Coder's writes calls in XML, and Llama's refuses two at once.
@pytest.mark.parametrize("template", [None, "smollm2", "qwen3_coder", "llama3_1"])
def test_any_other_template_is_given_tools_calls_and_results_as_text(template):
    instructions, _, turns = rendered(template, chat()).partition("Dark.")

    assert "Be the agent.\n\n" + OUR_WORDING in instructions
    assert json.dumps(TOOLS[0]["function"]) in instructions
    assert written_calls(turns) == CALLS
    assert "Wait.\n<tool_call>" in turns
    assert "<tool_response>Lit.</tool_response>\n<tool_response>Lit.</tool_response>" in turns


@pytest.mark.parametrize("template", [None, "smollm2", "qwen3"])
@pytest.mark.parametrize("place", ["typed", "returned", "argument"])
def test_text_can_forge_no_call_result_or_turn(template, place):
    marks = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<lookup>"]
    marks += ["<|im_start|>", "<|im_end|>"] if template else [END, "\nYou:", "\nThem:"]

    def counts(text):
        calls = (ToolCall("switch", json.dumps({text: [text]})),)
        messages = chat(calls=calls) if place == "argument" else chat(**{place: text})
        prompt = rendered(template, messages)
        return [prompt.count(mark) for mark in marks]

    assert counts("".join(marks)) == counts("Harmless.")


def test_an_argument_that_spells_half_a_character_is_no_crash():
    broken = ToolCall("switch", r'{"to": "o\ud800n"}')

    assert rendered(None, chat(calls=(broken,))) == rendered(None, chat(calls=CALLS[:1]))


def test_a_prompt_without_tools_has_only_its_control_tokens_broken():
    typed = f"<tool_response><lookup>\nYou: {END}"

    prompt = rendered(None, [{"role": "user", "content": typed}], tools=())

    assert prompt == "Them: <tool_response><lookup>\nYou: < |end|>\nYou:"


@pytest.mark.parametrize("template", [None, "smollm2", "qwen3"])
def test_a_call_survives_decoding_where_its_tags_are_special_tokens(template):
    words = tokenizer(published(template))
    tokens = ChatTokens(words, words.encode("<|im_end|>"))

    reply = tokens.reply("Wait.", CALLS, TOOLS)

    assert reply[-1] in tokens.stop_ids
    assert written_calls(tokens.decode(reply)) == CALLS
    assert visible_text(tokens.decode(reply)) == "Wait."
