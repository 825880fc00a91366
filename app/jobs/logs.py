"""The log: one JSON object a line, on standard error, with no one's words, ids or address."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

from app.storage.database import UNAVAILABLE, explain

# What a caller may pass as `extra`.
_FIELDS = ("cause", "method", "route", "status", "ms")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.startswith(("app.", "study."))
        line: dict[str, object] = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "source": record.name,
            "process": record.process,
            # A library's details could quote a request, so it gets only its fixed words.
            "message": record.getMessage() if ours else str(record.msg).partition("\n")[0],
        }
        line |= {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        if error := record.exc_info and record.exc_info[1]:
            line |= _described(error)
        return json.dumps(line, default=str)


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("app").setLevel(level.upper())
    logging.captureWarnings(True)


def _described(error: BaseException) -> dict[str, object]:
    """An exception's own words can quote a message, so only its kind and place are kept."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, UNAVAILABLE):
        return {"error": type(error).__name__, "cause": explain(error)}
    frames = [
        f"{'/'.join(Path(frame.filename).parts[-3:])}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    return {"error": type(error).__name__, "trace": frames}
