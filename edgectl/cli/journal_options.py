"""What the commands that read the journal share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgectl.cli.options import Function
from edgectl.errors import EdgectlError, InputError

if TYPE_CHECKING:
    from edgectl.journal.reader import Reader


def span_options(function: Function) -> Function:
    """--from and --to, as `start` and `end`, for `parse_span`."""
    start_help = (
        "The first time: 2025-03-01, '2025-03-01 14:30' (UTC unless it has an offset), or 8h for 8 h ago."
    )
    start = click.option("--from", "start", metavar="T", help=start_help)
    end = click.option("--to", "end", metavar="T", help="The last time, written the same way.")
    return start(end(function))


def refuse_overwriting(output: Path, config_path: Path, reader: "Reader") -> None:
    target = output.resolve()
    in_state = target.parent == reader.path.parent.resolve() and target.suffix not in (".csv", ".html")
    if target == config_path.resolve() or in_state:
        raise InputError(f"{output} would take the place of the controller's own file: choose another name")


def report_damage(reader: "Reader") -> None:
    """Fail, once all that is sound has been used."""
    if reader.damaged:
        raise EdgectlError(f"damaged parts of the journal were left out: {'; '.join(reader.damaged[:5])}")
