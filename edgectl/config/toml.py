"""TOML files, with errors that name the file and line."""

import json
import tomllib
from pathlib import Path
from typing import Any

from edgectl.errors import InputError

LARGEST_FILE_BYTES = 16 * 2**20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {LARGEST_FILE_BYTES // 2**20} MiB")
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, or what a byte order mark says.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8, which TOML requires; save it as UTF-8") from None


def parse_toml(text: str, file_name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file_name} is not valid TOML: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), str(path))
