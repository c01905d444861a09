"""Options of the commands for data and models. Most are made from the fields of a class of settings."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Union, get_args, get_origin

import click

from edgectl.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

Model = TypeVar("Model", bound="BaseModel")

data_argument = click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))


class GroupedOption(click.Option):
    """An option that help lists under its own heading."""

    heading = "Options"


class DataCommand(click.Command):
    """It also takes the options for reading. They are made late, as `edgectl --help` must be quick."""

    @cached_property
    def reading_options(self) -> list[click.Parameter]:
        from edgectl.learn.read_options import ReadOptions

        return options_of(ReadOptions, "Reading")

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *self.reading_options]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "heading", "Options"), []).append(record)
        for heading in sorted(groups, key=lambda heading: heading != "Options"):
            with formatter.section(heading):
                formatter.write_dl(groups[heading])


def options_of(model: type["BaseModel"], heading: str) -> list[click.Parameter]:
    """An option for each field. `settings_from` turns their values back into the model."""
    options: list[click.Parameter] = []
    for name, field in model.model_fields.items():
        flag, kind = _flag(field.alias or name), _bare(field.annotation)
        extras: dict[str, Any] = {"metavar": {int: "N", float: "X"}.get(kind, "TEXT")}
        if kind is bool:
            flag, extras = (
                f"{flag}/--no-{flag[2:]}" if field.default else flag,
                {"is_flag": True, "default": None},
            )
        elif get_origin(kind) is Literal:
            extras = {"type": click.Choice(get_args(kind))}
        elif get_origin(kind) in (tuple, dict):
            extras = {"multiple": True, "metavar": "A,B" if get_origin(kind) is tuple else "NAME=VALUE"}
        elif name.endswith("_s"):
            extras = {"metavar": "DURATION"}
        text = " ".join((field.description or "").split())
        if isinstance(field.default, int | float | str) and kind is not bool and "efault" not in text:
            text += f" Default: {field.default}."
        option = GroupedOption([flag, _key(model, name)], help=text, **extras)
        option.heading = heading
        options.append(option)
    return options


def settings_from(model: type[Model], values: dict[str, Any]) -> Model:
    from pydantic import ValidationError

    given: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        key, value = field.alias or name, values[_key(model, name)]
        if isinstance(value, tuple):
            value = _pairs(key, value) if get_origin(_bare(field.annotation)) is dict else split_names(value)
        if value not in (None, (), {}):
            given[key] = value
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError("; ".join(map(_worded, error.errors()))) from None


def split_names(texts: Iterable[str]) -> tuple[str, ...]:
    """The items of options such as A,B. Commas within brackets, as in "flow (t/h, wet)", do not count."""
    parts = (part.strip() for text in texts for part in re.split(r"[,，](?![^()\[\]]*[)\]])", text))
    return tuple(filter(None, parts))


def _pairs(key: str, texts: Iterable[str]) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in split_names(texts)]
    for name, _, value in pairs:
        if not name:
            raise InputError(f"{_flag(key)} {value}: write it as NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _worded(detail: Any) -> str:
    reason = (
        detail["msg"].removeprefix("Value error, ").replace("Input should", "must").partition(", unable")[0]
    )
    return f"{_flag(detail['loc'][0])} {detail['input']!r}: {reason}" if detail["loc"] else reason


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _key(model: type["BaseModel"], name: str) -> str:
    return f"{model.__name__.lower()}_{name}"


def _bare(annotation: Any) -> Any:
    """Without "| None" and constraints."""
    if get_origin(annotation) in (Union, UnionType):
        annotation = next(member for member in get_args(annotation) if member is not NoneType)
    return (
        getattr(annotation, "__origin__", annotation) if hasattr(annotation, "__metadata__") else annotation
    )
