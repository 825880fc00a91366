"""Keeps a plan's local paths and server addresses out of the text that is hashed and published.

Each is replaced by a random alias, which the study keeps for all its versions. So a reader can
tell which arms shared a server and when one moved, but not where any of them was.
"""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from study.common.documents import Document
from study.dialogue.endpoint import Endpoint
from study.protocol.declared import Declared
from study.protocol.functions import Function
from study.protocol.resolved import ResolvedProtocol, ServedCheckpoint
from study.protocol.schema import Arm
from study.runs.manifest import SHIPPED_PREFIX
from study.simulators.fit_record import Fit
from study.simulators.weights import Weights, is_path, is_rooted, last_part

D = TypeVar("D", bound=Document)
# Returns a new alias for a value, or None if the value may be published.
Rule = Callable[[str], str | None]

# An address doesn't show whether its server is private, so only these are published.
PUBLIC_APIS = {
    "api.anthropic.com",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.groq.com",
    "api.mistral.ai",
    "api.openai.com",
    "api.together.xyz",
    "api.x.ai",
    "generativelanguage.googleapis.com",
    "openrouter.ai",
    "router.huggingface.co",
}


@dataclass(frozen=True)
class Aliases:
    # What each alias stands for. A value that is public already stands for itself.
    values: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, text: str | None) -> Self:
        return cls(json.loads(text) if text else {})

    @classmethod
    def published_in(cls, plans: Iterable[ResolvedProtocol]) -> Self:
        """For plans that 0.1.0 registered whole, where a later alias would look like a change."""
        values: dict[str, str] = {}
        for plan in plans:
            _rewritten(plan, lambda value, rule: values.setdefault(value, value))
        return cls(values)

    def to_json(self) -> str:
        return json.dumps(self.values)

    def publish(self, plan: ResolvedProtocol) -> tuple[ResolvedProtocol, Self]:
        """Return the plan as it may be published, and these aliases with any that it added."""
        known = {value: alias for alias, value in self.values.items()}

        def hide(value: str, rule: Rule) -> str:
            alias = rule(value)
            return known.setdefault(value, alias) if alias else value

        published = _rewritten(plan, hide)
        return published, type(self)({alias: value for value, alias in known.items()})

    def restore(self, document: D) -> D:
        """Put the real paths and addresses back into a published plan or protocol."""
        restored: D = _rewritten(document, lambda value, _: self.values.get(value, value))
        return restored

    def model_name(self, reported: str) -> str:
        """A server that was started on a folder gives that folder as its model's name."""
        if not is_rooted(reported):
            return reported
        aliases = (alias for alias, value in self.values.items() if value == reported)
        return next(aliases, f"…/{last_part(reported)}")

    def hide_in(self, text: str) -> str:
        """For a researcher's own words, which may say where a model has moved."""
        known = {value: alias for alias, value in self.values.items() if value != alias}
        for value, alias in list(known.items()):
            if value.startswith(("http://", "https://")):
                address = urlsplit(value)
                for part in (address.netloc, address.hostname or ""):
                    # A bare host name such as "gpu" may be an ordinary word.
                    if re.search(r"[.:]", part):
                        known.setdefault(part, urlsplit(alias).netloc)
        if not known:
            return text
        longest_first = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)(?:{longest_first})(?!\w)", lambda found: known[found[0]], text)


def _tag() -> str:
    return f"private-{secrets.token_hex(4)}"


def _address(url: str) -> str | None:
    return None if urlsplit(url).hostname in PUBLIC_APIS else f"http://{_tag()}.invalid"


def _folder(path: str) -> str | None:
    is_bare = last_part(path) == path or path == SHIPPED_PREFIX + last_part(path)
    return None if is_bare else f"{_tag()}/{last_part(path)}"


def _local_model(name: str) -> str | None:
    return _folder(name) if is_path(name) else None


def _served_model(name: str) -> str | None:
    # Hosted models have names such as accounts/fireworks/models/llama.
    return _folder(name) if is_rooted(name) else None


def _digest(value: str) -> str:
    # There are few enough private addresses to try them all against a hash that was made from one.
    return secrets.token_hex(len(value) // 2)


_RULES: dict[type, dict[str, Rule]] = {
    Arm: {"run": _folder, "other_runs": _folder},
    Endpoint: {"url": _address, "model": _served_model},
    Function: {"file": _folder, "python": _folder},
    Declared: {"trained_against": _served_model, "selected_on": _served_model},
    Weights: {"base": _local_model, "adapter": _folder},
    Fit: {"base": _local_model, "annotator": _local_model},
    ServedCheckpoint: {"reported_model": _served_model, "panel_sha256": _digest, "seen": _digest},
}


def _rewritten(value: Any, rewrite: Callable[[str, Rule], str], rule: Rule | None = None) -> Any:
    """Pass each string that has a rule through `rewrite`, however deep in a document it is."""
    if isinstance(value, Document):
        rules = _RULES.get(type(value), {})
        if isinstance(value, ServedCheckpoint) and value.weights is None:
            rules = rules | {"identity": _digest}
        parts = {key: _rewritten(one, rewrite, rules.get(key)) for key, one in value}
        return value.model_copy(update=parts)
    if isinstance(value, tuple):
        return tuple(_rewritten(one, rewrite, rule) for one in value)
    if rule and isinstance(value, dict):
        return {rewrite(key, rule): one for key, one in value.items()}
    return rewrite(value, rule) if rule and value else value
