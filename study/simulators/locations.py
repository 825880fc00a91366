import re

_ROOTED = re.compile(r"[/~]|\.\.?/|[A-Za-z]:/|.*\\")
_NESTED = re.compile(r"([^/\s]+/){2}")


def is_rooted(name: str) -> bool:
    """Whether a name can only be a path: from the root, a home folder or the present folder."""
    return _ROOTED.match(name) is not None


def is_path(model: str) -> bool:
    """Whether a model is named by a folder on someone's machine, and not as `owner/name`."""
    return is_rooted(model) or _NESTED.match(model) is not None


def last_part(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
