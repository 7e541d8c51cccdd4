"""Finds the shipped policy for a server, by the package or program that it runs. `--name` plays no part.

A search reads only an index. After changing a recipe's names or quirks, run `python -m mcpguard.policy.recipes`.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcpguard import folders
from mcpguard.identity import Identity
from mcpguard.policy.load.sources import PolicyFile, shipped_names
from mcpguard.regexes import lazy_re

if TYPE_CHECKING:
    from mcpguard.policy.engine import Policy
    from mcpguard.policy.load import schema

_KINDS = ("npm", "pypi", "program")
_INSTALLED_PACKAGE = lazy_re(r".*/node_modules/((?:@[^/]+/)?[^/.][^/]*)/")

Index = dict[str, dict[str, Any]]
"""For each kind of server, the name of each package's or program's recipe. Under `quirks`, each recipe's quirks."""


class Recipe:
    def __init__(self, name: str) -> None:
        self.name = name
        """What follows `-p`."""

    @cached_property
    def policy(self) -> schema.File:
        """The whole file, which is read at the first use."""
        from mcpguard.policy.load.validated import validated

        file = PolicyFile.named(self.name)
        return validated(file, file.read()).model

    def is_among(self, policy_files: Iterable[str]) -> bool:
        return any(os.path.basename(file) == f"{self.name}.yaml" for file in policy_files)

    @property
    def details(self) -> schema.Recipe:
        """Its `recipe:` section."""
        return self.policy.recipe


def find_recipe(kind: str, source: str) -> Recipe | None:
    """`source` is the name of an `npm` or `pypi` package. For any other kind it is a program, a script or a module."""
    if kind not in ("npm", "pypi"):
        installed = _INSTALLED_PACKAGE.match(source)
        kind, source = ("npm", installed[1]) if installed else ("program", os.path.basename(source))
    name = _index()[kind].get(_normal(kind, source))
    if name is None and kind == "program":  # a Python package's program and module mostly bear its name
        name = _index()["pypi"].get(_normal("pypi", source))
    return Recipe(name) if name else None


def recipe_for(identity: Identity) -> Recipe | None:
    return None if identity.kind == "url" else find_recipe(identity.kind, identity.source)


def quirks_for(kind: str, source: str) -> dict[str, Any]:
    """The `quirks` of the server's recipe as plain data, so that a start reads no policy for them."""
    recipe = find_recipe(kind, source)
    return _index()["quirks"].get(recipe.name, {}) if recipe else {}


def has_known_needs(identity: Identity, policy_files: Iterable[str]) -> bool:
    """Whether the server has the user's files that it needs: its recipe is in force, or says that it needs none."""
    recipe = recipe_for(identity)
    return recipe is not None and (recipe.is_among(policy_files) or recipe.name not in _index()["need_files"])


def make_data_folders(policy: Policy) -> None:
    """While a granted folder in the home is missing, `HOME` has another path, and a server may save that."""
    for layer in policy.layers:
        for path in layer.settings.sandbox.write or () if layer.is_shipped else ():
            if path in policy.grants.write:
                with contextlib.suppress(OSError):  # the start says what is wrong with a grant
                    os.mkdir(path, 0o700)


def all_recipes() -> list[Recipe]:
    """Reads every shipped policy."""
    return [recipe for recipe in map(Recipe, shipped_names()) if recipe.details.model_fields_set]


def build_index() -> Index:
    """Raises ValueError if two recipes claim one package."""
    index: Index = {key: {} for key in (*_KINDS, "quirks", "need_files")}
    for recipe in all_recipes():
        sandbox = recipe.policy.sandbox
        if sandbox.read or sandbox.write or sandbox.logins or recipe.details.project:
            index["need_files"][recipe.name] = True
        if quirks := _as_json(recipe.details.quirks):
            index["quirks"][recipe.name] = quirks
        for kind in _KINDS:
            for source in getattr(recipe.details, kind) or ():
                if (other := index[kind].setdefault(_normal(kind, source), recipe.name)) != recipe.name:
                    raise ValueError(f"{source} has two recipes: {other} and {recipe.name}")
    return index


def index_path() -> Path:
    return folders.shipped("policies") / "servers" / "index.json"


@cache
def _index() -> Index:
    index: Index = json.loads(index_path().read_bytes())
    return index


def _as_json(value: Any) -> Any:
    if hasattr(value, "model_fields_set"):
        return {name: _as_json(each) for name, each in value if each is not None}
    return value


def _normal(kind: str, name: str) -> str:
    return name if kind == "npm" else re.sub(r"[-_.]+", "-", name).lower()


if __name__ == "__main__":
    index_path().write_text(json.dumps(build_index(), indent=1, sort_keys=True) + "\n")
