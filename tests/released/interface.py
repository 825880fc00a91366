"""What the manual shows that a program may rely on, as lines that a release can only add to."""

import inspect
import re
from pathlib import Path

from app.cli.main import cli
from app.settings import Settings
from study import api
from study.common.files import digest
from study.protocol.load import BUILT_IN
from study.tasks import TASKS
from training.model.tokens import ChatTokens
from training.recipes.load import built_in_recipes
from training.toy.model import TOYS, make_tokenizer

DOCS = Path(__file__).parents[2] / "docs"
API_PAGES = ("tasks/your-own.md", "guides/rerun-an-analysis.md", "reference/endings.md")


def public_interface():
    yield from _commands(cli, "sim2human")
    yield from (f"setting {name}" for name in Settings.model_fields)
    yield from (f"task {name}" for name in TASKS)
    yield from (f"protocol {name}" for name in BUILT_IN)
    yield from (f"recipe {name}" for name in built_in_recipes())
    yield from (f"model {name} learns from {_lessons(TOYS[name])}" for name in TOYS)
    pages = "\n".join((DOCS / page).read_text(encoding="utf-8") for page in API_PAGES)
    shown = "\n".join(re.findall(r"```python.*?```|`[^`\n]+`", pages, re.DOTALL))
    for name in api.__all__:
        yield from _python(getattr(api, name), f"study.api.{name}", shown)


def _lessons(syllabus):
    """A toy model is made on the spot, so stored adapters fit only while these stay the same."""
    tokenizer = make_tokenizer(syllabus)
    batches = syllabus.batches(ChatTokens(tokenizer, ()))
    turns = [[(one.prompt, one.completion) for one in batch] for batch in batches]
    return digest([tokenizer.get_vocab(), turns, syllabus.LEARNING_RATE])


def _commands(command, path):
    if command.hidden:
        return
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    options = [one for one in command.params if one.param_type_name == "option"]
    needed = [one.name for one in arguments if one.required]
    needed += sorted(one.opts[0] for one in options if one.required)
    yield f"{path} needs {', '.join(needed) or 'nothing'}"
    yield from (f"{path} argument {at}: {one.name}" for at, one in enumerate(arguments, 1))
    for one in options:
        yield from (f"{path} {flag}" for flag in one.opts + one.secondary_opts)
    for name in getattr(command, "commands", ()):
        yield from _commands(command.get_command(None, name), f"{path} {name}")


def _python(thing, path, shown):
    """A name, with those of its members and parameters that the manual's code shows."""
    yield path
    if inspect.isclass(thing):
        for name in {*vars(thing), *inspect.get_annotations(thing)}:
            if not name.startswith("_") and re.search(rf"\b{name.lower()}\b", shown):
                yield from _python(vars(thing).get(name), f"{path}.{name}", shown)
        is_constructed = re.search(rf"\b{thing.__name__}\(", shown)
        thing = vars(thing).get("__init__") if is_constructed else None
    if inspect.isfunction(thing):
        for at, one in enumerate(inspect.signature(thing).parameters.values()):
            position = "" if one.kind is one.KEYWORD_ONLY else f"{at}: "
            yield f"{path}({position}{one.name})"
