"""The config as a JSON Schema, for editors that check TOML against one."""

from importlib import import_module
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from edgectl.config.kinds import shipped_kinds
from edgectl.config.sections import NAMED, SINGLE
from edgectl.core.block import Block


def shipped_blocks() -> dict[str, type[Block]]:
    return {kind: import_module(f"edgectl.blocks.{kind}").BLOCK for kind in sorted(shipped_kinds())}


def config_schema() -> dict[str, Any]:
    kinds = {kind: block.settings_type for kind, block in shipped_blocks().items()}
    models = [*SINGLE.values(), *NAMED.values(), *kinds.values()]
    references, definitions = models_json_schema([(model, "validation") for model in models])

    def table(model: type[BaseModel]) -> dict[str, Any]:
        return references[model, "validation"]

    by_kind = [
        {"if": {"properties": {"kind": {"const": kind}}}, "then": table(one)} for kind, one in kinds.items()
    ]
    named = {key: table(model) for key, model in NAMED.items()}
    named["blocks"] = {"type": "object", "required": ["kind"], "allOf": by_kind}
    properties = {key: table(model) for key, model in SINGLE.items()}
    properties |= {key: {"type": "object", "additionalProperties": one} for key, one in named.items()}
    return {
        "title": "An edgectl controller",
        "type": "object",
        "required": ["controller"],
        "additionalProperties": False,
        "properties": properties,
        **definitions,
    }
