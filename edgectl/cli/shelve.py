from pathlib import Path

import click

from edgectl.cli.options import DURATION, controller_arguments, json_option
from edgectl.cli.talk import ask, report


@click.command("shelve")
@controller_arguments
@click.argument("alarm")
@click.argument("duration_s", metavar="DURATION", type=DURATION)
@json_option
def command(config_path: Path, state_dir: Path | None, alarm: str, duration_s: float, as_json: bool) -> None:
    """Silence an alarm for up to 24h. A DURATION of 0s brings it back."""
    from firmware_io.schema import format_duration

    answer = ask(config_path, state_dir, {"verb": "shelve", "targets": {alarm: duration_s}})
    done = f"shelved for {format_duration(duration_s)}" if duration_s else "unshelved"
    report(answer, f"{alarm}: {done}", as_json)
