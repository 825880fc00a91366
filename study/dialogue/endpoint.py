import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from study.common.documents import Document, Label, Text
from study.common.errors import UserError, suggest
from study.common.files import canonical_json
from study.dialogue.providers import PRESETS, Provider

CONVERSATION_HEADER = "X-Conversation-Id"
# What a request can do without. A budget of tokens that is omitted goes by its other name.
OMITTABLE = (
    "temperature",
    "top_p",
    "seed",
    "max_tokens",
    "max_completion_tokens",
    "stream",
    "stream_options",
    "response_format",
    "tool_choice",
    "logprobs",
    "top_k",
    "min_p",
    "repetition_penalty",
    "chat_template_kwargs",
)
# The registration states these elsewhere, or the reading of a reply rests on them.
_NOT_ADDED = {
    "model": "Use the endpoint's `model`.",
    **dict.fromkeys(("temperature", "top_p"), "Set it under `decoding`."),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "Set `max_tokens` under `decoding`."),
    **dict.fromkeys(("messages", "tools", "n"), "Remove it."),
    **dict.fromkeys(
        ("seed", "stream", "response_format", "tool_choice", "logprobs", "top_logprobs"),
        "Remove it, or leave it out of requests with `omit`.",
    ),
}
_OWN_HEADERS = re.compile(
    rf"host|connection|upgrade|expect|(content|transfer|proxy)-.*|{CONVERSATION_HEADER}", re.I
)
_SECRET_NAME = re.compile(
    r"auth(orization)?$|cookie|secret|passw|credential|api.?key|^key$|-key$"
    r"|(^|-|access_|api_|auth_)token$",
    re.I,
)
_SECRET_VALUE = re.compile(r"\b(Bearer \S|(sk|gsk|hf|xai)[-_][\w-]{16}|AIza[\w-]{16})")
_NO_KEYS = "looks like a key, and this would be stored and exported. Use `api_key_env`"
MAX_SETTING_CHARACTERS = 4000
# These decide when a request goes and what it costs, and nothing of what a model writes.
CAPS_AND_PRICES = {"max_concurrent", "requests_per_minute", "input_price", "output_price"}
HOSTED_AT_ONCE = 32


def _plain_http_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write the server's address, such as http://127.0.0.1:8000/v1.")
    if parts.username or parts.password or parts.query:
        raise ValueError("leave keys and queries out of the address, and use api_key_env.")
    return url.rstrip("/")


def _variable_not_key(name: str) -> str:
    # The length is checked here because pydantic's own message would quote a pasted key.
    if not (name.isidentifier() and name.isupper() and len(name) <= 80):
        raise ValueError(
            "give the name of an environment variable, such as MODEL_API_KEY, not the key."
        )
    # The value goes to the arm's server, and these hold the database's and Prolific's secrets.
    if name.startswith("SIM2HUMAN_") or name in ("PGPASSWORD", "POSTGRES_PASSWORD"):
        raise ValueError("this is one of sim2human's own settings. Name a model's key.")
    return name


def _omittable(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in OMITTABLE:
            raise ValueError(f"{name!r} can't be omitted. {suggest(name, OMITTABLE)}")
    if {"max_tokens", "max_completion_tokens"} <= set(names):
        raise ValueError("a reply needs a limit. Keep max_tokens or max_completion_tokens.")
    return tuple(sorted(set(names), key=OMITTABLE.index))


def _addable(fields: dict[str, Any]) -> dict[str, Any]:
    if name := next((name for name in fields if name in _NOT_ADDED), None):
        raise ValueError(f"sim2human sets {name!r} itself. {_NOT_ADDED[name]}")
    return _without_secrets(fields)


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,79}", name):
        raise ValueError("a header's name has only letters, digits and hyphens, such as X-Title.")
    if _SECRET_VALUE.search(name):
        raise ValueError(f"this {_NO_KEYS}.")
    if _OWN_HEADERS.fullmatch(name):
        raise ValueError(f"sim2human sets the header {name} itself. Remove it.")
    return name


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        _header_name(name)
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the header {name} must be one line of plain ASCII.")
    return _without_secrets(headers)


