"""Errors in a settings file, each with its key, the value found and what is allowed."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from edgectl.errors import InputError
from firmware_io.schema import suggestion

Problem = tuple[str, str]  # A dotted key, and what is wrong there.
Model = TypeVar("Model", bound=BaseModel)

MOST_PROBLEMS_SHOWN = 100
OUT_OF_RANGE = ("greater_than", "less_than")
WRONG_TYPES = {
    **dict.fromkeys(("model_type", "dict_type"), "a table"),
    **dict.fromkeys(("tuple_type", "list_type"), "a list, in [ ]"),
    "string_type": "text, in quotes",
}


class SettingError(Exception):
    """A block refuses one of its settings. The key is relative to the block's table."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key}: {reason}")
        self.key = key
        self.reason = reason


class ConfigError(InputError):
    """Everything that is wrong with one file."""

    def __init__(self, problems: Iterable[Problem], file_name: str = "") -> None:
        self.problems = list(dict.fromkeys(problems))
        self.file_name = file_name
        super().__init__(self.problems, file_name)

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"{count} error{'s' * (count != 1)}" + (f" in {self.file_name}" if self.file_name else "")]
        lines += [
            f"  {key}: {text}" if key else f"  {text}" for key, text in self.problems[:MOST_PROBLEMS_SHOWN]
        ]
        if count > MOST_PROBLEMS_SHOWN:
            lines.append(f"  and {count - MOST_PROBLEMS_SHOWN} more")
        return "\n".join(lines)


def dotted(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part != "")


def matching(patterns: Sequence[str], names: list[str], what: str) -> list[str]:
    """The names that patterns with * and ? choose, in the patterns' order. With no pattern, all of them."""
    chosen: dict[str, None] = {}
    for pattern in patterns:
        if not (found := fnmatch.filter(names, pattern)):
            raise InputError(f"no {what} matches {pattern!r}; {suggestion(pattern, names)}")
        chosen.update(dict.fromkeys(found))
    return list(chosen) or names


def validate(model: type[Model], data: object, prefix: str = "") -> Model:
    """The settings in `data`, or a ConfigError with every fault in them."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise ConfigError(_worded(model, data, prefix, error)) from None


def keys_of(model: type[BaseModel]) -> list[str]:
    return list(_fields(model))


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _worded(model: type[BaseModel], data: object, prefix: str, error: ValidationError) -> list[Problem]:
    # A value that fits no branch of a union fails once per branch: gather those under the one key.
    faults: dict[tuple[int | str, ...], list[Any]] = {}
    for detail in error.errors(include_url=False):
        path = _path_in(data, detail["loc"], missing=detail["type"] == "missing")
        faults.setdefault(tuple(path), []).append(detail)
    return [_problem(model, prefix, list(path), details) for path, details in faults.items()]


def _problem(model: type[BaseModel], prefix: str, path: list[int | str], details: list[Any]) -> Problem:
    key, first = dotted(prefix, *path), details[0]
    # A number that is out of range need not hear that it could have been text.
    details = [one for one in details if one["type"].startswith(OUT_OF_RANGE)] or details
    reasons = ", or ".join(dict.fromkeys(_reason(model, path, detail) for detail in details))
    if first["type"] in ("missing", "extra_forbidden") or _is_secret(key, first["input"]):
        return key, reasons
    return key, _found(first["input"]) + reasons


def _is_secret(key: str, value: object) -> bool:
    return "password" in key or (key.endswith("url") and "@" in str(value))


def _found(value: object) -> str:
    if isinstance(value, Mapping):
        return ""
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return f"found {text if len(text) <= 120 else text[:117] + '...'}; "


def _path_in(data: Any, location: tuple[int | str, ...], *, missing: bool) -> list[int | str]:
    """The location without the names of union branches, which pydantic mixes in with the keys."""
    path: list[int | str] = []
    for index, part in enumerate(location, 1):
        in_table = isinstance(data, Mapping) and part in data
        in_list = isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        if in_table or in_list:
            path.append(part)
            data = data[part]
        elif missing and index == len(location):
            path.append(part)
    return path


def _reason(model: type[BaseModel], path: list[int | str], detail: Any) -> str:
    if detail["type"] == "missing" and isinstance(path[-1], int):
        return "is missing: the list is too short"
    if detail["type"] == "extra_forbidden":
        return f"unknown key; {suggestion(str(path[-1]), _fields_beside(model, path))}"
    if detail["type"] == "missing":
        return "is required" + _meaning(model, path)
    if detail["type"] in WRONG_TYPES:
        return f"must be {WRONG_TYPES[detail['type']]}"
    if detail["type"] in ("too_short", "too_long"):
        side, key = ("least", "min_length") if detail["type"] == "too_short" else ("most", "max_length")
        return f"must hold at {side} {detail['ctx'][key]}"
    text: str = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    text = text.partition(", unable to")[0].replace("a valid ", "a ")
    text += _meaning(model, path) if detail["type"].startswith(OUT_OF_RANGE) else ""
    return text if text[:2].isupper() else text[:1].lower() + text[1:]


def _meaning(model: type[BaseModel], path: list[int | str]) -> str:
    """The key's description as a further sentence, or nothing."""
    field = _fields_beside(model, path).get(str(path[-1]))
    return f". {' '.join(field.description.split())}" if field and field.description else ""


def _fields_beside(model: type[BaseModel], path: list[int | str]) -> dict[str, FieldInfo]:
    return {key: field for owner in _models_at(model, path[:-1]) for key, field in _fields(owner).items()}


def _models_at(model: type[BaseModel], path: list[int | str]) -> list[type[BaseModel]]:
    """The models that may describe the table at `path`. Parts that are no field are names or positions."""
    models = [model]
    for part in path:
        fields = [_fields(owner)[str(part)] for owner in models if part in _fields(owner)]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return models


def _models_in(annotation: object) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]
