"""One base model in memory, with any number of LoRA adapters on it."""

import json
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from safetensors.torch import save
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D
from transformers.utils import logging

from study.common.errors import UserError, suggest
from training.model.hardware import best_device, best_dtype, if_out_of_memory, keep_freed_memory
from training.model.lora import extras, has_adapter, unapplied
from training.model.passes import Passes
from training.model.products import pack_weights
from training.model.tokens import ChatTokens
from training.recipes.tables import Lora

# PEFT's name for "no adapter".
NO_ADAPTER = "__base__"
MAKE_ROOM = "Stop what else is using that memory, or use a smaller model."


class Backbone:
    def __init__(self, model: Any, tokenizer: Any, commit: str | None = None) -> None:
        self.model = model.eval().requires_grad_(False)
        pack_weights(model)
        self.passes = Passes(model)
        stop_ids = model.generation_config.eos_token_id or []
        self.tokens = ChatTokens(tokenizer, [stop_ids] if isinstance(stop_ids, int) else stop_ids)
        self.device: torch.device = model.device
        # Held while adapters come or go, and by the sampler's thread while it takes a step.
        self.lock = threading.Lock()
        self._peft: Any = None
        # PEFT's own list also has the adapters that failed to load.
        self._loaded: set[str] = set()
        self.commit = commit
        # A recurrent model has no limit.
        config = model.config.get_text_config()
        limit = getattr(config, "max_position_embeddings", 0) or getattr(config, "max_seq_len", 0)
        self.context: int = limit if limit > 0 else sys.maxsize

    @classmethod
    def load(cls, source: str, revision: str | None = None) -> "Backbone":
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        keep_freed_memory()
        # cuDNN's attention builds a plan for each new shape, and nearly every pass has one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            try:
                return cls._from_hub(source, revision=revision, local_files_only=True)
            except (OSError, ValueError):
                return cls._from_hub(source, revision=revision)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Can't load the model {source!r}: {str(error).splitlines()[0]} Check its name "
                "and revision, and that Hugging Face can be reached."
            ) from None

    @classmethod
    def _from_hub(cls, source: str, **where: Any) -> "Backbone":
        tokenizer = AutoTokenizer.from_pretrained(source, **where)
        # Before the weights, which may be a long download.
        ChatTokens(tokenizer, ()).check_template()
        with if_out_of_memory(f"loading {source}", MAKE_ROOM):
            model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=best_dtype(), **where)
            commit = _cached_commit(source, where["revision"])
            return cls(model.to(best_device()), tokenizer, commit)

    def has_adapter(self, name: str) -> bool:
        return name in self._loaded

    def layers_below(self, name: str) -> int:
        """Count the first layers, which neither this adapter nor any training changes."""

        def changed(part: nn.Module) -> bool:
            return any(has_adapter(module, name) for module in part.modules())

        embeddings = self.model.get_input_embeddings()
        if embeddings.weight.requires_grad or changed(embeddings):
            return 0
        return next(
            (at for at, layer in enumerate(self.passes.layers) if changed(layer)),
            len(self.passes.layers),
        )

    def new_adapter(self, name: str, lora: Lora, *, seed: int) -> None:
        layers = self.model.config.get_text_config().num_hidden_layers
        modules = {path.rpartition(".")[2]: module for path, module in self.model.named_modules()}
        adaptable = nn.Linear, Conv1D, nn.Embedding, LoraLayer
        known = [key for key, module in modules.items() if isinstance(module, adaptable)]
        for module in lora.modules:
            if module not in known:
                raise UserError(
                    f"lora.modules: the model has no linear layer or embedding {module!r}. "
                    f"{suggest(module, known)}"
                )
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=lora.rank,
            lora_alpha=lora.alpha,
            target_modules=list(lora.modules),
            layers_to_transform=list(range(layers))[-(lora.top_layers or layers) :],
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in modules.values()),
        )
        torch.manual_seed(seed)
        with self.lock, self._others_left_trainable():
            self._attach(name, config)
        self._require_applied(name)
        self._loaded.add(name)

    def load_adapter(self, name: str, folder: Path) -> None:
        explained = if_out_of_memory(f"loading the adapter in {folder}", MAKE_ROOM)
        try:
            with explained, self.lock, self._others_left_trainable():
                if self._peft is None or name not in self._peft.peft_config:
                    self._attach(name, _plain_config(folder))
                self._require_applied(name)
                report = self._peft.load_adapter(str(folder), adapter_name=name)
            # PEFT lets these pass, and the base model would then answer in the adapter's name.
            if report.missing_keys or report.unexpected_keys:
                raise ValueError("Its layers are not this model's.")
        except (ValueError, RuntimeError, SafetensorError) as error:
            raise UserError(
                f"Can't load the adapter in {folder}: {str(error).splitlines()[0]} Check that "
                "`base` names the model that it was trained on."
            ) from None
        self._loaded.add(name)

    def drop_adapter(self, name: str) -> None:
        # PEFT warns if it was the first to be loaded, though every pass names its own adapter.
        with self.lock, self._others_left_trainable(), warnings.catch_warnings(action="ignore"):
            self._peft.delete_adapter(name)
        self._loaded.discard(name)

    def trainable(self, name: str) -> dict[str, nn.Parameter]:
        """Unfreeze an adapter, and return its weights."""
        return {
            path: weight.requires_grad_(True)
            for path, weight in self.model.named_parameters()
            if path.endswith((f".lora_A.{name}.weight", f".lora_B.{name}.weight"))
        }

    def save_adapter(self, name: str, folder: Path, *, base: str, revision: str | None) -> None:
        """Write a PEFT folder in 16 bits, whose bytes depend on nothing but the weights."""
        with warnings.catch_warnings(action="ignore"):
            state = get_peft_model_state_dict(
                self._peft, adapter_name=name, save_embedding_layers=False
            )
        halves = {key: weight.detach().half().cpu().contiguous() for key, weight in state.items()}
        # `save_file` would let nobody else read it, and a model server may be another user's.
        (folder / "adapter_model.safetensors").write_bytes(save(halves, metadata={"format": "pt"}))
        config = self._peft.peft_config[name].to_dict()
        config.update(base_model_name_or_path=base, revision=revision, inference_mode=True)
        text = json.dumps(config, indent=1, sort_keys=True, default=sorted)
        (folder / "adapter_config.json").write_bytes(f"{text}\n".encode())

    @contextmanager
    def _others_left_trainable(self) -> Iterator[None]:
        # PEFT freezes and unfreezes other adapters whenever it adds or deletes one.
        trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        try:
            yield
        finally:
            self.model.eval().requires_grad_(False)
            for weight in trainable:
                weight.requires_grad_(True)

    def _attach(self, name: str, config: PeftConfig) -> None:
        if self._peft is None:
            self._peft = PeftModel(self.model, config, adapter_name=name)
        else:
            self._peft.add_adapter(name, config)
        self.passes.router.take_over(self.model)

    def _require_applied(self, name: str) -> None:
        if path := unapplied(self.model, name):
            raise UserError(
                f"The adapter changes {path}, which is neither a linear layer nor an embedding. "
                "Use an adapter on other modules."
            )


def _cached_commit(source: str, revision: str | None) -> str | None:
    if Path(source).is_dir():
        return None
    config = try_to_load_from_cache(source, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else None


def _plain_config(folder: Path) -> LoraConfig:
    config = LoraConfig.from_pretrained(str(folder))
    unusual = extras(config) if isinstance(config, LoraConfig) else ["peft_type"]
    if unusual:
        raise UserError(
            f"The adapter in {folder} is not plain LoRA, since it sets {', '.join(unusual)}. Merge "
            "it into its base model, and name the merged model as `base`."
        )
    return config
