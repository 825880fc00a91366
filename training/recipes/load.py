import os
from pathlib import Path
from typing import Any

from study.common.documents import parse_toml, read_json, read_text, validate
from study.common.errors import UserError, suggest
from study.runs.manifest import Manifest
from training.recipes.schema import Recipe

BUILT_IN = Path(__file__).parent


def built_in_recipes() -> dict[str, Path]:
    paths = sorted(BUILT_IN.glob("*/*.toml"))
    return {f"{path.parent.name}/{path.stem}": path for path in paths}


def load_recipe(reference: str, **changes: Any) -> Recipe:
    """Read a recipe file, a built-in recipe or a run's manifest, over whatever it extends."""
    data, paths = _read(reference, Path(), seen=())
    inherited = [str(path) for path in paths[1:] if not path.is_relative_to(BUILT_IN)]
    source = f"{reference} (with {', '.join(inherited)})" if inherited else reference
    return validate(Recipe, _merged(data, changes), source=source)


def _read(
    reference: str, folder: Path, *, seen: tuple[Path, ...]
) -> tuple[dict[str, Any], list[Path]]:
    path = folder / reference
    if not os.path.isfile(path):  # noqa: PTH113
        known = built_in_recipes()
        if reference not in known:
            named_by = f"{seen[-1]}: extends: " if seen else ""
            raise UserError(
                f"{named_by}{reference!r} is neither a file nor a built-in recipe. "
                f"{suggest(reference, known)}"
            )
        path = known[reference]
    if path.resolve() in seen:
        raise UserError(f"{path}: extends: the recipe extends itself. Remove one `extends`.")
    if path.name == "manifest.json":
        return validate(Manifest, read_json(path), source=str(path)).recipe, [path]
    data = parse_toml(read_text(path), source=str(path))
    _anchor_adapters(data, path.parent)
    if "extends" not in data:
        return data, [path]
    parent, paths = _read(str(data.pop("extends")), path.parent, seen=(*seen, path.resolve()))
    return _merged(parent, data), [path, *paths]


def _anchor_adapters(value: Any, folder: Path) -> None:
    if isinstance(value, dict):
        if isinstance(value.get("adapter"), str):
            value["adapter"] = str((folder / value["adapter"]).resolve())
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            _anchor_adapters(child, folder)


def _merged(parent: Any, child: Any) -> Any:
    if not (isinstance(parent, dict) and isinstance(child, dict)):
        return child
    if "base" in parent and child.get("base", parent["base"]) != parent["base"]:
        # One model's revision and family say nothing about another's.
        return child
    if {"weights", "endpoint"} & child.keys() and "name" in parent:
        # Nor does one simulator's name, family or warm start.
        same_kind = bool({"weights", "endpoint"} & child.keys() & parent.keys())
        if not same_kind or "name" in child:
            return child
    return parent | {key: _merged(parent.get(key), value) for key, value in child.items()}
