"""Where things are: a device's URL and a register's address."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

# For each scheme: the framing, and whether it runs on a serial port.
SCHEMES = {
    "modbus+tcp": ("tcp", False),
    "modbus+rtu": ("rtu", True),
    "modbus+rtu+tcp": ("rtu", False),
    "modbus+ascii": ("ascii", True),
    "modbus+ascii+tcp": ("ascii", False),
    "serial": ("line", True),
    "serial+tcp": ("line", False),
}
# The Modbus serial specification's defaults; instruments mostly ship with 8N1.
DEFAULT_FORMATS = {"tcp": "8E1", "rtu": "8E1", "ascii": "7E1", "line": "8N1"}
DEFAULT_BAUD = 9600
MODBUS_PORT = 502
READ_FUNCTIONS = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
ADDRESS_COUNT = 65536


class Endpoint(NamedTuple):
    """A parsed URL. Devices with the same `place` share one link."""

    framing: str  # "tcp", "rtu", "ascii" or "line".
    path: str  # Of the serial port; empty for a network endpoint.
    host: str
    port: int
    baud: int  # Zero behind a converter whose URL does not give it.
    format: str  # Data bits, parity and stop bits, such as "8E1".

    @property
    def place(self) -> str:
        return self.path or (f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}")

    @property
    def character_s(self) -> float:
        """How long one byte takes on the serial line; zero if there is none that we know of."""
        bits = 1 + int(self.format[0]) + (self.format[1] != "N") + int(self.format[2])
        return bits / self.baud if self.baud else 0.0

    @property
    def gap_s(self) -> float:
        """The silence between RTU frames: 3.5 characters, but fixed above 19200 baud."""
        if self.framing != "rtu" or not self.baud:
            return 0.0
        return 0.00175 if self.baud > 19200 else 3.5 * max(self.character_s, 11 / self.baud)


class Register(NamedTuple):
    """A table and the zero-based address that goes on the wire."""

    table: str
    address: int

    @property
    def is_bit(self) -> bool:
        return self.table in ("coil", "discrete")

    def data_bytes(self, count: int) -> int:
        """How many bytes that many addresses of its table take on the wire."""
        return (count + 7) // 8 if self.is_bit else 2 * count

    def __str__(self) -> str:
        return f"{self.table}:{self.address}"


@lru_cache(maxsize=1024)
def parse_url(url: str) -> Endpoint:
    """Raises ValueError, saying what is wrong."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise ValueError(
            'must have a host and a port from 1 to 65535, as in "modbus+tcp://host:502"'
        ) from None
    if parts.scheme not in SCHEMES:
        raise ValueError("must start with one of " + ", ".join(f"{scheme}://" for scheme in SCHEMES))
    framing, is_serial = SCHEMES[parts.scheme]
    baud, line_format = _line_settings(parts.query, framing, is_serial)
    if not is_serial:
        return Endpoint(framing, "", *_host_and_port(parts, port), baud, line_format)
    if parts.netloc or not parts.path.startswith("/") or parts.fragment or "\0" in unquote(parts.path):
        raise ValueError(f'must name a port after three slashes, as in "{parts.scheme}:///dev/ttyUSB0"')
    return Endpoint(framing, unquote(parts.path), "", 0, baud, line_format)


def _host_and_port(parts: SplitResult, port: int | None) -> tuple[str, int]:
    if port is None and parts.scheme == "modbus+tcp":
        port = MODBUS_PORT
    host = parts.hostname or ""
    if not re.fullmatch(r"[\w.:%-]{1,253}", host) or not port or parts.path.strip("/") or "@" in parts.netloc:
        raise ValueError(
            f'must be a host and a port and no more, as in "{parts.scheme}://host:{MODBUS_PORT}"'
        )
    return host, port


def _line_settings(query: str, framing: str, is_serial: bool) -> tuple[int, str]:
    options = dict(parse_qsl(query, keep_blank_values=True))
    baud = options.pop("baud", str(DEFAULT_BAUD) if is_serial else None)
    line_format = options.pop("format", DEFAULT_FORMATS[framing]).upper()
    if options:
        raise ValueError(f"has the unknown option {next(iter(options))!r}; the options are baud and format")
    if baud is not None and not (re.fullmatch(r"[0-9]{2,7}", baud) and 50 <= int(baud) <= 4_000_000):
        raise ValueError("must have a baud rate from 50 to 4000000, as in ?baud=9600")
    if not re.fullmatch(r"[78][NEOMS][12]", line_format):
        raise ValueError("must have a format of data bits, parity and stop bits, such as 8N1, 8E1 or 7O2")
    if framing == "rtu" and line_format[0] != "8":
        raise ValueError("must have 8 data bits for Modbus RTU; 7 bits suggest modbus+ascii")
    return int(baud or 0), line_format


def parse_register(text: object) -> Register:
    """Reads "holding:100" or "holding:0x64". It never guesses the table from a number such as 40001."""
    pattern = r"\s*(holding|input|coil|discrete)\s*:\s*(?:0x([0-9a-f]{1,8})|([0-9]{1,9}))\s*"
    match = re.fullmatch(pattern, text.lower()) if isinstance(text, str) else None
    if match is None:
        hint = manual_hint(str(text).strip()) or manual_hint("40001")
        raise ValueError(
            'must be holding, input, coil or discrete, then the zero-based wire address, as in "holding:100" '
            f"({hint})"
        )
    address = int(match[2], 16) if match[2] else int(match[3])
    if address >= ADDRESS_COUNT:
        raise ValueError(f"must have an address from 0 to {ADDRESS_COUNT - 1}")
    return Register(match[1], address)


def manual_hint(number: str) -> str:
    """What it means as a reference number, whose first digit is the table; nothing if it is not one."""
    if not (re.fullmatch(r"[0134][0-9]{4,5}", number) and 1 <= int(number[1:]) <= ADDRESS_COUNT):
        return ""
    table = {"0": "coil", "1": "discrete", "3": "input", "4": "holding"}[number[0]]
    return f'a manual\'s {number} usually means "{table}:{int(number[1:]) - 1}"'
