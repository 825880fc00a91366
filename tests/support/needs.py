"""What some tests need from the machine. A missing thing is a skip, and a failure in CI."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require(found, what):
    if found:
        return found
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def shared(path):
    location = ROOT.parent / "shared" / path
    require(location.exists(), f"../shared/{path}")
    return location
