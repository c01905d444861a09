"""`edgectl read`: every input, once or again and again."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgectl.cli.options import DURATION, controller_arguments, json_option, print_json, state_folder
from edgectl.cli.table import aligned
from edgectl.cli.talk import note_edits

if TYPE_CHECKING:
    from edgectl.cli.readings import Readings

# A float whose words or bytes are swapped mostly lies outside these, and a measurement seldom does.
PLAUSIBLE_SIZES = (1e-9, 1e13)


@click.command()
@controller_arguments
@click.argument("names", nargs=-1)
@click.option("--watch", is_flag=True, help="Go on until Ctrl-C. With --json, one object a line.")
@click.option(
    "--every", "every_s", type=DURATION, default="1s", show_default=True, help="How often --watch shows them."
)
@json_option
def command(
    config_path: Path,
    state_dir: Path | None,
    names: tuple[str, ...],
    watch: bool,
    every_s: float,
    as_json: bool,
) -> None:
    """Read every input and output, and write nothing. If the daemon runs, it is asked instead of the devices.

    NAMES, which may hold * and ?, choose some of them. The exit status is 1 if a device has a fault.
    """
    from edgectl.cli.readings import stream

    folder = state_folder(config_path, state_dir)
    with closing(stream(config_path, folder, names, max(every_s, 0.01))) as each:
        if watch:
            with suppress(KeyboardInterrupt):
                for readings in each:
                    _show_again(readings, as_json)
                    note_edits(config_path, state_dir)
            return
        readings = next(each)
    if as_json:
        print_json(readings)
    else:
        click.echo("\n".join(_tables(readings)))
    for fault in _faults(readings):
        click.echo(fault, err=True)
    note_edits(config_path, state_dir)
    sys.exit(1 if _faults(readings) else 0)


def _show_again(readings: "Readings", as_json: bool) -> None:
    if as_json:
        print_json(readings)
    else:
        click.clear()  # Only on a terminal.
        heading = f"{time.strftime('%H:%M:%S')}, from the {readings['source']}"
        click.echo("\n".join([heading, *_tables(readings), *_faults(readings), ""]))


def _faults(readings: "Readings") -> list[str]:
    return [
        f"{name}: {health['problem']}" for name, health in readings["devices"].items() if health["problem"]
    ]


def _tables(readings: "Readings") -> Iterator[str]:
    rows = [["input", "value", "unit", "quality", "age", ""]]
    for name, value in readings["values"].items():
        age = "-" if readings["age_s"][name] is None else f"{readings['age_s'][name]:.1f} s"
        remark = readings["why"].get(name) or _doubt(value)
        rows.append([name, _number(value), readings["units"][name], readings["quality"][name], age, remark])
    yield from aligned(rows, right=[1])
    if outputs := [[name, _number(value), _doubt(value)] for name, value in readings["outputs"].items()]:
        yield from ["", *aligned([["output", "value", ""], *outputs], right=[1])]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if 1e7 <= abs(value) < 1e20 else f"{value:.7g}"


def _doubt(value: float | None) -> str:
    if value and not PLAUSIBLE_SIZES[0] < abs(value) < PLAUSIBLE_SIZES[1]:
        return "unlikely: check its type and order with `edgectl probe`"
    return ""
