import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from study.common.documents import Document, Label, Text
from study.common.errors import UserError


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
        Label("Kind of server", options={"vllm": "vLLM, or like it", "openai": "A hosted API"}),
    ] = "vllm"
    timeout_seconds: Annotated[
        float, Label("Seconds of silence before a retry", required=False)
    ] = Field(30, gt=0, le=3600)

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


def local_endpoint(url: str, name: str) -> Endpoint:
    # One CPU may be loading a model, or working through a crowd's prompts.
    return Endpoint(url=url, model=name, timeout_seconds=180)
