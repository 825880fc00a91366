"""Runs pytest inside the sandbox, and tells the judge what it saw each test do.

The code under test shares this process, so it can print anything, choose the exit status and
change pytest's reports. What counts is a signed line on file descriptor 3, whose key is sent
before any of that code runs. This file runs under the repository's Python, without sim2human.
"""

from __future__ import annotations

import functools
import hashlib
import hmac
import inspect
import os
import sys
import unittest
from collections.abc import Callable
from typing import Any

import pytest


class Witness:
    def __init__(self) -> None:
        self._channel, self._key = os.dup(3), os.urandom(16).hex().encode()
        os.close(3)
        # A test may replace os.write with a mock.
        self._write = os.write
        self._write(self._channel, self._key + b"\n")
        self._originals = _test_machinery()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed and not hasattr(report, "wasxfail"):
            self._tell("passed", report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        # An honest patch may fail a test that is expected to fail, even if the reference did not.
        if isinstance(item, pytest.Function) and not item.get_closest_marker("xfail"):
            item.obj = self._watched(item.obj, item.nodeid, str(item.path))

    def _watched(self, test: Callable[..., Any], name: str, file: str) -> Callable[..., Any]:
        """Tell when the test's own code returns, and what has been changed in pytest by then."""

        def returned() -> None:
            code = _code_of(inspect.unwrap(test))
            own = code.co_code if code and code.co_filename == file else None
            changed = [
                key
                for names, key, was, its_code in self._originals
                if names.get(key) is not was or _code_of(was) is not its_code
            ]
            self._tell("returned", name, own, sorted(changed))

        def call(*arguments: Any, **keywords: Any) -> Any:
            result = test(*arguments, **keywords)
            returned()
            return result

        async def call_async(*arguments: Any, **keywords: Any) -> Any:
            result = await test(*arguments, **keywords)
            returned()
            return result

        return functools.wraps(test)(call_async if inspect.iscoroutinefunction(test) else call)

    def _tell(self, *fact: object) -> None:
        digest = hashlib.sha256(ascii(fact).encode()).hexdigest()[:16]
        signature = hmac.digest(self._key, digest.encode(), "sha256").hex()[:16]
        self._write(self._channel, f"{digest} {signature}\n".encode())


def _test_machinery() -> list[tuple[Any, str, object, object]]:
    """Return each function and class of pytest and unittest, where it is kept, and its code."""
    modules = [one for name, one in sys.modules.items() if name.startswith("_pytest.")]
    modules += [pytest, unittest.case]
    classes = {one for module in modules for one in vars(module).values() if inspect.isclass(one)}
    packages = ("pytest", "_pytest", "unittest")
    owners = [*modules, *(one for one in classes if one.__module__.split(".")[0] in packages)]
    return [
        (vars(owner), key, value, _code_of(value))
        for owner in owners
        for key, value in vars(owner).items()
        if inspect.isfunction(value) or inspect.isclass(value)
    ]


def _code_of(function: object) -> Any:
    return getattr(function, "__code__", None)


if __name__ == "__main__":
    witness = Witness()
    # Only now, so that no file of the repository can stand in for pytest or run before it.
    sys.path[:0] = [os.getcwd(), *os.environ["PYTHONPATH"].split(":")]  # noqa: PTH109
    sys.exit(pytest.main(plugins=[witness]))
