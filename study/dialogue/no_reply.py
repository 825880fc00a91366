"""Tells why a model gave no reply, from what its server said. No standard covers the wording."""

import re

from study.dialogue.episode import StopReason
from study.dialogue.model import ModelError

_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|maximum (model|prompt) length|max_new_tokens. must be"
    r"|(prompt|input) is too long|input token(s| count .*) exceed|reduce the length of the mess",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content[ _](filter|policy|management policy)", re.IGNORECASE)
_BY_FINISH_REASON = {
    "length": StopReason.REASONING_BUDGET,
    "content_filter": StopReason.CONTENT_FILTER,
    "refusal": StopReason.REFUSAL,
    "model_length": StopReason.CONTEXT_LIMIT,
    "model_context_window_exceeded": StopReason.CONTEXT_LIMIT,
}


def reason_in(error: str) -> StopReason:
    """Read the whole of a server's error, since some name the cause only in a code."""
    if _TOO_LONG.search(error):
        return StopReason.CONTEXT_LIMIT
    return StopReason.CONTENT_FILTER if _FILTERED.search(error) else StopReason.SERVER_ERROR


def raise_if_withheld(raw: str, finish_reason: str | None, *, reasoned: bool = False) -> None:
    """Call this for a reply with no words or calls. If it returns, the model chose to say none."""
    reason = _BY_FINISH_REASON.get(finish_reason or "")
    # Hosted models hide their reasoning, so for them the budget goes with nothing written at all.
    if reason is StopReason.REASONING_BUDGET and raw and not (reasoned or "think>" in raw):
        return
    if reason:
        raise ModelError(reason.meaning, reason)
