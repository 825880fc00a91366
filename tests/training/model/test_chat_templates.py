"""A given reply is spelt as its template's finished turn has it, or the template is refused."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from study.common.errors import UserError
from tests.support.lamp_task import END, tokenizer
from tests.training.model.test_tool_prompts import published
from training.model.backbone import Backbone
from training.model.tokens import ChatTokens


def template(opening="", ending=END):
    return (
        "{% for one in messages %}[{{ one.role }}]{{ one.content }}" + ending + "{% endfor %}"
        "{% if add_generation_prompt %}[assistant]" + opening + "{% endif %}"
    )


def chat_tokens(text):
    words = tokenizer(text)
    return ChatTokens(words, words.encode("<|im_end|>"))


# As in Gemma 4's, an empty block of thought; as in DeepSeek-R1's, one that is left open.
@pytest.mark.parametrize("opening", ["[thought][/thought]", "<think>"])
def test_a_generation_prompt_that_the_finished_turn_lacks_is_refused(opening, tmp_path):
    with pytest.raises(UserError, match="in its generation prompt, and not in a finished turn"):
        chat_tokens(template(opening)).reply("0.25")

    # The folder has no weights, so the refusal comes before they are read.
    tokenizer(template(opening)).save_pretrained(tmp_path)
    with pytest.raises(UserError) as refusal:
        Backbone.load(str(tmp_path))
    assert f"The chat template of {tmp_path} has {opening!r}" in str(refusal.value)


def test_a_turn_that_ends_with_no_stop_token_is_refused():
    with pytest.raises(UserError, match="none of the model's stop tokens"):
        chat_tokens(template(ending="")).reply("0.25")


@pytest.mark.parametrize("name", ["qwen3", "qwen3_instruct_2507", "smollm2"])
def test_a_sound_template_gives_the_reply_and_its_stop_token(name):
    tokens = chat_tokens(published(name))
    tokens.check_template()

    assert tokens.reply("0.25") == tokens.encode("0.25<|im_end|>")
    assert tokens.decode(tokens.reply("a</think>b")) == "a< /think>b"


def test_a_reply_does_not_gain_the_space_that_sentencepiece_puts_before_a_text():
    letters = sorted(set("▁[user]?[assistant]0.25"))
    inner = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    words = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=END, chat_template=template())

    assert words.convert_ids_to_tokens(ChatTokens(words, []).reply("0.25")) == [*"0.25", END]
