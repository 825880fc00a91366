"""Writes docs/reference/commands.md from the commands' own help. `make docs` runs it."""

import inspect
from pathlib import Path

from app.cli.main import cli
from study.dialogue.providers import PRESETS

PAGE = Path(__file__).parents[2] / "docs/reference/commands.md"
VALUES = {"int": "N", "float": "X", "str": "TEXT", "Path": "PATH", "list[str]": "TEXT"}
SERVER_OPTIONS = (
    "-model NAME",
    "-key-env NAME",
    "-dialect vllm|openai",
    f"-provider {'|'.join(PRESETS)}",
)
OPENING = """\
# Commands

<!-- `make docs` writes this page from the commands' help. Edit that, and not this. -->

Words in capitals are yours to fill in, and those in brackets are optional. `STUDY` is a study's \
name. Every command takes `--help`, which also gives each number's range. With `--json`, standard \
output holds only JSON. A mistake gets one message on standard error, and an exit status other \
than 0. [Settings](server.md) come from the environment.

An option that names a model server, such as `--judge-url`, has four companions. `--judge-model` \
is the model's name there, `--judge-key-env` is the variable that holds its API key, and \
`--judge-provider` is its [provider](../guides/models.md#providers). For a hosted API that is not \
listed, give `--judge-dialect openai`. The same goes for `--annotator-url` and \
`--agent-url`."""


def commands(group=cli, path="sim2human"):
    """Yield each command that users see, with the words that run it."""
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        elif not command.hidden:
            yield f"{path} {name}", command


def page():
    return "\n\n".join([OPENING, *(_section(*one) for one in commands())]) + "\n"


def _section(path, command):
    shown = [one for one in command.params if not one.hidden]
    arguments = [_usage(one) for one in shown if _is_argument(one)]
    required = [_name(one) for one in shown if one.required and not _is_argument(one)]
    as_json = ["[--json]" for one in shown if _name(one) == "--json"]
    usage = " ".join([path, *arguments, *required, *as_json])
    lines = [f"- `{_name(one)}` {_meaning(one)}" for one in shown if not _is_in_opening(one)]
    parts = [
        f"## {path.removeprefix('sim2human ')}",
        f"`{usage}`",
        inspect.cleandoc(command.help),
        "\n".join(lines),
    ]
    return "\n\n".join(filter(None, parts))


def _is_in_opening(parameter):
    name = _name(parameter)
    return name in ("STUDY", "--json") or name.endswith(SERVER_OPTIONS)


def _is_argument(parameter):
    return parameter.param_type_name == "argument"


def _usage(argument):
    name = _name(argument)
    if argument.nargs == -1:
        name += "…"
    return name if argument.required else f"[{name}]"


def _name(parameter):
    if _is_argument(parameter):
        return (parameter.metavar or parameter.name.upper()).strip("[]…")
    if parameter.is_flag:
        return parameter.opts[0]
    value = parameter.metavar or _choices(parameter) or VALUES[parameter.bare_type()]
    return f"{parameter.opts[0]} {value}"


def _choices(parameter):
    return "|".join(getattr(one, "value", one) for one in parameter.type_descriptor.choices or ())


def _meaning(parameter):
    sentences = (parameter.help or "").split()
    if _is_argument(parameter) and _choices(parameter):
        sentences.append(f"Takes `{_choices(parameter)}`.")
    if parameter.show_default and parameter.default is not None and parameter.default is not False:
        sentences.append(f"Default: {parameter.default}.")
    return " ".join(sentences)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
