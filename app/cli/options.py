"""Options that several commands share."""

from typing import Annotated, Literal

import typer
from pydantic import ValidationError

from study.common.errors import UserError
from study.dialogue.endpoint import Endpoint
from study.dialogue.providers import Provider

ModelName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model's name on that server.")
]
KeyVariable = Annotated[
    str | None, typer.Option(metavar="NAME", help="The variable that holds its API key.")
]
Preset = Annotated[Provider | None, typer.Option(help="Sends the fields that it takes.")]
Dialect = Annotated[
    Literal["vllm", "openai"] | None,
    typer.Option(help="With no provider: openai for a hosted API, or else vllm."),
]
Steer = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Steer by the control, such as mood=negative."),
]
_OPTIONS = {"url": "url", "model": "model", "api_key_env": "key-env"}


def endpoint_of(
    role: str,
    url: str | None,
    model: str | None,
    key_env: str | None,
    provider: Preset,
    dialect: Dialect,
) -> Endpoint | None:
    """Read a family of options, such as --judge-url and --judge-model."""
    if url is None and model is None and key_env is None and provider is None:
        return None
    if url is None or model is None:
        raise UserError(
            f"The {role} needs both --{role}-url and --{role}-model. Give both, or neither."
        )
    given = {"url": url, "model": model, "api_key_env": key_env, "provider": provider}
    try:
        endpoint = Endpoint.model_validate(given | ({"dialect": dialect} if dialect else {}))
    except ValidationError as error:
        fault = error.errors()[0]
        remedy = fault["msg"].removeprefix("Value error, ")
        raise UserError(f"--{role}-{_OPTIONS[str(fault['loc'][0])]}: {remedy}") from None
    # A missing key is said now, and not once for every request.
    endpoint.api_key()
    return endpoint


def read_steer(pairs: list[str] | None) -> dict[str, str]:
    steer = {}
    for pair in pairs or ():
        key, _, value = (part.strip() for part in pair.partition("="))
        if not (key and value):
            raise UserError(f"--steer {pair}: write KEY=VALUE, such as mood=negative.")
        steer[key] = value
    return steer
