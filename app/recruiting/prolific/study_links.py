"""The link by which Prolific sends people to a study, and the codes that they take back."""

import ipaddress
import logging
import re
import time
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any
from urllib.parse import urlencode, urlsplit

import jwt

from app.errors import BadRequest
from app.recruiting.prolific.client import Client, read_json, unreadable
from app.storage.tables import Study
from app.studies.records.statuses import Exit, completion_code

logger = logging.getLogger(__name__)

PARAMETERS = ("PROLIFIC_PID", "STUDY_ID", "SESSION_ID")
PROLIFIC_QUERY = "&".join(name + "={{%" + name + "%}}" for name in PARAMETERS)
PROLIFIC_ID = re.compile(r"[0-9a-f]{24}")
PREVIEW_ID_LENGTH = 12
OPEN_AGAIN = "Go back to Prolific and open the study from there."
_PRIVATE_ENDINGS = (".localhost", ".local", ".internal", ".lan", ".test")

# For the token that Prolific adds to a signed link.
ISSUER = "https://www.prolific.com"
KEYS_PATH = "/.well-known/study/jwks.json"
KEYS_KEPT_SECONDS = 3600
CLOCK_SKEW_SECONDS = 30


@dataclass(frozen=True)
class Link:
    pid: str
    study: str
    submission: str

    @property
    def preview(self) -> bool:
        # Prolific's previews send made-up submission ids of another shape.
        return not PROLIFIC_ID.fullmatch(self.submission)

    @property
    def query(self) -> str:
        return urlencode(dict(zip(PARAMETERS, astuple(self), strict=True)))


def read_link(query: Mapping[str, str]) -> Link:
    values = {name: query.get(name, "").strip().lower() for name in PARAMETERS}
    if absent := [name for name, value in values.items() if not value]:
        raise BadRequest(
            "This link is incomplete",
            f"Part of it is missing ({', '.join(absent)}). {OPEN_AGAIN}",
        )
    for name, value in values.items():
        if not re.fullmatch(r"[a-z0-9_-]{1,64}", value):
            fault = "is still a placeholder" if re.search(r"[{}%]", value) else "is not valid"
            raise BadRequest("This link is not filled in", f"Its {name} {fault}. {OPEN_AGAIN}")
    link = Link(*values.values())
    # Taken for a preview, it would cost a real participant their pay.
    cut_short = (
        re.fullmatch(r"[0-9a-f]{1,23}", link.submission)
        and len(link.submission) != PREVIEW_ID_LENGTH
    )
    if cut_short and PROLIFIC_ID.fullmatch(link.pid):
        raise BadRequest("This link is incomplete", f"Its end has been cut off. {OPEN_AGAIN}")
    return link


def study_link(origin: str, study: Study) -> str:
    return f"{origin}/s/{study.name}?{PROLIFIC_QUERY}"


def is_public(link: str) -> bool:
    address = urlsplit(link)
    host = address.hostname or ""
    try:
        reachable = ipaddress.ip_address(host).is_global
    except ValueError:
        reachable = "." in host and not host.endswith(_PRIVATE_ENDINGS)
    return address.scheme == "https" and reachable


def codes(study: Study) -> dict[Exit, str]:
    return {exit: completion_code(study.seed, exit) for exit in Exit if exit is exit.shown_as}


class SignedLinks:
    def __init__(self) -> None:
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._keys_until = 0.0

    def vouches_for(self, client: Client, token: str, link: Link, *, study_url: str) -> bool:
        """Raises ProlificError if the keys can't be had."""
        try:
            key = self._key(client, jwt.get_unverified_header(token).get("kid"))
            if key is None:
                raise jwt.InvalidKeyError
            claims = jwt.decode(
                token,
                key,
                ["RS256"],
                options={
                    "require": ["exp", "aud", "sub", "prolific"],
                    # The audience is the link with its query filled in, so its host is compared.
                    "verify_aud": False,
                    # If our clock is slow, every link was issued in the future.
                    "verify_iat": False,
                },
                issuer=ISSUER,
                leeway=CLOCK_SKEW_SECONDS,
            )
        except jwt.PyJWTError as error:
            # The message can quote the token.
            logger.warning("A signed link was refused: %s.", type(error).__name__)
            return False
        if not (ours := _names(claims, link) and _is_for(claims["aud"], study_url)):
            logger.warning("A signed link was refused: it names other ids or another host.")
        return ours

    def _key(self, client: Client, key_id: str | None) -> jwt.PyJWK | None:
        if key_id not in self._keys or time.monotonic() > self._keys_until:
            published = read_json(client.send_once("GET", KEYS_PATH, public=True))
            try:
                self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_dict(published).keys}
            except (jwt.PyJWTError, AttributeError):
                raise unreadable() from None
            self._keys_until = time.monotonic() + KEYS_KEPT_SECONDS
        return self._keys.get(key_id)


def _names(claims: dict[str, Any], link: Link) -> bool:
    signed = [claims["prolific"].get(name) for name in ("PROLIFIC_PID", "STUDY_ID", "SESSION_ID")]
    return [*signed, claims["sub"]] == [link.pid, link.study, link.submission, link.submission]


def _is_for(audience: str | list[str], study_url: str) -> bool:
    addresses = [audience] if isinstance(audience, str) else audience
    return urlsplit(study_url).hostname in [urlsplit(one).hostname for one in addresses]
