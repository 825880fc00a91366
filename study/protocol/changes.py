"""The differences between two versions of a protocol."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

from study.dialogue.endpoint import CAPS_AND_PRICES
from study.protocol.placeholders import TASK_PROMPT, TASK_PROMPT_IN_WORDS
from study.protocol.question_kinds import KINDS
from study.protocol.resolved import ResolvedProtocol

_ANALYSIS_KEYS = (
    "hypotheses",
    "chat",
    "scenarios",
    "questionnaire",
    "survey",
    "ratings",
    "raters_per_transcript",
    "scales",
    "outcomes",
    "contrasts",
    "exclusions",
    "analysis",
)
_MODEL_LISTS = (("arms",), ("panel", "simulators"))
Mark = Literal["same", "removed", "added"]


@dataclass(frozen=True)
class Change:
    path: tuple[str, ...]
    # None where there was, or is, nothing.
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before is None or self.after is None:
            verb = "added" if self.before is None else "removed"
            return f"{self.place}: {verb} “{self.before or self.after}”."
        return f"{self.place}: from “{self.before}” to “{self.after}”."

    @property
    def for_publication(self) -> str:
        """A server's address and its key's name are no business of a public registry."""
        whole_model = self.path[:-1] in _MODEL_LISTS and None in (self.before, self.after)
        if whole_model or self.path[-1] in ("endpoint", "url", "api_key_env"):
            verb = "added" if self.before is None else "changed" if self.after else "removed"
            return f"{self.place}: {verb}."
        if self.path[0] == "arms":
            return str(self).replace(TASK_PROMPT, TASK_PROMPT_IN_WORDS)
        return str(self)

    @property
    def place(self) -> str:
        return " › ".join(self.path)

    @property
    def affects_analysis(self) -> bool:
        if self.path[0] == "arms":
            return self.path[-1] not in {"url", "api_key_env", "timeout_seconds", *CAPS_AND_PRICES}
        return self.path[0] in _ANALYSIS_KEYS or self.path == ("sample", "target")

    def words(self) -> Iterator[tuple[Mark, str]]:
        old, new = (re.findall(r"\S+|\s+", text or "") for text in (self.before, self.after))
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(
            None, old, new
        ).get_opcodes():
            if old_end > old_start:
                yield "same" if tag == "equal" else "removed", "".join(old[old_start:old_end])
            if new_end > new_start and tag != "equal":
                yield "added", "".join(new[new_start:new_end])


def plan_changes(before: ResolvedProtocol, after: ResolvedProtocol) -> list[Change]:
    return changes(_with_models(before), _with_models(after))


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Change]:
    return list(_compare((), before, after))


def _with_models(plan: ResolvedProtocol) -> dict[str, Any]:
    """The same protocol can point to other weights, and that is a change too."""
    data = plan.protocol.model_dump(mode="json")
    for arm, served in zip(data["arms"], plan.arms, strict=True):
        checkpoints = served.checkpoints
        arm |= {
            "weights": ", ".join(one.weights.name for one in checkpoints if one.weights),
            "reported_model": ", ".join(filter(None, (one.reported_model for one in checkpoints))),
        }
    held = {one.name: one.weights for one in plan.panel.simulators} if plan.panel else {}
    for member in data["panel"]["simulators"]:
        if weights := held.get(member["name"]):
            member["weights"]["sha256"] = weights.sha256
    return data


def _compare(path: tuple[str, ...], before: Any, after: Any) -> Iterator[Change]:
    if before == after:
        return
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from _compare((*path, key), before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list):
        old, new = _keyed(before), _keyed(after)
        for key in {**old, **new}:
            named = isinstance(item := old.get(key, new.get(key)), Mapping) and "name" in item
            yield from _compare((*path, key) if named else path, old.get(key), new.get(key))
        if [key for key in old if key in new] != [key for key in new if key in old]:
            yield Change((*path, "order"), "; ".join(old), "; ".join(new))
    elif _written(before) != _written(after):
        yield Change(path, _written(before), _written(after))


def _keyed(items: list[Any]) -> dict[str, Any]:
    keyed: dict[str, Any] = {}
    for item in items:
        key = (isinstance(item, Mapping) and item.get("name")) or _written(item) or ""
        while key in keyed:
            key += " (again)"
        keyed[key] = item
    return keyed


def _written(value: Any) -> str | None:
    if isinstance(value, Mapping):
        unused: set[str] = set()
        # Every question stores these two, whether or not its kind has a use for them.
        if kind := KINDS.get(value.get("kind", "")):
            unused = {"points", "reversed"}.difference(kind.own_keys())
        parts = ((key, _written(one)) for key, one in value.items() if key not in unused)
        return ", ".join(f"{key}: {text}" for key, text in parts if text)
    if isinstance(value, list):
        return " | ".join(str(_written(one)) for one in value) or None
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return None if value in (None, "") else str(value)
