"""Faster products with frozen weights on an x86 CPU, from a copy laid out for its kernels.

With a few rows, a product waits for its weights to arrive from memory. Most models are published
in 16 bits, so FBGEMM can keep them at half the size and still multiply and add in fp32. In bf16,
oneDNN would rearrange the weights for every product, unless that has been done beforehand.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from training.model.hardware import has_native_bf16, memory_bytes

Product = Callable[[Tensor], Tensor]

# fp16 rounds its very smallest numbers by this much, which is far below a sum's own rounding.
_NEGLIGIBLE = 2.0**-25
_MAX_MEMORY_SHARE = 1 / 8
_USUAL_ROWS = 32


def pack_weights(model: Any) -> None:
    """Give a 16-bit copy of its weights to each linear layer that loses nothing by it."""
    layers = [module for module in model.modules() if type(module) is nn.Linear]
    added = sum(2 * layer.weight.numel() for layer in layers)
    if model.device.type != "cpu" or added > _MAX_MEMORY_SHARE * memory_bytes(model.device):
        return
    for layer in layers:
        if product := _with_fbgemm(layer) or _with_onednn(layer):
            layer.forward = partial(_forward, layer, product, layer.weight._version)  # type: ignore[method-assign]


def _with_fbgemm(layer: nn.Linear) -> Product | None:
    if (
        layer.weight.dtype != torch.float32
        or not torch.backends.cpu.get_cpu_capability().startswith("AVX")
        or "fbgemm" not in torch.backends.quantized.supported_engines
        or not all(map(_fits_fp16, layer.weight.split(128)))
    ):
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda inputs: multiply(inputs, packed)


def _with_onednn(layer: nn.Linear) -> Product | None:
    if (
        layer.weight.dtype != torch.bfloat16
        or not has_native_bf16()
        or not torch.backends.mkldnn.is_available()
    ):
        return None
    packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _USUAL_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda inputs: multiply(inputs, packed, layer.bias, "none", [], "")


def _fits_fp16(weights: Tensor) -> bool:
    return bool(weights.half().float().sub_(weights).abs_().max() <= _NEGLIGIBLE)


def _forward(layer: nn.Linear, product: Product, version: int, inputs: Tensor) -> Tensor:
    weight = layer.weight
    if weight.requires_grad or weight._version != version or not inputs.numel():
        return nn.functional.linear(inputs, weight, layer.bias)
    if inputs.requires_grad:
        return _Differentiable.apply(inputs, weight, product)  # type: ignore[no-any-return, no-untyped-call]
    return product(inputs)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, product: Product) -> Tensor:
        context.weight = weight
        return product(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0] @ context.weight, None, None
