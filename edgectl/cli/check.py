from pathlib import Path
from typing import Any

import click

from edgectl.cli.options import controller_arguments, json_option, print_json, state_folder
from edgectl.errors import InputError


@click.command("check")
@controller_arguments
@json_option
def command(config_path: Path, state_dir: Path | None, as_json: bool) -> None:
    """Check the config, its wiring, its models and each serial bus's load. It touches no device."""
    from edgectl.runtime.review import review

    try:
        findings = review(config_path, state_folder(config_path, state_dir))
    except InputError as error:
        if as_json:
            problems = getattr(error, "problems", [("", str(error))])
            print_json({"ok": False, "errors": [{"key": key, "message": text} for key, text in problems]})
        raise
    if as_json:
        print_json({"ok": True, **findings})
    else:
        _show(config_path, findings)


def _show(config_path: Path, findings: dict[str, Any]) -> None:
    counts = [
        f"{count} {name[: -1 if count == 1 else None]}" for name, count in findings["counts"].items() if count
    ]
    click.echo(f"{config_path} is sound: {', '.join(counts) or 'it is empty'}")
    for bus in findings["buses"]:
        click.echo(f"  {bus.summary}")
    for warning in findings["warnings"]:
        click.echo(f"warning: {warning}", err=True)
