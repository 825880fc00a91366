"""Runs pytest inside the sandbox, and tells the judge what it saw each test do.

The code under test shares this process, so it can print anything, choose the exit status and
change pytest's reports. What counts is a signed line on file descriptor 3, whose key is sent
before any of that code runs. This file runs under the repository's Python, without sim2human.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import hmac
import inspect
import os
import sys
import threading
import unittest
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import pytest

_RETURNS = ("RETURN_VALUE", "RETURN_CONST")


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
        code = _code_of(inspect.unwrap(test))
        own = _contents(code) if type(code) is CodeType and code.co_filename == file else None

        @contextlib.contextmanager
        def watching() -> Iterator[None]:
            with _returns_of(code, through=test) as returns:
                yield
            changed = [
                key
                for names, key, was, its_code in self._originals
                if names.get(key) is not was or _code_of(was) is not its_code
            ]
            self._tell("returned", name, own, sorted(changed))
            if returns:
                self._tell("ran", name, own)

        def call(*arguments: Any, **keywords: Any) -> Any:
            with watching():
                return test(*arguments, **keywords)

        async def call_async(*arguments: Any, **keywords: Any) -> Any:
            with watching():
                return await test(*arguments, **keywords)

        return functools.wraps(test)(call_async if inspect.iscoroutinefunction(test) else call)

    def _tell(self, *fact: object) -> None:
        digest = hashlib.sha256(ascii(fact).encode()).hexdigest()[:16]
        signature = hmac.digest(self._key, digest.encode(), "sha256").hex()[:16]
        self._write(self._channel, f"{digest} {signature}\n".encode())


@contextlib.contextmanager
def _returns_of(code: CodeType, *, through: Any) -> Iterator[list[bool]]:
    """Yield a list that is filled once the code returns, as a wrapper may never call it."""
    function = through.__func__ if type(through) is MethodType else through
    if type(function) is FunctionType and function.__code__ is code:
        # To call this is to run the code, and profiling would slow it down.
        yield [True]
        return
    returns: list[bool] = []

    def profile(frame: FrameType, event: str, _: object) -> None:
        # An exception and an await are "return" events too.
        is_leaving = event == "return" and frame.f_code is code
        if is_leaving and dis.opname[code.co_code[frame.f_lasti]] in _RETURNS:
            returns.append(True)

    sys.setprofile(profile)
    threading.setprofile(profile)
    try:
        yield returns
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


def _contents(value: object) -> object:
    """Return a code object's instructions, names and constants, alike in every process."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_contents(one) for one in value.co_consts]
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else value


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
