"""vLLM's completions and adapter routes, on loopback, sampling with plain transformers and PEFT."""

import copy
import json
import socket
from contextlib import ExitStack
from pathlib import Path

import torch
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.serving import serving

# As a model's generation_config.json might have them. A request that leaves one out is refused.
NEUTRAL = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "ignore_eos": True,
}


def error(status, message):
    return JSONResponse({"error": {"message": message, "code": status}}, status)


class VllmStandIn:
    """Set an attribute to make it a server that was started wrongly."""

    name = "toy"
    key = None
    context = 4096
    max_rank = 16
    raw_logprobs = False
    loads_at_run_time = True
    ignores_adapters = False

    def __init__(self, folder):
        self.base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        # By name: its folder, and the model with it merged in.
        self.adapters = {}
        self.loads, self.requests = [], []
        # Statuses to answer the next completions with.
        self.failures = []
        self._port, self._running = 0, ExitStack()
        self._app = FastAPI()
        self._app.add_api_route("/v1/{route}", self._answer, methods=["GET", "POST"])

    def start(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self.url = self._running.enter_context(serving(self._app, listener)) + "/v1"

    def stop(self):
        self._running.close()
        self.adapters.clear()

    async def _answer(self, route: str, request: Request):
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return JSONResponse({"error": "Unauthorized"}, 401)
        if route == "models":
            base = {"id": self.name, "root": self.name, "max_model_len": self.context}
            adapters = [
                {"id": name, "root": folder, "parent": self.name}
                for name, (folder, _) in self.adapters.items()
            ]
            return {"data": [base, *adapters]}
        body = await request.json()
        if route == "completions":
            return self._complete(body)
        if route == "load_lora_adapter" and self.loads_at_run_time:
            return self._load(body["lora_name"], body["lora_path"])
        if route == "unload_lora_adapter" and self.loads_at_run_time:
            if self.adapters.pop(body["lora_name"], None):
                return PlainTextResponse("Success")
            return error(404, "The lora adapter cannot be found.")
        return JSONResponse({"detail": "Not Found"}, 404)

    def _load(self, name, folder):
        if not (name and folder):
            return error(400, "Both 'lora_name' and 'lora_path' must be provided.")
        if name in self.adapters:
            return error(400, f"The lora adapter '{name}' has already been loaded.")
        if not Path(folder).is_dir():
            return error(404, f"Loading lora {name} failed: No adapter found for {folder}")
        rank = json.loads((Path(folder) / "adapter_config.json").read_text())["r"]
        if rank > self.max_rank:
            return error(500, f"LoRA rank {rank} is greater than max_lora_rank {self.max_rank}.")
        model = PeftModel.from_pretrained(copy.deepcopy(self.base), folder).merge_and_unload()
        self.adapters[name] = folder, self.base if self.ignores_adapters else model
        self.loads.append(name)
        return PlainTextResponse("Success")

    @torch.no_grad()
    def _complete(self, body):
        self.requests.append(body)
        if self.failures:
            return error(self.failures.pop(0), "The engine is busy.")
        if body["model"] != self.name and body["model"] not in self.adapters:
            return error(404, f"The model `{body['model']}` does not exist.")
        if any(body.get(field) != value for field, value in NEUTRAL.items()) or body["top_p"] != 1:
            return error(400, "The stand-in samples only from the whole distribution.")
        if (room := self.context - len(body["prompt"])) < 1:
            return error(400, f"This model's maximum context length is {self.context} tokens.")
        _, model = self.adapters.get(body["model"], (None, self.base))
        generator = torch.Generator().manual_seed(body["seed"])
        tokens, logprobs, tops, finish = [], [], [], "length"
        while len(tokens) < min(body["max_tokens"], room) and finish == "length":
            raw = model(torch.tensor([body["prompt"] + tokens])).logits[0, -1]
            logits = raw / (body["temperature"] or 1)
            if allowed := body.get("allowed_token_ids"):
                allows = torch.isin(torch.arange(len(raw)), torch.tensor(allowed))
                logits = logits.masked_fill(~allows, -torch.inf)
            drawn = torch.multinomial(logits.softmax(0), 1, generator=generator)
            tokens.append(token := int(drawn if body["temperature"] else logits.argmax()))
            shown = (raw if self.raw_logprobs else logits).log_softmax(0).clamp(min=-9999)
            logprobs.append(float(shown[token]))
            listed = [token, *shown.topk(body["logprobs"]).indices.tolist()]
            tops.append({f"token_id:{one}": float(shown[one]) for one in listed})
            text = self.tokenizer.decode(tokens)
            stopped = any(stop in text for stop in body.get("stop", ()))
            if stopped or token in body.get("stop_token_ids", ()):
                finish = "stop"
        listing = {"token_logprobs": logprobs, "top_logprobs": tops}
        return {"choices": [{"token_ids": tokens, "logprobs": listing, "finish_reason": finish}]}
