"""Recipes for the console. Only `training` can judge one, so a child process is asked."""

import json
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, TimeoutExpired
from typing import Any

import tomli_w

from app.jobs.processes import start_child
from app.runs.catalogue import Entry
from app.settings import Settings
from study.common.documents import parse_toml
from study.common.errors import UserError, suggest

ANSWER_SECONDS = 120
SOURCE = "The recipe"


@cache
def built_in() -> dict[str, dict[str, Any]]:
    """Each one's task, condition, model and steps, by its name."""
    return {row["name"]: row for row in json.loads(_ask("recipes", "--json"))}


def read_pasted(text: str) -> dict[str, Any]:
    if not text.strip():
        raise UserError("Paste a recipe, or choose a built-in one.")
    return parse_toml(text, source=SOURCE)


def checked(recipe: Mapping[str, Any]) -> str:
    """Return it as TOML, unless it could not run on this machine."""
    # Extending a file would quote that file back in the errors, whatever it holds.
    if "extends" in recipe and (parent := str(recipe["extends"])) not in built_in():
        raise UserError(f"{parent!r} is not a built-in recipe. {suggest(parent, built_in())}")
    text = as_toml(recipe)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "recipe.toml").write_text(text, encoding="utf-8")
        try:
            _ask("train", str(path), "--check")
        except UserError as error:
            raise UserError(str(error).replace(str(path), SOURCE)) from None
    return text


def of_run(run: Entry, **changes: Any) -> str:
    """Return the recipe as it was resolved, if it was, since what it extends may have changed."""
    if run.summary:
        return as_toml(run.summary.manifest.recipe | changes)
    path = run.job.recipe
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def as_toml(recipe: Mapping[str, Any]) -> str:
    runs = Settings().runs

    def plain(value: Any, key: str = "") -> Any:
        if isinstance(value, Mapping):
            return {name: plain(one, name) for name, one in value.items() if one is not None}
        if isinstance(value, list):
            return [plain(one) for one in value if one is not None]
        # As in a protocol, a path is relative to the folder of runs.
        return str(runs / value) if key == "adapter" and isinstance(value, str) else value

    try:
        return tomli_w.dumps(plain(recipe))
    except RecursionError:
        raise UserError(f"{SOURCE} has tables too deep to read. Check its keys.") from None


def _ask(*arguments: str) -> str:
    with start_child(
        "app.cli.console_commands", *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    ) as child:
        try:
            answer, complaint = child.communicate(timeout=ANSWER_SECONDS)
        except TimeoutExpired:
            child.kill()
            raise UserError("Reading the recipe took too long. Try again in a moment.") from None
    if child.returncode == 0:
        return answer.decode(errors="replace")
    messages = "\n" + complaint.decode(errors="replace").strip()
    if cause := messages.partition("\nError: ")[2]:
        raise UserError(cause)
    raise UserError(f"{SOURCE} could not be read. {messages.splitlines()[-1]}")
