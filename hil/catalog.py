"""Find a plant: a shipped one, one that a package adds, or one in a file."""

import pkgutil
import runpy
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import hil.plants
from edgectl.errors import InputError
from hil.plant import Plant


def shipped_plants() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(hil.plants.__path__) if module.ispkg]


def find_plant(name: str, folder: Path = Path()) -> type[Plant]:
    """The class for "sugar_pan", an `edgectl.plants` entry point, "file.py:Class" or "package.module:Class".

    A shipped plant is the one Plant class that hil/plants/<name>/__init__.py imports. Files are relative
    to `folder`.
    """
    if name in shipped_plants():
        return _only_plant(vars(import_module(f"hil.plants.{name}")), name)
    added = entry_points(group="edgectl.plants")
    if name in added.names:
        return added[name].load()
    place, _, attribute = name.partition(":")
    if place.endswith(".py"):
        return _only_plant(runpy.run_path(str(folder / place)), name)
    known = [*shipped_plants(), *added.names]
    near = get_close_matches(name, known, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}, or name a file"
    raise InputError(f"there is no plant {name!r}; {hint}")


def _only_plant(namespace: dict[str, Any], name: str) -> type[Plant]:
    classes = {item for item in namespace.values() if isinstance(item, type) and issubclass(item, Plant)}
    # A base class that it imported is not the plant.
    leaves = [item for item in classes - {Plant} if not any(item in other.__mro__[1:] for other in classes)]
    if len(leaves) != 1:
        raise InputError(f"{name} must hold exactly one Plant class, but holds {len(leaves)}")
    return leaves[0]
