from pathlib import Path

import click

from edgectl.cli.options import controller_arguments, json_option
from edgectl.cli.talk import ask, report


@click.command("mode")
@controller_arguments
@click.argument("outputs", metavar="OUTPUT...", nargs=-1, required=True)
@click.argument("mode", type=click.Choice(["shadow", "manual", "auto", "safe"], case_sensitive=False))
@json_option
def command(
    config_path: Path, state_dir: Path | None, outputs: tuple[str, ...], mode: str, as_json: bool
) -> None:
    """Change the mode of outputs, all of them or none. This also clears a trip."""
    message = {"verb": "mode", "targets": dict.fromkeys(outputs, mode)}
    report(ask(config_path, state_dir, message), f"{', '.join(outputs)}: {mode}", as_json)
