"""One vLLM server, and the command that starts it."""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from study.common.documents import read_json
from study.common.errors import UserError
from study.dialogue.endpoint import Endpoint
from study.simulators.weights import ADAPTER_FILES, Weights

# The only values that --max-lora-rank takes, but for 1.
RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
FIRST_PORT = 8001
# vLLM would take 92% of its GPU as it starts, and leave the trainer none.
SHARE_OF_GPU_IN_TRAINING = 0.5
KEY_VARIABLE = "VLLM_API_KEY"
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


@dataclass(frozen=True)
class Server:
    # What it is for, to follow "For".
    purpose: str
    # The address and the key that it is asked at, and the name that its base model answers to.
    endpoint: Endpoint
    base: Weights
    # Folders by the names that they are served under.
    adapters: Mapping[str, str] = field(default_factory=dict)
    adapters_at_once: int = 0
    rank: int = 0
    context: int | None = None
    tools: bool = False
    for_training: bool = False

    @property
    def port(self) -> int:
        return address(self.endpoint.url)[1]

    def settings(self) -> dict[str, str]:
        loading = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"} if self.for_training else {}
        return {"VLLM_NO_USAGE_STATS": "1", **loading}

    def environment(self) -> dict[str, str]:
        key = self.endpoint.api_key()
        return {**os.environ, **self.settings(), **({KEY_VARIABLE: key} if key else {})}

    def arguments(self) -> list[str]:
        return [word for option in self._options() for word in option]

    def line(self, extra: Sequence[str] = ()) -> str:
        """Return the command for a POSIX shell. It names the key's variable, and never the key."""
        settings = [f"{name}={value}" for name, value in self.settings().items()]
        if variable := self.endpoint.api_key_env:
            # An unset variable stops the shell, where an empty key would leave the server open.
            settings.append(f'{KEY_VARIABLE}="${{{variable}:?}}"')
        first, *rest = filter(None, map(shlex.join, [*self._options(), extra]))
        return " \\\n  ".join([" ".join([*settings, "vllm", first]), *rest])

    def _options(self) -> Iterator[list[str]]:
        base, (host, port) = self.base, address(self.endpoint.url)
        yield ["serve", _positional(base.base)]
        if base.revision:
            yield [f"--revision={base.revision}", f"--tokenizer-revision={base.revision}"]
        if self.endpoint.model != base.base:
            yield [f"--served-model-name={self.endpoint.model}"]
        yield ["--host", host, "--port", str(port)]
        yield ["--generation-config", "vllm", "--max-model-len", str(self.context or "auto")]
        if self.for_training:
            yield ["--logprobs-mode", "processed_logprobs"]
            yield ["--gpu-memory-utilization", str(SHARE_OF_GPU_IN_TRAINING)]
        if self.tools:
            yield ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
        if self.adapters_at_once:
            at_once, rank = str(self.adapters_at_once), str(rank_limit(self.rank))
            yield ["--enable-lora", "--max-loras", at_once, "--max-lora-rank", rank]
        if self.adapters:
            yield ["--lora-modules"]
        for name, folder in self.adapters.items():
            # vLLM splits the short form at "=", and reads one with a comma as JSON.
            plain = re.fullmatch(r"\w[\w./-]*", name) and not re.search("[,=]", folder)
            yield [f"{name}={folder}" if plain else json.dumps({"name": name, "path": folder})]


def address(url: str) -> tuple[str, int]:
    """Return the host and the port to listen on."""
    parts = urlsplit(url)
    if parts.scheme != "http" or parts.path != "/v1":
        raise UserError(
            f"vLLM answers at http://HOST:PORT/v1, so {url} would need a proxy, and the port "
            "behind it is not known. Give vLLM's own address, at least in a copy of the file."
        )
    host = parts.hostname or ""
    return "127.0.0.1" if host == "localhost" else host, parts.port or 80


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def is_hub_model_here(endpoint: Endpoint) -> bool:
    """Whether an endpoint names a Hugging Face model, on a vLLM of this machine."""
    is_here = re.fullmatch(r"http://[^/]+/v1", endpoint.url) and is_loopback(endpoint.url)
    return bool(endpoint.is_vllm and is_here and _HUB_NAME.fullmatch(endpoint.model))


def free_urls(taken: Collection[str]) -> Iterator[str]:
    ports = {urlsplit(url).port for url in taken}
    return (f"http://127.0.0.1:{port}/v1" for port in count(FIRST_PORT) if port not in ports)


def _positional(base: str) -> str:
    if base == "toy":
        raise UserError("vLLM can't run the toy model, whose heads are too small. Use another.")
    return f"./{base}" if base.startswith("-") else base


def rank_limit(rank: int) -> int:
    if rank > RANKS[-1]:
        raise UserError(f"vLLM takes adapters up to rank {RANKS[-1]}, not {rank}. Use a lower one.")
    return next(limit for limit in RANKS if limit >= rank)


CONFIG_FILE, WEIGHTS_FILE = ADAPTER_FILES


def adapter_rank(folder: Path) -> int:
    config = read_json(folder / CONFIG_FILE)
    try:
        return max(map(int, [config["r"], *(config.get("rank_pattern") or {}).values()]))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(f"{folder / CONFIG_FILE} gives no rank. Use a LoRA adapter.") from None


def changes_nothing(folder: Path) -> bool:
    """Whether the adapter is still the zeros that a run without a warm start begins with."""
    try:
        with (folder / WEIGHTS_FILE).open("rb") as file:
            # A safetensors file is a header's length, that header, and the tensors' bytes.
            length = int.from_bytes(file.read(8), "little")
            for name, tensor in json.loads(file.read(length)).items():
                if name != "__metadata__" and ".lora_A." not in name:
                    start, stop = tensor["data_offsets"]
                    file.seek(8 + length + start)
                    if file.read(stop - start).strip(b"\0"):
                        return False
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, MemoryError):
        raise UserError(
            f"{folder / WEIGHTS_FILE} is damaged. Restore it from the original run."
        ) from None
    return True
