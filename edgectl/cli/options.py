"""Arguments that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])

config_argument = click.argument(
    "config_path", metavar="CONFIG", type=click.Path(dir_okay=False, path_type=Path)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def state_folder(config_path: Path, override: Path | None = None) -> Path:
    """Where a controller keeps its state. It follows from the path alone, so a shell and the unit agree."""
    if override is not None:
        return override
    # Only the folder is resolved: /etc/edgectl/NAME.toml may be a link into a repository.
    folder = config_path.absolute().parent.resolve()
    if folder == Path("/etc/edgectl").resolve():
        return Path("/var/lib/edgectl") / config_path.stem
    return folder / f"{config_path.stem}.state"


def controller_arguments(function: Function) -> Function:
    """CONFIG and --state-dir, as `config_path` and `state_dir`. Pass both to `state_folder`."""
    state_option = click.option(
        "--state-dir",
        type=click.Path(file_okay=False, path_type=Path),
        help="The state folder, if not the one that follows from CONFIG's path.",
    )
    return config_argument(state_option(function))


def print_json(document: object) -> None:
    import orjson

    click.echo(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))
