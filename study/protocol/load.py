"""Reads and writes protocol files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from study.common.documents import InvalidDocument, parse_toml, read_text, validate
from study.common.errors import UserError, suggest
from study.protocol.coherence import incoherences
from study.protocol.schema import Protocol

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.toml"))}


@dataclass(frozen=True)
class ProtocolFile:
    protocol: Protocol
    # What its paths are relative to.
    folder: Path
    # What messages call it.
    source: str
    # Only a file from this machine's own disk may, and nothing that came through the console.
    may_name_code: bool = False


def open_protocol(reference: str | Path) -> ProtocolFile:
    path = Path(reference)
    if not path.is_file():
        if str(reference) not in BUILT_IN:
            raise UserError(
                f"{str(reference)!r} is neither a file nor a built-in protocol. "
                f"{suggest(str(reference), BUILT_IN)}"
            )
        path = BUILT_IN[str(reference)]
    protocol = parse_protocol(read_text(path), source=str(path))
    return ProtocolFile(protocol, path.parent, str(path), may_name_code=True)


def parse_protocol(text: str, *, source: str) -> Protocol:
    return checked_protocol(parse_toml(text, source=source), source=source)


def checked_protocol(data: Mapping[str, Any], *, source: str) -> Protocol:
    """Check each part of a new protocol, and then that the parts fit together."""
    protocol = validate(Protocol, data, source=source)
    if faults := incoherences(protocol):
        raise InvalidDocument(source, faults)
    return protocol


def protocol_toml(protocol: Protocol) -> str:
    return tomli_w.dumps(protocol.model_dump(exclude_none=True), multiline_strings=True)


def read_protocol(reference: str | Path) -> Protocol:
    """Read and check a protocol file, or a built-in protocol by its name."""
    return open_protocol(reference).protocol
