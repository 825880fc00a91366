"""A tool task, and a model to go with it, small enough to learn in a second or two."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from study.dialogue.episode import ToolCall
from study.dialogue.task import OPENING_CUE, Limits, Measure, Scenario, Solution, Task
from study.dialogue.tools import spec
from training.model.tool_prompts import folded

END = "<|end|>"
RESULT = "#@#"


def switch(records, to: str):
    """Turn the lamp on or off."""
    records.edit("lamps", "hall")["state"] = to
    return RESULT


def switch_call(to):
    return ToolCall("switch", json.dumps({"to": to}))


class Lamp(Task):
    """Its solutions turn the lamp on and off equally often, and only on is rewarded."""

    name = "lamp"
    greeting = "Hello."
    stop_markers = ("###STOP###",)
    limits = Limits(min_user_messages=1, max_user_messages=2, model_calls_for_a_reply=3)
    measures = {"lit": Measure("Lit", 0, 1, binary=True)}  # noqa: RUF012

    def scenarios(self, split):
        return [Scenario(f"{split}-{to}", "Dark.") for to in ("on", "off")]

    def prompt(self, role, scenario):
        return f"Be the {role}."

    def tools(self, scenario):
        return [switch]

    def tables(self, scenario):
        return {"lamps": {"hall": {"state": "off"}}}

    def score(self, scenario, events, reason):
        return {"lit": float(self.records(scenario, events).read("lamps", "hall")["state"] == "on")}

    def solution(self, scenario):
        return Solution((switch_call(scenario.id.partition("-")[2]),), "Done.")


def tokenizer(template=None):
    """Bytes, with `<tool_call>` as a special token and each fixed passage as one token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens([END, "<tool_call>", "</tool_call>", "<|im_start|>", "<|im_end|>"])
    [system, _] = folded([{"role": "user", "content": "?"}], [spec(switch)])
    passages = ['{"name": "switch", "arguments": {"to": "', 'on"}}', 'off"}}', " Done."]
    inner.add_tokens([*passages, system["content"], OPENING_CUE, "<lookup>"])
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=END, chat_template=template)


def save_model(folder):
    words = tokenizer()
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(words),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=1024,
        # An adapter can't change the output rows, so they must start far apart.
        initializer_range=0.4,
        bos_token_id=None,
        eos_token_id=words.eos_token_id,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
