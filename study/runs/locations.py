import re

_PATH = re.compile(r"[/~]|\.\.?/|[A-Za-z]:/|.*\\|([^/\s]+/){2}")


def is_path(model: str) -> bool:
    """Whether a model is named by a folder on someone's machine, and not as `owner/name`."""
    return _PATH.match(model) is not None
