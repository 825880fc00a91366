"""Runs the command line in this process, through the entry point that the shell uses."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from app.cli.main import run


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str


def sim2human(*arguments):
    with (
        patch.object(sys, "argv", ["sim2human", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as ended,
    ):
        run()
    return Outcome(ended.value.code, stdout.getvalue(), stderr.getvalue())
