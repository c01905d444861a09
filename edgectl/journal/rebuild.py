"""Building the controller that a journal describes. A journal is data, and may come from someone else."""

from collections.abc import Iterator
from pathlib import Path

from edgectl.config.load import parse_config
from edgectl.config.source import ConfigSource
from edgectl.config.toml import parse_toml, read_text
from edgectl.core.controller import Controller
from edgectl.errors import InputError
from edgectl.journal.reader import Reader, Setup


def rebuild(reader: Reader, setup: Setup, config_path: Path) -> Controller:
    """From the stored config and models. Code runs only if it is what the user has at `config_path` now."""
    name = f"the config of run {setup.run}"
    source = ConfigSource(setup.text, None, reader.files(setup), setup.overrides, name)
    for kind in {*_kinds(parse_toml(source.text, name)), *_kinds(source.overrides)}:
        if ":" in kind:
            _check_code(kind, source, config_path)
    return Controller(parse_config(source))


def _kinds(table: object) -> Iterator[str]:
    for key, value in table.items() if isinstance(table, dict) else ():
        if key.rpartition(".")[2] == "kind" and isinstance(value, str):
            yield value
        yield from _kinds(value)


def _check_code(kind: str, source: ConfigSource, config_path: Path) -> None:
    place = kind.rpartition(":")[0]
    folder = config_path.absolute().parent
    file = folder / place
    is_file = place.endswith(".py")
    if is_file and not _holds(file, source.files.get(place)):
        raise InputError(f"its block {kind!r} is code, and the journal's copy differs from {file}")
    if not (is_file and file.resolve().is_relative_to(folder.resolve())) and not _names(config_path, kind):
        raise InputError(f"its block {kind!r} is code that {config_path} does not name")


def _holds(file: Path, code: bytes | None) -> bool:
    try:
        return (
            code is not None
            and file.is_file()
            and file.stat().st_size == len(code)
            and file.read_bytes() == code
        )
    except (OSError, ValueError):
        return False


def _names(config_path: Path, kind: str) -> bool:
    try:
        return kind in _kinds(parse_toml(read_text(config_path), str(config_path)))
    except InputError:
        return False
