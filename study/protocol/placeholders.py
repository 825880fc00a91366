"""Finds placeholders that nothing fills in, which people or models would get as they stand."""

import re
from collections.abc import Iterator

from study.common.documents import Document, Fault, Location
from study.protocol.questions import Question
from study.protocol.schema import Protocol

# In an arm's prompt, this stands for the task's own, which may differ between scenarios.
TASK_PROMPT = "{task_prompt}"
# How a registry's text writes it, where the task's prompt is too long to quote.
TASK_PROMPT_IN_WORDS = "[the task's system prompt]"

# A name in braces, as Python, Jinja or Qualtrics would write it. JSON's keys are quoted.
_NAME = r"[ %]{0,3}[^\W\d][\w.\- ]{0,60}(?::[.,][\w.%]{1,9})?%?"
_PLACEHOLDER = re.compile(rf"\$\{{[^{{}}\s\"]{{1,80}}\}}|\{{\{{{_NAME}\}}\}}|\{{{_NAME}\}}")

# The texts that a participant, a rater or a model gets, by the part that holds them.
_TEXTS = {
    "pages": ("title", "consent", "instructions", "debrief"),
    "chat": ("prompt", "greeting"),
    "arms": ("prompt",),
    "scenarios": ("brief",),
}


def unfilled_placeholders(protocol: Protocol) -> Iterator[Fault]:
    for location, text in _texts(protocol):
        in_an_arm = location[0] == "arms"
        allowed = {*protocol.literal_braces, *([TASK_PROMPT] if in_an_arm else [])}
        found = [one for one in dict.fromkeys(_PLACEHOLDER.findall(text)) if one not in allowed]
        if found:
            only = f" The only placeholder here is {TASK_PROMPT}." if in_an_arm else ""
            yield Fault(
                location,
                f"{', '.join(found[:5])} would be sent as it stands, since nothing fills it in."
                f"{only} Replace it or, if the braces are meant, list it in `literal_braces`.",
            )


def _texts(protocol: Protocol) -> Iterator[tuple[Location, str]]:
    yield ("rating_instructions",), protocol.rating_instructions or ""
    for index, member in enumerate(protocol.panel.simulators):
        yield ("panel", "simulators", index, "steer"), "\n".join(member.steer.values())
    for name in (*_TEXTS, "comprehension", "questionnaire", "survey", "ratings"):
        part = getattr(protocol, name) or ()
        items: dict[Location, Document] = (
            {(name,): part}
            if isinstance(part, Document)
            else {(name, index): item for index, item in enumerate(part)}
        )
        for location, item in items.items():
            keys = ("prompt", *item.own_keys()) if isinstance(item, Question) else _TEXTS[name]
            for key in keys:
                value = getattr(item, key)
                lines = value if isinstance(value, tuple) else [value]
                yield (*location, key), "\n".join(one for one in lines if isinstance(one, str))
