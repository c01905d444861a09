from pathlib import Path

import click

from edgectl.cli.options import controller_arguments, json_option
from edgectl.cli.talk import ask, report
from edgectl.errors import InputError


@click.command("reload")
@controller_arguments
@json_option
def command(config_path: Path, state_dir: Path | None, as_json: bool) -> None:
    """Swap in the changed config and models between two cycles, or change nothing and say why."""
    report(ask(config_path, state_dir, {"verb": "reload"}), "reloaded", as_json, InputError)
