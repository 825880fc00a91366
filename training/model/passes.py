"""Forward passes through transformers' own layers, leaving out the work that nobody needs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from training.model.attention import IMPLEMENTATION, Layout, can_pack
from training.model.llama_layers import LlamaLayers, has_llama_layers
from training.model.lora import Router, Spans, spans_of


@dataclass
class Trunk:
    """The layers below every adapter. The first pass computes them, and the next reuses that."""

    depth: int
    output: Tensor | None = None


@dataclass(frozen=True)
class _Plan:
    spans: Spans
    # The tokens whose output is wanted, and their adapters.
    rows: Tensor | None = None
    row_spans: Spans | None = None
    trunk: Trunk | None = None
    recompute: bool = False


class Passes:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.router = Router()
        self.packed = can_pack(model.config)
        self._lean = has_llama_layers(model.config)
        self._plan = _Plan([])
        self.layers = [
            one for one in model.modules() if isinstance(one, GradientCheckpointingLayer)
        ]
        for index, layer in enumerate(self.layers):
            layer.forward = partial(self._layer, index, layer.forward)
        if self.packed:
            model.set_attn_implementation(IMPLEMENTATION)
            last: Any = self.layers[-1].mlp
            last.forward = partial(self._on_wanted_rows, last.forward)
        elif getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
            # The default kernel leaves the cap out.
            model.set_attn_implementation("eager")

    def hidden(
        self,
        tokens: Sequence[int],
        *,
        positions: Sequence[int],
        adapters: Sequence[str],
        layout: Layout,
        rows: Sequence[int],
        trunk: Trunk | None = None,
        recompute: bool = False,
    ) -> Tensor:
        """Return the last hidden state at `rows`, for packed tokens that each name an adapter."""
        device = self._model.device
        ids, places = torch.tensor([[tokens], [positions]], device=device)
        wanted = torch.tensor(rows, dtype=torch.long, device=device)
        row_spans = spans_of([adapters[row] for row in rows])
        with self._following(_Plan(spans_of(adapters), wanted, row_spans, trunk, recompute)):
            states: Tensor
            if self._lean and torch.is_inference_mode_enabled():
                states = LlamaLayers(self._model, places, layout).run(ids)
            else:
                states = self._model.base_model(
                    input_ids=ids, position_ids=places, use_cache=False, layout=layout
                ).last_hidden_state
        return states[0, wanted]

    def logits(self, hidden: Tensor, adapters: Sequence[str]) -> Tensor:
        with self._following(_Plan(spans_of(adapters))):
            logits: Tensor = self._model.get_output_embeddings()(hidden[None])
        return logits.squeeze(0).float()

    def plain(
        self, tokens: Sequence[int], adapter: str, *, recompute: bool = False, **options: Any
    ) -> Any:
        """Run one sequence through a model that can't be packed, and return all its output."""
        ids = torch.tensor([tokens], device=self._model.device)
        with self._following(_Plan(spans_of([adapter]), recompute=recompute)):
            return self._model(input_ids=ids, **options)

    @contextmanager
    def _following(self, plan: _Plan) -> Iterator[None]:
        before = self._plan
        self._plan, self.router.spans = plan, plan.spans
        try:
            yield
        finally:
            self._plan, self.router.spans = before, before.spans

    def _layer(self, index: int, forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
        plan = self._plan
        if plan.trunk and index < plan.trunk.depth:
            if plan.trunk.output is not None:
                return plan.trunk.output
            output = forward(*args, **options)
            if index == plan.trunk.depth - 1:
                plan.trunk.output = output
            return output
        if not plan.recompute:
            return forward(*args, **options)

        def replayable(*inputs: Any) -> Any:
            # The backward pass calls this again, long after the plan has been put away.
            with self._following(plan):
                return forward(*inputs, **options)

        return checkpoint(replayable, *args, use_reentrant=False, preserve_rng_state=False)

    def _on_wanted_rows(self, forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        """Nothing reads the last layer's output for the other tokens."""
        rows, spans = self._plan.rows, self._plan.row_spans
        if rows is None or spans is None or len(rows) == states.shape[1]:
            return forward(states)
        output = torch.zeros_like(states)
        if not len(rows):
            return output
        with self._following(_Plan(spans)):
            return output.index_copy(1, rows, forward(states[:, rows]))
