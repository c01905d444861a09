"""What the commands that change something in a running daemon share."""

from pathlib import Path
from typing import Any

import click

from edgectl.cli.options import print_json, state_folder
from edgectl.errors import EdgectlError, InputError


def ask(config_path: Path, state_dir: Path | None, message: dict[str, Any]) -> dict[str, Any]:
    from edgectl.runtime.client import NotRunningError, request

    try:
        return request(state_folder(config_path, state_dir), message)
    except NotRunningError:
        if not config_path.exists():
            raise InputError(f"there is no {config_path}") from None
        raise


def report(
    answer: dict[str, Any], done: str, as_json: bool, refusal: type[EdgectlError] = EdgectlError
) -> None:
    if as_json:
        print_json(answer)
    if not answer["ok"]:
        raise refusal(f"refused: {answer['error']}")
    if not as_json:
        click.echo(done)


def seconds(option: str, text: str) -> float:
    from firmware_io.schema import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option} {text!r} {error}") from None
