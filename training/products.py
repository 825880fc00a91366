"""Faster products with frozen weights, on a CPU that computes in fp32.

With a few rows, a product waits for its weights to arrive from memory. Most models are published
in 16 bits, so FBGEMM can keep them at half the size and still multiply and add in fp32.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from training.hardware import memory_bytes

# fp16 rounds its very smallest numbers by this much, which is far below a sum's own rounding.
_NEGLIGIBLE = 2.0**-25
_MAX_MEMORY_SHARE = 1 / 8


def pack_weights(model: Any) -> None:
    """Give a 16-bit copy of its weights to each linear layer that loses nothing by it."""
    layers = [module for module in model.modules() if type(module) is nn.Linear]
    added = sum(2 * layer.weight.numel() for layer in layers)
    if (
        model.device.type != "cpu"
        or model.dtype != torch.float32
        or not torch.backends.cpu.get_cpu_capability().startswith("AVX")
        or "fbgemm" not in torch.backends.quantized.supported_engines
        or added > _MAX_MEMORY_SHARE * memory_bytes(model.device)
    ):
        return
    for layer in layers:
        if all(map(_fits_fp16, layer.weight.split(128))):
            packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)
            layer.forward = partial(_product, layer, packed, layer.weight._version)  # type: ignore[method-assign]


def _fits_fp16(weights: Tensor) -> bool:
    return bool(weights.half().float().sub_(weights).abs_().max() <= _NEGLIGIBLE)


def _product(layer: nn.Linear, packed: Any, version: int, inputs: Tensor) -> Tensor:
    weight = layer.weight
    if weight.requires_grad or weight._version != version:
        return nn.functional.linear(inputs, weight, layer.bias)
    if inputs.requires_grad:
        return _Differentiable.apply(inputs, weight, packed)  # type: ignore[no-any-return, no-untyped-call]
    return _multiply(inputs, packed)


def _multiply(inputs: Tensor, packed: Any) -> Tensor:
    product: Tensor = torch.ops.quantized.linear_dynamic_fp16.default(inputs, packed)
    return product


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, packed: Any) -> Tensor:
        context.weight = weight
        return _multiply(inputs, packed)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0] @ context.weight, None, None
