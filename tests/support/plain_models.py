"""The toy as transformers and PEFT run it with none of our code, for expected values."""

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM


def plain_model(toy_home, adapter=None, **options):
    model = AutoModelForCausalLM.from_pretrained(toy_home / "toy-model", dtype=torch.float32)
    return PeftModel.from_pretrained(model, adapter, **options).eval() if adapter else model.eval()


@torch.no_grad()
def distributions(model, prompt, completion, temperature=1.0):
    """Return the log-probabilities of the whole vocabulary before each completion token."""
    logits = model(input_ids=torch.tensor([prompt + completion])).logits[0]
    return (logits[len(prompt) - 1 : -1] / temperature).log_softmax(-1)


def plain_logprobs(model, prompt, completion, temperature=1.0):
    rows = distributions(model, prompt, completion, temperature)
    return rows[range(len(completion)), completion].tolist()


def greedy(model, prompt, max_tokens):
    inputs = torch.tensor([prompt])
    output = model.generate(
        input_ids=inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=max_tokens,
        do_sample=False,
    )
    return output[0, len(prompt) :].tolist()
