from math import isfinite
from pathlib import Path

import click

from edgectl.cli.options import DURATION, controller_arguments, json_option
from edgectl.cli.talk import ask, report


# Unknown options are let through, so that a negative value is not taken for one.
@click.command("set", context_settings={"ignore_unknown_options": True})
@controller_arguments
@click.argument("name")
@click.argument("value")
@click.option(
    "--age", "age_s", type=DURATION, help="For a lab result or hand sample: how long ago it was taken."
)
@json_option
def command(
    config_path: Path, state_dir: Path | None, name: str, value: str, age_s: float | None, as_json: bool
) -> None:
    """Set a setpoint or a manual output, enter a sample, or tell a sequence to start."""
    message = {"verb": "set", "targets": {name: _parsed(value)}, "age_s": age_s or 0}
    report(ask(config_path, state_dir, message), f"{name} = {value}", as_json)


def _parsed(text: str) -> float | str:
    try:
        number = float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text
    return number if isfinite(number) else text
