"""The keys that devices, inputs and outputs have whatever their protocol. A driver adds its own to these."""

import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from firmware_io.schema import Duration, Period, Range, Settings

# Of an output's limits. It covers a device that keeps eight bits, or whole percent.
REGISTER_TOLERANCE = 0.02

Problems = Iterator[tuple[str, str]]  # A key, and what is wrong with it.


class DeviceSettings(Settings):
    """A device. The scheme of its URL chooses the driver, and with it the other keys."""

    # The keys that name secret files. The journal never holds those, and the state file only their paths.
    file_keys: ClassVar[tuple[str, ...]] = ()

    url: str
    """`modbus+tcp://host:502` or `modbus+udp://…`;
    `modbus+rtu:///dev/ttyUSB0?baud=9600&format=8E1` or `modbus+ascii:///…`;
    `modbus+rtu+tcp://host:4001` or `modbus+ascii+tcp://…` through a raw converter; `serial:///dev/ttyUSB1` or
    `serial+tcp://host:4001` for a line instrument. Devices with the same URL share one link."""
    timeout_s: Period = Field(0.25, alias="timeout")
    """How long the device may take to answer, not counting the time that the bytes take on a serial line."""
    poll_s: Period | None = Field(None, alias="poll")
    """How often its inputs are read, unless they say otherwise. The default is every cycle. For a line
    instrument it is the time from one line to the next, by default 1s."""
    retries: int = Field(1, ge=0, le=10)
    """How many requests in a row may go unanswered before the next one marks the device as failed. Raise it
    for UDP on a lossy network. A lost link is tried again at least once a second, and a lost unit at least
    every 10 s unless it blocks a gateway."""
    pause_s: Duration = Field(0.0, alias="pause")
    """Extra silence on the link before each request to this device."""
    connect_delay_s: Duration = Field(0.0, alias="connect_delay")
    """How long to wait between connecting and the first request."""

    @property
    def link(self) -> str:
        """The port or the network address that reaches it."""
        parts = urlsplit(self.url.strip())
        return parts.netloc.rpartition("@")[2] or parts.path

    @property
    def identity(self) -> object:
        """While a reload leaves this alone, it is the same device."""
        return self.url

    @property
    def has_heartbeat(self) -> bool:
        return False

    def poll_period_s(self, cycle_s: float) -> float:
        return max(self.poll_s or 0.0, cycle_s)

    def problems(self) -> Problems:
        """Its keys that conflict with each other."""
        yield from ()

    def located(self, folder: Path) -> Self:
        """With whole paths, so that `edgectl safe` finds its files from any folder."""
        given = [key for key in self.file_keys if getattr(self, key)]
        return self.model_copy(update={key: str(folder / getattr(self, key)) for key in given})

    def file_problems(self) -> Problems:
        """Those of its files that cannot be used."""
        yield from ()

    def sharing_problem(self, other: Any) -> tuple[str, str] | None:
        """The key that keeps it from sharing its link with another device, and why."""
        return None if type(other) is type(self) else ("url", "so it must have the same protocol")


class HeartbeatSettings(DeviceSettings):
    """A device whose driver adds the key `heartbeat`."""

    heartbeat_period_s: Period = Field(0.25, alias="heartbeat_period")
    """How often the heartbeat is written. Unless this is set, it is at most once a cycle. If it is set
    shorter than the cycle, it beats between cycles until the next one is due."""

    def beat_period_s(self, cycle_s: float) -> float:
        is_stated = "heartbeat_period_s" in self.model_fields_set
        return self.heartbeat_period_s if is_stated else max(self.heartbeat_period_s, cycle_s)


def _not_zero(number: float) -> float:
    if number == 0:
        raise ValueError("must not be zero")
    return number


def _differing(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] == ends[1]:
        raise ValueError("must be two different numbers: the values at 4 mA and at 20 mA")
    return ends


class RawFormat(NamedTuple):
    """The numbers that a device can hold for a point, before scale and offset."""

    least: float = -sys.float_info.max
    greatest: float = sys.float_info.max
    precision: Literal["whole", "single", "double"] = "double"


class Point(Settings):
    """What inputs and outputs share."""

    # A reload that changes only these keys keeps the point's value.
    incidental_keys: ClassVar[frozenset[str]] = frozenset(
        ("unit", "label", "poll_s", "stale_after_s", "refresh_s", "limits", "follow_within")
    )

    device: str
    """The name of its device."""
    scale: Annotated[float, AfterValidator(_not_zero)] = 1.0
    """value = raw * scale + offset."""
    offset: float = 0.0
    """Added after the scale."""
    unit: str = ""
    """The engineering unit, for display."""
    label: str = ""
    """A description, for display."""

    @property
    def raw_format(self) -> RawFormat:
        return RawFormat()

    def problems(self, device: Any) -> Problems:
        """Its keys that conflict with each other, or with its device's."""
        yield from ()


