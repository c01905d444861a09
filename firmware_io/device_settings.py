"""The keys of a device."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

from firmware_io.address import Endpoint, Register, parse_register, parse_url
from firmware_io.schema import Duration, Period, Settings

LINE_POLL_S = 1.0


def _checked_url(url: str) -> str:
    parse_url(url)
    return url


def _checked_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"must be a regular expression ({error})") from None
    return pattern


def _single_bytes(text: str) -> str:
    if not text or max(text) > "\xff":
        raise ValueError(r'must be one or more characters up to \u00ff, such as "\r\n" or "\u0003"')
    return text


RegisterText = Annotated[
    Register,
    PlainValidator(parse_register),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "title": "register"}),
]
Pattern = Annotated[str, AfterValidator(_checked_pattern)]
WireText = Annotated[str, AfterValidator(_single_bytes)]


class DeviceSettings(Settings):
    """A Modbus unit, or an instrument that sends lines of text."""

    url: Annotated[str, AfterValidator(_checked_url)]
    """`modbus+tcp://host:502`; `modbus+rtu:///dev/ttyUSB0?baud=9600&format=8E1` or `modbus+ascii:///…`;
    `modbus+rtu+tcp://host:4001` or `modbus+ascii+tcp://…` through a raw converter; `serial:///dev/ttyUSB1` or
    `serial+tcp://host:4001` for a line instrument. Devices with the same URL share one link."""
    timeout_s: Period = Field(0.25, alias="timeout")
    """How long the device may take to answer, not counting the time that the bytes take on a serial line."""
    poll_s: Period | None = Field(None, alias="poll")
    """How often its inputs are read, unless they say otherwise. The default is every cycle. For a line
    instrument it is the time from one line to the next, by default 1s."""
    retries: int = Field(1, ge=0, le=10)
    """How many requests in a row may go unanswered before the next one marks the device as failed."""
    pause_s: Duration = Field(0.0, alias="pause")
    """Extra silence on the link before each request to this device."""
    connect_delay_s: Duration = Field(0.0, alias="connect_delay")
    """How long to wait between connecting and the first request."""

    unit_id: int = Field(1, ge=0, le=255)
    """Modbus: the unit's address. On a serial bus it is 1 to 247."""
    echo: bool = False
    """Modbus RTU and ASCII: the adapter hears its own requests."""
    guard_s: Duration | None = Field(None, alias="guard")
    """Modbus RTU and ASCII: how long the unit is left alone after a timeout, so that a late reply is thrown
    away. Reads whose replies would look the same wait up to six times as long. The default is the timeout."""
    heartbeat: RegisterText | None = None
    """Modbus: a holding register that gets a counter, or a coil that toggles, while an output is armed."""
    heartbeat_period_s: Period = Field(0.25, alias="heartbeat_period")
    """Modbus: how often the heartbeat is written; at most once a cycle."""
    write_function: Literal["auto", 6, 16] = "auto"
    """Modbus: 6 writes one register (or coil, with function 5) at a time, and 16 always uses function 16 (or
    15). "auto" uses 6 for a lone register and 16 for several."""
    max_read: int = Field(125, ge=1, le=125)
    """Modbus: the most registers in one read; for coils and discrete inputs, 16 times as many."""
    max_write: int = Field(123, ge=1, le=123)
    """Modbus: the most registers or coils in one write."""
    max_gap: int = Field(0, ge=0, le=123)
    """Modbus: how many unused addresses a read may span. Many devices refuse a read that spans any."""
    max_pending: int = Field(1, ge=1, le=32)
    """Modbus TCP: how many requests may be under way at once. Raise it only if the device's manual allows."""
    transaction_id: Literal["strict", "swapped", "ignore"] = "strict"
    """Modbus TCP: "swapped" is for a device that swaps the id's bytes. "ignore" is for one that does not
    return the id, and reconnects after every timeout."""

    pattern: Pattern | None = None
    """Line: a regular expression that must match the whole line. Its named groups are the fields."""
    terminator: WireText | None = None
    """Line: what ends a line, such as "\\u0003" for ETX. The default is CR, LF or both."""
    start: WireText | None = None
    """Line: what begins a line, such as "\\u0002" for STX. Bytes outside a line are ignored."""
    request: WireText | None = None
    """Line: what to send each poll period, such as "SI\\r\\n", if the instrument does not stream."""
    acknowledge: WireText | None = None
    """Line: what to send after each line, such as "\\u0006" for ACK."""
    require: dict[str, list[str]] = Field(default_factory=dict)
    """Line: what fields must say for a line to be good, such as `{ status = ["ST"], unit = ["g"] }`."""
    faults: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list)
    """Line: texts, such as "Err", that make every field bad wherever they appear in a line."""
    skip: Pattern | None = None
    """Line: a regular expression for whole lines that carry no reading, such as a heading."""
    decimal: Literal[".", ","] = "."
    """Line: the decimal mark."""
    checksum: Literal["sum8", "xor8"] | None = None
    """Line: the group `checksum` is the sum or exclusive or, in hexadecimal, of the group `checked`."""
    max_line: int = Field(256, ge=1, le=4096)
    """Line: the longest line, in bytes."""

    @property
    def endpoint(self) -> Endpoint:
        return parse_url(self.url)

    @property
    def is_line(self) -> bool:
        return self.endpoint.framing == "line"

    def poll_period_s(self, cycle_s: float) -> float:
        return max(self.poll_s or (LINE_POLL_S if self.is_line else 0.0), cycle_s)
