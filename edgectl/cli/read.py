"""`edgectl read`: every input, once or again and again."""

import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

from edgectl.cli.options import controller_arguments, json_option, print_json, state_folder
from edgectl.errors import InputError

Readings = dict[str, Any]
BY_INPUT = ("values", "quality", "age_s", "units")


@click.command()
@controller_arguments
@click.argument("names", nargs=-1)
@click.option("--watch", is_flag=True, help="Go on until Ctrl-C. With --json, one object a line.")
@click.option("--every", default="1s", show_default=True, help="How often --watch shows the readings.")
@json_option
def command(
    config_path: Path, state_dir: Path | None, names: tuple[str, ...], watch: bool, every: str, as_json: bool
) -> None:
    """Read every input and write nothing. If the daemon runs, it is asked instead of the devices.

    NAMES, which may hold * and ?, choose some of the inputs. The exit status is 1 if a device has a fault.
    """
    from firmware_io.schema import parse_duration

    try:
        every_s = max(parse_duration(every), 0.01)
    except ValueError as error:
        raise InputError(f"--every {error}") from None
    with closing(_readings(config_path, state_folder(config_path, state_dir), names, every_s)) as stream:
        if watch:
            with suppress(KeyboardInterrupt):
                _watch(stream, as_json)
            return
        readings = next(stream)
    if as_json:
        print_json(readings)
    else:
        click.echo(_table(readings))
    for fault in _faults(readings):
        click.echo(fault, err=True)
    sys.exit(1 if _faults(readings) else 0)


def _readings(
    config_path: Path, folder: Path, names: tuple[str, ...], every_s: float
) -> Generator[Readings, None, None]:
    from edgectl.runtime.client import NotRunningError, request

    def ask() -> Readings:
        readings = request(folder, {"verb": "read"})
        chosen = _chosen(list(readings["values"]), names)
        picked = {key: {name: readings[key][name] for name in chosen} for key in BY_INPUT}
        return picked | {"devices": request(folder, {"verb": "status"})["devices"], "source": "daemon"}

    try:
        readings = ask()
    except NotRunningError:
        yield from _from_devices(config_path, names, every_s)
        return
    # If the daemon stops, so does the watch: taking its ports now would keep it from starting again.
    while True:
        yield readings
        time.sleep(every_s)
        readings = ask()


def _from_devices(config_path: Path, names: tuple[str, ...], every_s: float) -> Iterator[Readings]:
    from edgectl.config.load import load_config
    from firmware_io.survey import Survey

    config = load_config(config_path)
    inputs = {name: config.inputs[name] for name in _chosen(list(config.inputs), names)}
    more = {"units": {name: point.unit for name, point in inputs.items()}, "source": "devices"}
    with closing(Survey(config.devices, inputs, config.controller.cycle_s)) as survey:
        yield survey.read_once() | more
        while True:
            yield survey.read_for(every_s) | more


def _chosen(inputs: list[str], patterns: tuple[str, ...]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in inputs):
            from edgectl.config.problems import suggestion

            raise InputError(f"no input is named {pattern!r}; {suggestion(pattern, inputs)}")
    return [name for name in inputs if not patterns or any(fnmatchcase(name, one) for one in patterns)]


def _watch(stream: Iterator[Readings], as_json: bool) -> None:
    for readings in stream:
        if as_json:
            print_json(readings)
            continue
        click.clear()  # Only on a terminal.
        heading = f"{time.strftime('%H:%M:%S')}, from the {readings['source']}"
        click.echo("\n".join([heading, _table(readings), *_faults(readings), ""]))


def _faults(readings: Readings) -> list[str]:
    return [
        f"{name}: {health['problem']}" for name, health in readings["devices"].items() if health["problem"]
    ]


def _table(readings: Readings) -> str:
    from rich.cells import cell_len, set_cell_size

    rows = [["input", "value", "unit", "quality", "age"]]
    for name, value in readings["values"].items():
        age_s, unit = readings["age_s"][name], readings["units"][name]
        number = "-" if value is None else f"{value:.0f}" if 1e7 <= abs(value) < 1e20 else f"{value:.7g}"
        rows.append(
            [name, number, unit, readings["quality"][name], "-" if age_s is None else f"{age_s:.1f} s"]
        )
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        row[1] = row[1].rjust(widths[1])
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)
