"""Llama-style layers for sampling: the arithmetic of transformers' own, in fewer calls.

Each product streams its weights through the CPU's caches, so the small operations between
products start cold. With few rows they take as long as the products.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from training.model.attention import Layout


def has_llama_layers(config: Any) -> bool:
    return (
        config.model_type in ("llama", "mistral", "qwen2", "qwen3") and config.hidden_act == "silu"
    )


class LlamaLayers:
    """Works in place, so it gives no gradient."""

    def __init__(self, model: Any, positions: Tensor, layout: Layout) -> None:
        self._base, self._layout = model.base_model, layout
        self._epsilon = model.config.rms_norm_eps
        self._window = model.config.sliding_window if model.config.model_type == "mistral" else None
        like = self._base.norm.weight
        self._cos, self._sin = (one[:, :, None] for one in self._base.rotary_emb(like, positions))
        self._half = self._sin.shape[3] // 2
        # With the sign in the sines, rotating a head is only a roll.
        self._sin[..., : self._half].neg_()

    def run(self, ids: Tensor) -> Tensor:
        states: Tensor = self._base.embed_tokens(ids)
        *lower, last = self._base.layers
        for layer in lower:
            states += self._attend(layer, states)
            mlp, normed = layer.mlp, self._norm(layer.post_attention_layernorm, states)
            gates = silu(mlp.gate_proj(normed), inplace=True)
            states += mlp.down_proj(gates.mul_(mlp.up_proj(normed)))
        states += self._attend(last, states)
        # This block's own forward leaves out the rows that nobody wants.
        states += last.mlp(self._norm(last.post_attention_layernorm, states))
        return self._norm(self._base.norm, states)

    def _attend(self, layer: Any, states: Tensor) -> Tensor:
        own, normed = layer.self_attn, self._norm(layer.input_layernorm, states)
        shape = 1, states.shape[1], -1, 2 * self._half
        query, key = own.q_proj(normed).view(shape), own.k_proj(normed).view(shape)
        if "q_norm" in own._modules:
            query, key = self._norm(own.q_norm, query), self._norm(own.k_norm, key)
        both = torch.cat([query, key], 2)
        turned = both.roll(self._half, 3).mul_(self._sin)
        both = both.mul_(self._cos).add_(turned).transpose(1, 2)
        query, key = both.split_with_sizes([query.shape[2], key.shape[2]], 1)
        value = own.v_proj(normed).view(shape).transpose(1, 2)
        window = vars(own).get("sliding_window", self._window)
        mixed = self._layout.attend(own.layer_idx, query, key, value, own.scaling, window)
        output: Tensor = own.o_proj(mixed.reshape(*shape[:3]))
        return output

    def _norm(self, norm: Any, states: Tensor) -> Tensor:
        return rms_norm(states, states.shape[-1:], norm.weight, self._epsilon)
