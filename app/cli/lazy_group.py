"""A group of commands that imports only the one that is run, so that the program starts quickly."""

import ast
from collections.abc import Collection, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


class LazyGroup(TyperGroup):
    def __init__(
        self, help: str, table: Mapping[str, "str | LazyGroup"], hidden: Collection[str] = ()
    ) -> None:
        # Typer needs the names at once, to list them and to suggest one for a mistyped name.
        stubs = {name: TyperCommand(name, hidden=name in hidden) for name in table}
        super().__init__(help=help, commands=dict(stubs), no_args_is_help=True)
        self._table = table

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if not isinstance(entry := self._table.get(cmd_name), str):
            return entry
        module, function = entry.split(".")
        single = typer.Typer(add_completion=False)
        register = single.command(cmd_name, hidden=self.commands[cmd_name].hidden)
        register(getattr(import_module(f"app.cli.{module}"), function))
        return typer.main.get_command(single)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for name, entry in self._table.items():
            self.commands[name].help = _docstring(entry) if isinstance(entry, str) else entry.help
        # Typer would ask this group for every command, and so import them all.
        TyperGroup(help=self.help, commands=dict(self.commands)).format_help(ctx, formatter)


def _docstring(entry: str) -> str | None:
    module, function = entry.split(".")
    return ast.get_docstring(_functions(module)[function])


@cache
def _functions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(Path(__file__).with_name(f"{module}.py").read_bytes())
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