class InputPoint(Point):
    """A value that is read."""

    range_4_20ma: Annotated[tuple[float, float], AfterValidator(_differing)] | None = None
    """The values at 4 mA and at 20 mA; `scale` and `offset` must then give milliamps. A current in one of
    NAMUR NE 43's failure bands is bad."""
    valid: Range | None = None
    """A value outside [low, high] is bad."""
    poll_s: Period | None = Field(None, alias="poll")
    """How often it is read. The default is the device's `poll`."""
    stale_after_s: Period | None = Field(None, alias="stale_after")
    """The age at which a reading is stale. The default is three poll periods plus the device's timeout."""

    @property
    def scaling(self) -> tuple[float, float, float, float, float, float]:
        """Scale, offset, the values at 4 mA and 20 mA or two zeros, and the ends of the valid range."""
        largest = sys.float_info.max
        low, high = self.valid or (-largest, largest)
        # The valid range is widened by rounding error: 3 × 0.1 must not lie outside [0, 0.3].
        share, offset = 1e-7 if self.raw_format.precision == "single" else 1e-14, abs(self.offset)
        low = max(low - share * (abs(low) + offset), -largest)
        high = min(high + share * (abs(high) + offset), largest)
        return self.scale, self.offset, *(self.range_4_20ma or (0.0, 0.0)), low, high

    def poll_period_s(self, device: DeviceSettings, cycle_s: float) -> float:
        return max(self.poll_s, cycle_s) if self.poll_s else device.poll_period_s(cycle_s)


class OutputPoint(Point):
    """A value that is written."""

    refresh_s: Annotated[Period | None, BeforeValidator(lambda text: None if text == "never" else text)] = (
        Field(1.0, alias="refresh")
    )
    """How often an unchanged value is written again, also between long cycles. "never" spares a setpoint that
    the device keeps in EEPROM: it is written on a change, once after a start, at a stop, and after a
    reconnect unless the register is seen to hold it. If the register does not keep it, it is written again at
    most every 5 s."""
    limits: Range | None = None
    """The lowest and highest value in auto and manual. Required, except for a coil or a `bit`."""
    follow_within: float | None = Field(None, gt=0)
    """How far its register, and `readback`, may be from the written value without an alarm. The default is 2
    % of `limits` for the register, and a tenth for `readback`. The register may match any value written in
    the last 0.3 s, and six matching reads in a row clear the alarm."""
    readable: bool = True
    """False for a write-only register that answers a read with something else, such as 0. It is then never
    read, and needs a `readback`. Adjacent outputs share one read, so also set it where one unreadable
    register spoils that read. A register that gives exception 04 does not count as unreadable if it was read
    before, or if other requests fail too."""

    @property
    def has_readback(self) -> bool:
        """Whether a signal can stand in for the register, so that it is no fault if that cannot be read."""
        return False

    @property
    def stated_values(self) -> tuple[float, ...]:
        """The device must be able to hold these."""
        return self.limits or ()

    @property
    def tolerance(self) -> float:
        """How far the register may be from what was written to it."""
        low, high = self.limits or (0.0, 1.0)
        return self.follow_within or REGISTER_TOLERANCE * (high - low)

    @property
    def is_bit(self) -> bool:
        """Whether it can only be on or off. It then needs no limits, and has no rate."""
        return False

    @property
    def is_boolean(self) -> bool:
        """Whether its values may be given as true and false."""
        return self.is_bit

    @property
    def erased_value(self) -> float | None:
        """What it reads as where the device's memory has never been written, if that is known."""
        return None

    def range_problem(self, value: float) -> str | None:
        """Why the device cannot hold a value, if it cannot."""
        low, high, _ = self.raw_format
        raw = (value - self.offset) / self.scale
        if low - 0.5 < raw < high + 0.5 or low <= raw <= high:
            return None
        least, greatest = sorted(end * self.scale + self.offset for end in (low, high))
        return f"does not fit the register, which holds {least:g} to {greatest:g}"

    def target(self, device: Any) -> dict[str, Any]:
        """What picks its actuator from all on its link, as JSON. A driver with outputs must say."""
        raise NotImplementedError(f"{type(self).__name__} must define `target`")

    def identity(self, device: DeviceSettings) -> dict[str, Any]:
        """Which actuator a value reaches, and what it means there. It cannot change while armed."""
        return {"link": device.link, **self.target(device), "scale": self.scale, "offset": self.offset}

    def claim(self, device: Any) -> tuple[str, range]:
        """What no other output on its link may write: an area of the device, and addresses in it."""
        return str(sorted(self.target(device).items())), range(1)


Devices = Mapping[str, DeviceSettings]
Inputs = Mapping[str, InputPoint]
Outputs = Mapping[str, OutputPoint]


def stale_after_s(point: InputPoint, device: DeviceSettings, cycle_s: float) -> float:
    return point.stale_after_s or 3 * point.poll_period_s(device, cycle_s) + device.timeout_s


@cache
def keys_of(model: type[Settings]) -> dict[str, str]:
    """Each key as a file spells it, with the name of its field."""
    return {field.alias or name: name for name, field in model.model_fields.items()}


def misplaced(settings: Settings, keys: tuple[str, ...], message: str) -> Problems:
    """Those of `keys` that differ from their defaults."""
    for key in sorted(settings.model_fields_set.intersection(keys)):
        field = type(settings).model_fields[key]
        if getattr(settings, key) != field.get_default(call_default_factory=True):
            yield field.alias or key, message
