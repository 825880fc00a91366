"""A model on a server, named by a family of options such as --judge-url and --judge-model."""

from typing import Annotated, Literal

import typer
from pydantic import ValidationError

from study.common.errors import UserError
from study.dialogue.endpoint import Endpoint

ModelName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model's name on that server.")
]
KeyVariable = Annotated[
    str | None, typer.Option(metavar="NAME", help="The variable that holds its API key.")
]
Dialect = Annotated[Literal["vllm", "openai"], typer.Option(help="Use openai for a hosted API.")]
_OPTIONS = {"url": "url", "model": "model", "api_key_env": "key-env"}


def endpoint_of(
    role: str, url: str | None, model: str | None, key_env: str | None, dialect: Dialect
) -> Endpoint | None:
    if url is None and model is None and key_env is None:
        return None
    if url is None or model is None:
        raise UserError(
            f"The {role} needs both --{role}-url and --{role}-model. Give both, or neither."
        )
    try:
        endpoint = Endpoint(url=url, model=model, api_key_env=key_env, dialect=dialect)
    except ValidationError as error:
        fault = error.errors()[0]
        remedy = fault["msg"].removeprefix("Value error, ")
        raise UserError(f"--{role}-{_OPTIONS[str(fault['loc'][0])]}: {remedy}") from None
    # A missing key is said now, and not once for every request.
    endpoint.api_key()
    return endpoint
