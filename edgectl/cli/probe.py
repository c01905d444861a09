"""`edgectl probe`: one register in every type and byte order."""

import re
from typing import TYPE_CHECKING, Any

import click

from edgectl.cli.options import DURATION, json_option, print_json
from edgectl.cli.table import aligned
from edgectl.errors import EdgectlError, InputError

if TYPE_CHECKING:
    from firmware_io.settings import DeviceSettings


@click.command()
@click.argument("url")
@click.argument("register", required=False)
@click.option("--unit-id", "--unit", type=int, help="The Modbus unit.  [default: 1]")
@click.option("--timeout", default="1s", show_default=True, help="How long a reply may take.")
@click.option("--echo", is_flag=True, default=None, help="The RS-485 adapter hears its own requests.")
@click.option("--connect-delay", help="How long to wait after connecting.")
@click.option("--transaction-id", help="strict, swapped or ignore.")
@click.option("--request", help=r"What to send to a line instrument, such as 'SI\r\n'.")
@click.option(
    "--duration",
    "duration_s",
    type=DURATION,
    default="3s",
    show_default=True,
    help="How long to listen to a line instrument.",
)
@json_option
def command(url: str, register: str | None, duration_s: float, as_json: bool, **keys: Any) -> None:
    """Show one register in every type and byte order. Nothing is written.

    \b
    edgectl probe modbus+tcp://192.168.1.20 input:0
    edgectl probe 'modbus+rtu:///dev/ttyUSB0?baud=9600&format=8E1' holding:100 --unit-id 2

    With a serial:// URL and no REGISTER it shows the lines that an instrument sends.
    """
    from firmware_io.probe import ProbeError

    settings = _settings(url, keys)
    if settings.is_line == (register is not None):
        raise InputError(
            "a line instrument has no REGISTER" if register else 'give a REGISTER, such as "holding:0"'
        )
    try:
        if register is None:
            _show_lines(settings, duration_s, as_json)
        else:
            _show_register(settings, register, as_json)
    except ProbeError as error:
        raise EdgectlError(str(error)) from None


def _settings(url: str, keys: dict[str, Any]) -> "DeviceSettings":
    from edgectl.config.problems import ConfigError, validate
    from firmware_io.conflicts import problems
    from firmware_io.settings import DeviceSettings

    if keys["request"]:
        try:
            keys["request"] = keys["request"].encode("latin-1").decode("unicode_escape")
        except UnicodeError:
            raise InputError(r"--request must be text with escapes such as \r, \n or \x02") from None
    given = {key: value for key, value in keys.items() if value is not None}
    settings = validate(DeviceSettings, {"url": url, "retries": 0, **given})
    found = [
        (key.removeprefix("devices.probed."), why) for key, why in problems({"probed": settings}, {}, {}, 1.0)
    ]
    if wrong := [problem for problem in found if problem[0] != "pattern"]:
        raise ConfigError(wrong)
    return settings


def _show_register(settings: "DeviceSettings", register: str, as_json: bool) -> None:
    from firmware_io.address import parse_register
    from firmware_io.probe import interpretations, read_registers

    try:
        first = parse_register(register)
    except ValueError as error:
        raise InputError(f"REGISTER is {register!r}, but {error}") from None
    data, reply_s = read_registers(settings, first)
    words = data.hex(" ", 2).upper()
    values = {"bool": {"ABCD": float(data[1])}} if first.is_bit else interpretations(data)
    if as_json:
        where = {"register": str(first), "unit_id": settings.unit_id}
        print_json({**where, "reply_ms": round(1e3 * reply_s, 3), "raw": words.split(), "values": values})
        return
    click.echo(
        f"{first} of unit {settings.unit_id}, in {1e3 * reply_s:.1f} ms: {data[1] if first.is_bit else words}"
    )
    if not first.is_bit:
        rows = [["", *values["int16"]]]
        rows += [[name, *(_number(name, one) for one in orders.values())] for name, orders in values.items()]
        click.echo("\n".join(aligned(rows, right=range(1, len(rows[0])))))


def _number(data_type: str, value: float) -> str:
    return format(value, {"float32": ".7g", "float64": ".12g"}.get(data_type, "d"))


def _show_lines(settings: "DeviceSettings", duration_s: float, as_json: bool) -> None:
    from firmware_io.probe import listen

    text = listen(settings, min(duration_s, 86400)).decode("latin-1")
    lines = re.findall(r"[^\r\n\x03]*[\r\n\x03]+|[^\r\n\x03]+", text)
    if not lines:
        raise EdgectlError(
            f"nothing came in {duration_s:g} s; check the cable, or ask the instrument with --request"
        )
    if as_json:
        print_json({"lines": lines})
    else:
        click.echo("\n".join(map(ascii, lines)))
