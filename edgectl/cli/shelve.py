from pathlib import Path

import click

from edgectl.cli.options import controller_arguments, json_option
from edgectl.cli.talk import ask, report, seconds


@click.command("shelve")
@controller_arguments
@click.argument("alarm")
@click.argument("duration")
@json_option
def command(config_path: Path, state_dir: Path | None, alarm: str, duration: str, as_json: bool) -> None:
    """Silence an alarm for up to 24h. A DURATION of 0s brings it back."""
    duration_s = seconds("DURATION", duration)
    answer = ask(config_path, state_dir, {"verb": "shelve", "targets": {alarm: duration_s}})
    report(answer, f"{alarm}: shelved for {duration}" if duration_s else f"{alarm}: unshelved", as_json)
