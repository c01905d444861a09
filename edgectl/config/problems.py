"""Errors in a settings file, each with its key, the value found and what is allowed."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from edgectl.errors import InputError

Problem = tuple[str, str]  # A dotted key, and what is wrong there.
Model = TypeVar("Model", bound=BaseModel)

MOST_PROBLEMS_SHOWN = 100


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


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest spelling or, failing that, what there is to choose from."""
    names = list(known)
    nearest = [name for name in names if name.lower() == word.lower()] or get_close_matches(word, names, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")


def validate(model: type[Model], data: object, prefix: str = "") -> Model:
    """The settings in `data`, or a ConfigError with every fault in them."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise ConfigError(_worded(model, data, prefix, error)) from None


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _worded(model: type[BaseModel], data: object, prefix: str, error: ValidationError) -> list[Problem]:
    # A value that fits no branch of a union fails once per branch: gather those under the one key.
    reasons: dict[str, list[str]] = {}
    found: dict[str, str] = {}
    for detail in error.errors(include_url=False):
        path = _path_in(data, detail["loc"], missing=detail["type"] == "missing")
        key = dotted(prefix, *path)
        reasons.setdefault(key, []).append(_reason(model, path, detail))
        if detail["type"] not in ("missing", "extra_forbidden") and not _is_secret(key, detail["input"]):
            found[key] = _found(detail["input"])
    return [(key, found.get(key, "") + ", or ".join(dict.fromkeys(texts))) for key, texts in reasons.items()]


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
    for place, part in enumerate(location, 1):
        in_table = isinstance(data, Mapping) and part in data
        in_list = isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        if in_table or in_list:
            path.append(part)
            data = data[part]
        elif missing and place == len(location):
            path.append(part)
    return path


def _reason(model: type[BaseModel], path: list[int | str], detail: Any) -> str:
    if detail["type"] == "missing":
        return "is required"
    if detail["type"] == "extra_forbidden":
        known = [key for owner in _models_at(model, path[:-1]) for key in keys_of(owner)]
        return f"unknown key; {suggestion(str(path[-1]), dict.fromkeys(known))}"
    if detail["type"] in ("model_type", "dict_type"):
        return "must be a table"
    text: str = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    text = text.partition(", unable to")[0].replace("a valid tuple", "a list").replace("a valid ", "a ")
    return text if text[:2].isupper() else text[:1].lower() + text[1:]


def _models_at(model: type[BaseModel], path: list[int | str]) -> list[type[BaseModel]]:
    """The models that may describe the table at `path`. Parts that are no field are names or positions."""
    models = [model]
    for part in path:
        fields = [
            field
            for owner in models
            for name, field in owner.model_fields.items()
            if part == (field.alias or name)
        ]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return models


def _models_in(annotation: object) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]
