"""An arm's or a simulator's decoding, as its endpoint really sends it."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import SerializerFunctionWrapHandler, field_serializer

from study.common.documents import Document, Fault
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import Decoding

LEFT_OUT = "the endpoint, or its provider's preset, leaves {} out of every request."


class Decoded(Document):
    """A document with an `endpoint` and a `decoding`. It never records a value that is not sent."""

    def _unsent(self) -> Collection[str]:
        return omitted(vars(self)["endpoint"])

    @field_serializer("decoding", mode="wrap", check_fields=False)
    def _only_what_is_sent(self, decoding: object, dump: SerializerFunctionWrapHandler) -> Any:
        dumped, unsent = dump(decoding), self._unsent()
        return dumped and {key: value for key, value in dumped.items() if key not in unsent}


def omitted(endpoint: Endpoint | None) -> list[str]:
    return [key for key in ("temperature", "top_p") if endpoint and not endpoint.sends(key)]


def never_sent(decoding: Decoding | None, endpoint: Endpoint | None) -> list[Fault]:
    """Object to each value that was written down, and that the endpoint would leave out."""
    written = decoding.model_fields_set if decoding else ()
    return [
        Fault(("decoding", key), f"{LEFT_OUT.format(key)} Remove it, {or_send(endpoint, key)}")
        for key in omitted(endpoint)
        if endpoint and key in written
    ]


def or_send(endpoint: Endpoint, key: str) -> str:
    rest = [name for name in endpoint.omit or () if name != key]
    return f"or send it by setting the endpoint's `omit` to {json.dumps(rest)}."


def as_sent(decoding: Decoding | Mapping[str, Any], endpoint: Endpoint | None) -> dict[str, Any]:
    """For reports: the decoding, with None for what is not sent, and the endpoint's settings."""
    return {
        **dict(decoding),
        **dict.fromkeys(omitted(endpoint)),
        **(endpoint.settings if endpoint else {}),
    }
