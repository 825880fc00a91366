"""The same dialogues, played by vLLM and by llama.cpp's server.

Both get the adapter merged into the weights, and prompts as tokens.
"""

import asyncio
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import torch

from benchmarks.sampler.dialogues import Dialogue
from benchmarks.sampler.players import TEMPERATURE
from study.dialogue.episode import AGENT, USER
from tests.support.real_servers import free_url, started
from training.model.tokens import Turn


@dataclass(frozen=True)
class Peer:
    name: str
    url: str
    server: AbstractContextManager[None]
    path: str
    # Given the number of a dialogue's side and a reply's length, its own fields of the request.
    fields: Callable[[int, int], dict[str, Any]]
    tokens_in: Callable[[Any], list[int]]

    def play(self, dialogues: Sequence[Dialogue], exchanges: int) -> None:
        asyncio.run(self._play(dialogues, exchanges))

    async def _play(self, dialogues: Sequence[Dialogue], exchanges: int) -> None:
        async def play(number: int, dialogue: Dialogue) -> None:
            for role in (AGENT, USER) * exchanges:
                side, prompt = number + len(dialogues) * (role == USER), dialogue.seen[role]
                body = {"prompt": prompt, "temperature": TEMPERATURE, "ignore_eos": True}
                body |= self.fields(side, dialogue.reply_tokens[role])
                async with http.post(self.url.removesuffix("/v1") + self.path, json=body) as reply:
                    dialogue.add(role, Turn(prompt, self.tokens_in(await reply.json())))

        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        ) as http:
            await asyncio.gather(*(play(*numbered) for numbered in enumerate(dialogues)))


def vllm(command: str, model: Path, context: int) -> Peer:
    url = free_url()
    program, *own = shlex.split(command)
    line = [program, "serve", model, *_address(url), "--max-model-len", context]
    line += ["--enable-prefix-caching", "--generation-config", "vllm", "--disable-log-stats"]
    # Only whole blocks are reused in the next turn, and the default is 128 tokens.
    line += ["--block-size", 32, *own]
    environment = {
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_CPU_KVCACHE_SPACE": "2",
        # It would keep one core for its front end.
        "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
    }
    return Peer(
        "vLLM",
        url,
        started(_joined(line), url, model / "vllm.log", environment | dict(os.environ)),
        "/v1/completions",
        lambda _, length: {"max_tokens": length, "return_token_ids": True, "detokenize": False},
        lambda reply: reply["choices"][0]["token_ids"],
    )


def llama_cpp(command: str, model: Path, context: int, dialogues: int) -> Peer:
    url, weights, slots = free_url(), model / "model.gguf", 2 * dialogues
    program, *own = shlex.split(command)
    subprocess.run(
        [sys.executable, converter_for(command), model, "--outtype", "auto", "--outfile", weights],
        check=True,
        stdout=sys.stderr,
    )
    line = [program, "--model", weights, *_address(url), "--threads", torch.get_num_threads()]
    # Each side of each dialogue keeps a slot, and so its cache.
    line += ["--parallel", slots, "--ctx-size", slots * context, "--cache-ram", 0]
    line += ["--no-kv-unified", "--flash-attn", "on", "--samplers", "temperature", *own]
    return Peer(
        "llama.cpp",
        url,
        started(_joined(line), url, model / "llama-cpp.log"),
        "/completion",
        lambda side, length: {"id_slot": side, "n_predict": length, "return_tokens": True},
        lambda reply: reply["tokens"],
    )


def converter_for(command: str) -> Path:
    """llama.cpp's source has it, two folders above the program."""
    folder = Path(shlex.split(command)[0]).absolute().parent
    return folder.parent.parent / "convert_hf_to_gguf.py"


def _address(url: str) -> list[str]:
    return ["--host", "127.0.0.1", "--port", url.removesuffix("/v1").rpartition(":")[2]]


def _joined(line: Sequence[object]) -> str:
    return shlex.join(map(str, line))