def _without_secrets(table: dict[str, Any]) -> dict[str, Any]:
    try:
        written = json.dumps(table, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("use only text, finite numbers, true, false, lists and tables.") from None
    if len(written) > MAX_SETTING_CHARACTERS:
        raise ValueError(f"this is over the limit of {MAX_SETTING_CHARACTERS:,} characters.")
    if name := next(filter(_SECRET_NAME.search, re.findall(r'"([\w-]+)": "', written)), None):
        raise ValueError(f"{name!r} {_NO_KEYS}, with `key_header` if it has a header of its own.")
    if _SECRET_VALUE.search(written):
        raise ValueError(f"a value {_NO_KEYS}.")
    return table


def _unset(value: object) -> bool:
    """A key that is unset is not stored, so it changes no hash."""
    return value is None


Address = Annotated[Text, AfterValidator(_plain_http_address)]
KeyName = Annotated[str, AfterValidator(_variable_not_key)]


class Binding(NamedTuple):
    """A key's environment variable, and a host that the key may be sent to."""

    variable: str
    # With its scheme and port, so that a key for https is never sent in the clear.
    host: str


def host_of(url: str) -> str:
    parts = urlsplit(url)
    name = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    usual = parts.port in (None, {"http": 80, "https": 443}[parts.scheme])
    return f"{parts.scheme}://{name}" if usual else f"{parts.scheme}://{name}:{parts.port}"


# For the whole process and not a context variable, which a new thread would start without.
_key_checks: list[Callable[[Binding], bool]] = []


@contextmanager
def keys_checked_by(is_bound: Callable[[Binding], bool]) -> Iterator[None]:
    """Within this block, `Endpoint.api_key` gives a key only for a host that it is bound to."""
    _key_checks.append(is_bound)
    try:
        yield
    finally:
        _key_checks.remove(is_bound)


class Endpoint(Document):
    """A model on an OpenAI-compatible server."""

    url: Annotated[Address, Label("Address", "Such as https://models.example.org/v1")]
    model: Annotated[Text, Label("Model's name", "As that server knows it.")]
    provider: Annotated[
        Provider | None,
        Label(
            "Provider",
            "Its preset sends only what it takes. OpenAI, Azure and Anthropic get no temperature.",
            {"": "None of these"} | {name: preset.label for name, preset in PRESETS.items()},
        ),
    ] = Field(None, exclude_if=_unset)
    api_key_env: Annotated[
        KeyName | None,
        Label(
            "Key's environment variable",
            "Its name on this server, never the key. An owner binds it to this host under Keys.",
        ),
    ] = None
    # vLLM fills omitted sampling fields from the model's files; hosted APIs refuse those fields.
    dialect: Annotated[
        Literal["vllm", "openai"],
        Label(
            "Kind of server",
            "With no provider, the default is vLLM.",
            {"": "The provider's", "vllm": "vLLM, or like it", "openai": "A hosted API"},
            required=False,
        ),
    ] = "vllm"
    timeout_seconds: Annotated[
        float, Label("Seconds of silence before a retry", required=False)
    ] = Field(30, gt=0, le=3600)
    omit: Annotated[
        Annotated[tuple[str, ...], AfterValidator(_omittable)] | None,
        Label("Fields to leave out", "One on each line, such as top_p, or the word none."),
    ] = Field(None, exclude_if=_unset)
    fields: Annotated[
        Annotated[dict[str, Any], AfterValidator(_addable)] | None,
        Label("Fields to add", 'As TOML, such as reasoning_effort = "low", or the word none.'),
    ] = Field(None, exclude_if=_unset)
    headers: Annotated[
        Annotated[dict[str, str], AfterValidator(_sendable)] | None,
        Label("Headers to add", "One on each line, such as X-Title = My study. Never a key."),
    ] = Field(None, exclude_if=_unset)
    key_header: Annotated[
        Annotated[str, AfterValidator(_header_name)] | None,
        Label("Key's header", "If it is not Authorization: Bearer."),
    ] = Field(None, exclude_if=_unset)
    reasoning_tokens: Annotated[
        int | None, Label("Tokens for reasoning", "Added to the most tokens in a reply.")
    ] = Field(None, ge=0, le=131_072, exclude_if=_unset)
    starts_in_reasoning: Annotated[
        bool, Label("Its replies start in reasoning: show nothing until </think>", required=False)
    ] = Field(False, exclude_if=lambda starts: not starts)
    max_concurrent: Annotated[
        int | None,
        Label("Most requests at once", f"For a hosted API, empty means {HOSTED_AT_ONCE}."),
    ] = Field(None, ge=1, le=100_000, exclude_if=_unset)
    requests_per_minute: Annotated[
        int | None, Label("Most requests a minute", "Models on one host and key share their caps.")
    ] = Field(None, ge=1, le=1_000_000, exclude_if=_unset)
    input_price: Annotated[
        float | None, Label("Price of input", "US dollars for a million prompt tokens.")
    ] = Field(None, ge=0, le=10_000, exclude_if=_unset)
    output_price: Annotated[
        float | None, Label("Price of output", "US dollars for a million reply tokens.")
    ] = Field(None, ge=0, le=10_000, exclude_if=_unset)

    @model_validator(mode="after")
    def _has_both_prices(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both `input_price` and `output_price`, or neither.")
        # A price for one token, as some lists give it, would let a budget run a million times over.
        if any(0 < (price or 0) < 0.001 for price in (self.input_price, self.output_price)):
            raise ValueError("a price is for a million tokens, such as 0.15, and not for one.")
        return self

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if both := [name for name in self.fields or () if not self.sends(name)]:
            raise ValueError(
                f"{both[0]} is both added and omitted. Remove it from `omit` or `fields`."
            )
        if (self.key_header or "").lower() in map(str.lower, self.headers or ()):
            raise ValueError(f"in `headers`, {self.key_header!r} {_NO_KEYS}.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or given.get("provider") not in tuple(PRESETS):
            return given
        written = {key: value for key, value in given.items() if value is not None}
        return PRESETS[given["provider"]].keys | written

    @property
    def is_vllm(self) -> bool:
        """It answers under the name that was asked for, and shows its log-probabilities."""
        return self.dialect == "vllm" and self.provider in (None, "vllm")

    @property
    def has_prices(self) -> bool:
        return self.input_price is not None

    def cost(self, prompt_tokens: float, reply_tokens: float) -> float | None:
        """In US dollars."""
        if self.input_price is None or self.output_price is None:
            return None
        return (prompt_tokens * self.input_price + reply_tokens * self.output_price) / 1e6

    def sends(self, field: str) -> bool:
        return field not in (self.omit or ())

    @property
    def settings(self) -> dict[str, Any]:
        """Those of its keys that are set, and that change what is asked or what is shown."""
        keys = ("omit", "fields", "headers", "reasoning_tokens", "starts_in_reasoning")
        return {key: value for key in keys if (value := getattr(self, key))}

    @property
    def request_mark(self) -> str:
        """For the keys of a panel's episodes, to which the defaults add nothing."""
        dialect = "" if self.dialect == "vllm" else f" {self.dialect}"
        return f"{dialect} {canonical_json(self.settings)}" if self.settings else dialect

    def request_headers(self, key: str | None) -> dict[str, str]:
        """For any request to this server, given what `api_key` returned."""
        headers = dict(self.headers or {})
        if key and self.key_header:
            headers[self.key_header] = key
        elif key:
            headers["Authorization"] = f"Bearer {key}"
        return headers

    def __hash__(self) -> int:
        # The default would hash `fields` and `headers`, which are dicts.
        return hash((self.url, self.model))

    @property
    def binding(self) -> Binding | None:
        return Binding(self.api_key_env, host_of(self.url)) if self.api_key_env else None

    def api_key(self) -> str | None:
        """The one place where a key is read. Its check may wait for the database."""
        if (binding := self.binding) is None:
            return None
        # This comes first, so that nobody can find out which variables are set.
        if _key_checks and not _key_checks[-1](binding):
            raise UserError(
                f"The key in {binding.variable} is not bound to {binding.host}, so it was not "
                "sent. An owner can bind it under Keys in the console, or with `sim2human keys "
                f"bind {binding.variable} {binding.host}`."
            )
        if not (key := os.environ.get(binding.variable, "").strip()):
            raise UserError(
                f"The environment variable {self.api_key_env} is not set. Set it to the API key "
                f"for {self.url}."
            )
        return key


class LocalEndpoint(Endpoint):
    """Our own model server, whose simulators must be asked exactly as they were in training."""


def local_endpoint(url: str, name: str) -> Endpoint:
    # One CPU may be loading a model, or working through a crowd's prompts.
    return LocalEndpoint(url=url, model=name, timeout_seconds=180)
