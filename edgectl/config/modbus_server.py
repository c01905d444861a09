"""The `[modbus_server]` table."""

from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from firmware_io.modbus.registers import DataType, Order
from firmware_io.schema import Settings

MODBUS_PORT = 502
MOST_POINTS = 20_000


def _address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.port == 0 or parts.netloc != text.strip() or "@" in text:
            raise ValueError
        return str(ip_address(parts.hostname or "")), parts.port or MODBUS_PORT
    except ValueError:
        raise ValueError(
            'must be an IP address of this machine and a port, as in "192.168.1.5:502"'
        ) from None


def _an_address(text: str) -> str:
    _address(text)
    return text


def _a_network(text: str) -> str:
    try:
        ip_network(text)
    except ValueError:
        raise ValueError('must be an IP address, or a network such as "192.168.1.8/30"') from None
    return text


class ServedPoint(Settings):
    """A signal in a register or a bit."""

    signal: str
    """What it holds. In a holding register or a coil, whatever `set` takes can also be written."""
    type: DataType | None = None
    """The type in the register. The default is uint16, or bool for a coil or discrete input."""
    order: Order = "ABCD"
    """The order of the bytes on the wire, where A is the most significant. CDAB is low word first."""
    scale: float = 1.0
    """value = raw * scale + offset."""
    offset: float = 0.0
    """Added after the scale."""
    invalid_raw: int | None = None
    """The raw bits that an integer or a bit holds while there is no value. By default the read is refused."""
    word: str | None = None
    """For a push button: the command word, such as "start", that writing 1 sends."""

    @model_validator(mode="after")
    def _has_a_scale(self) -> Self:
        if self.scale == 0:
            raise ValueError("scale must not be zero")
        return self


class ModbusServerSettings(Settings):
    """A Modbus TCP server, for an HMI or a DCS."""

    listen: Annotated[str, AfterValidator(_an_address)]
    """An IP address of this machine, and a port. "0.0.0.0:502" listens on every network. If that fails,
    control goes on, `system.modbus_server` alarms, and it is tried again every second. A reload keeps the
    connections unless this changes. The bench listens only on the loopback address."""
    writers: tuple[Annotated[str, AfterValidator(_a_network)], ...] = Field((), max_length=64)
    """The addresses or networks that may write. By default nobody may. A command, sample, acknowledgement or
    mode is ignored as a repeat if it came twice before with gaps of under 10 s, or 40 times with any gap
    since. A refused mode may be tried ten times."""
    max_connections: int = Field(16, ge=1, le=256)
    """How many masters may be connected at once. Beyond that, a new master replaces one that has been silent
    for 10 s, and a writer also replaces a reader. A master that sends something other than Modbus, or does
    not read its replies, is disconnected."""
    max_rate: float = Field(5000.0, ge=1)
    """The most requests in a second, shared equally by the connections. Each may also give only 20 commands a
    second. Further requests wait."""
    points: dict[str, ServedPoint] = Field(min_length=1, max_length=MOST_POINTS)
    """The register map, of up to 20,000 points. Each name is a table and a zero-based address, as in
    "input:0"."""

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen)

    @property
    def writer_networks(self) -> list[IPv4Network | IPv6Network]:
        return [ip_network(text) for text in self.writers]
