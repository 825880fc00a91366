import pytest

from study.common.errors import UserError
from study.protocol.load import open_protocol
from study.protocol.schema import STORED, Protocol
from tests.support.cli import sim2human
from tests.support.protocols import protocol_data, write_protocol

QUESTION = {"name": "q", "kind": "likert", "prompt": "Well?", "low": "No", "high": "Yes"}
CHOICE = {"name": "c", "kind": "choice", "prompt": "Which?", "options": ["a", "b"], "answer": "a"}


def chat_protocol(**changes):
    return protocol_data(built_in="chat", **changes)


def with_arm_prompt(prompt, **changes):
    data = chat_protocol(**changes)
    data["arms"][0]["prompt"] = prompt
    return data


def test_the_check_names_every_place_that_has_an_unknown_placeholder(tmp_path):
    data = with_arm_prompt("{task_promt} Be brief.")
    data["chat"] |= {"prompt": "{task_prompt}", "greeting": "Hello {name}!"}
    data["pages"] |= dict.fromkeys(("title", "consent", "instructions", "debrief"), "{pay}")
    data["survey"].append(QUESTION | {"prompt": "Was {agent} kind?", "high": "{most}"})
    data |= {
        "scenarios": [{"name": "s", "brief": "You are {persona}."}],
        "comprehension": [CHOICE | {"options": ["a", "{charity}"]}],
        "questionnaire": [QUESTION | {"low": "{least}"}],
        "ratings": [QUESTION | {"name": "r", "prompt": "{who}?"}],
        "rating_instructions": "Rate {n} chats.",
    }
    last = len(data["survey"])

    result = sim2human("study", "check", write_protocol(tmp_path, data), "--offline")

    assert result.status == 1
    told = " ".join(result.stderr.split())
    for place in (
        "arms[1].prompt: {task_promt}",
        "chat.prompt: {task_prompt}",
        "chat.greeting: {name}",
        *(f"pages.{key}: {{pay}}" for key in ("title", "consent", "instructions", "debrief")),
        f"survey[{last}].prompt: {{agent}}",
        f"survey[{last}].high: {{most}}",
        "scenarios[1].brief: {persona}",
        "comprehension[1].options: {charity}",
        "questionnaire[1].low: {least}",
        "ratings[1].prompt: {who}",
        "rating_instructions: {n}",
    ):
        assert place in told


@pytest.mark.parametrize(
    "placeholder",
    ["{{task_prompt}}", "{{ name }}", "{first name}", "{user.age}", "{pay:.2f}", "${e://Field/x}"],
)
def test_other_tools_placeholders_are_refused_unless_they_are_listed(tmp_path, placeholder):
    data = with_arm_prompt(f"Say {placeholder} now.")

    with pytest.raises(UserError, match="literal_braces") as refusal:
        open_protocol(write_protocol(tmp_path, data))

    assert placeholder in str(refusal.value)
    listed = open_protocol(write_protocol(tmp_path, data | {"literal_braces": [placeholder]}))
    assert listed.protocol.arms[0].prompt == f"Say {placeholder} now."
    assert Protocol.model_validate(data, context=STORED).arms == listed.protocol.arms


def test_json_and_other_braces_need_no_escaping(tmp_path):
    prompt = '{task_prompt} Reply as {"a": {"b": [1, 2]}, "c": {}}, pick from {1, 2}, match \\d{3}.'

    file = open_protocol(write_protocol(tmp_path, with_arm_prompt(prompt)))

    assert file.protocol.arms[0].prompt == prompt
