"""Checks the token that Prolific adds to a secure link."""

import logging
import time
from typing import Any
from urllib.parse import urlsplit

import jwt

from app.participants.entry import Link
from app.recruiting.prolific.client import Client, unreadable

logger = logging.getLogger(__name__)

ISSUER = "https://www.prolific.com"
KEYS_PATH = "/.well-known/study/jwks.json"
KEYS_KEPT_SECONDS = 3600
CLOCK_SKEW_SECONDS = 30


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
            published = client.send_once("GET", KEYS_PATH, public=True).data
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
