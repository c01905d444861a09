from pathlib import Path

import click

from edgectl.cli.options import controller_arguments, json_option
from edgectl.cli.talk import ask, report


@click.command("ack")
@controller_arguments
@click.argument("alarms", metavar="[ALARM]...", nargs=-1)
@json_option
def command(config_path: Path, state_dir: Path | None, alarms: tuple[str, ...], as_json: bool) -> None:
    """Acknowledge alarms, or all of them. It never moves a valve."""
    answer = ask(config_path, state_dir, {"verb": "ack", "targets": dict.fromkeys(alarms)})
    report(answer, f"acknowledged {', '.join(alarms) or 'every alarm'}", as_json)
