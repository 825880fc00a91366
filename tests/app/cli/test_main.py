import subprocess
import sys

import pytest

from app.cli.main import cli
from tests.support.cli import sim2human

HEAVY = {"fastapi", "matplotlib", "numpy", "pandas", "pydantic", "scipy", "sqlalchemy", "torch"}


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "app.cli", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def paths(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        below = paths(command) if hasattr(command, "list_commands") else [()]
        yield from ((name, *rest) for rest in below)


@pytest.mark.parametrize("arguments", [["--help"], ["study", "--help"]])
def test_listing_the_commands_imports_no_large_library(arguments):
    # Typer itself imports pydantic as soon as it has parsed an argument.
    assert imported_by(*arguments) & HEAVY <= ({"pydantic"} if len(arguments) > 1 else set())


def test_a_command_does_not_import_the_others():
    unused = HEAVY - {"numpy", "pydantic", "scipy"} | {"pingouin", "scipy.stats", "statsmodels"}

    assert not imported_by("power", "--d", "0.5") & unused


def test_every_command_in_the_table_loads_and_is_listed():
    for *group, name in paths(cli):
        assert sim2human(*group, name, "--help").status == 0
        listed = f"│ {name} " in sim2human(*group, "--help").stdout
        assert listed == (name not in ("model-server", "function-server", "worker"))


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'open'?" in sim2human("study", "opn").stderr
