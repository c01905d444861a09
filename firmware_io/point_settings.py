"""The keys of an input, and those of an output that say where and how it is written."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from firmware_io.address import Register
from firmware_io.device_settings import DeviceSettings, RegisterText
from firmware_io.schema import Period, Range, Settings
from firmware_io.values import DataType, Order, decode_raw, encode_raw, raw_range, register_count


def _not_zero(number: float) -> float:
    if number == 0:
        raise ValueError("must not be zero")
    return number


def _differing(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] == ends[1]:
        raise ValueError("must be two different numbers: the values at 4 mA and at 20 mA")
    return ends


class Point(Settings):
    """What inputs and outputs share."""

    device: str
    """The name of its device."""
    # Not called `register`, because every pydantic model inherits a method of that name.
    location: RegisterText | None = Field(None, alias="register")
    """`holding`, `input`, `coil` or `discrete`, then the zero-based wire address, as in "input:0"."""
    type: DataType | None = None
    """The type in the register. The default is uint16, or bool for a coil or discrete input."""
    order: Order = "ABCD"
    """The order of the bytes on the wire, where A is the most significant. CDAB is low word first."""
    scale: Annotated[float, AfterValidator(_not_zero)] = 1.0
    """value = raw * scale + offset."""
    offset: float = 0.0
    """Added after the scale."""
    unit: str = ""
    """The engineering unit, for display."""
    label: str = ""
    """A description, for display."""

    @property
    def data_type(self) -> DataType:
        return self.type or ("bool" if self.location and self.location.is_bit else "uint16")

    @property
    def width(self) -> int:
        """How many addresses the value takes."""
        return register_count(self.data_type)

    def encode(self, value: float) -> bytes:
        """The wire bytes nearest to a value. A coil is given as a register that holds 0 or 1."""
        return encode_raw((value - self.offset) / self.scale, self.data_type, self.order)

    def decode(self, data: bytes) -> float:
        """The inverse of `encode`: type, order, scale and offset, with no checks."""
        return decode_raw(data, self.data_type, self.order) * self.scale + self.offset


class InputSettings(Point):
    """A value read from a Modbus register, or from a field of a line."""

    field: str | None = None
    """For a line instrument: the named group of its pattern."""
    states: dict[str, float] = Field(default_factory=dict)
    """For a field that holds a word: the number for each, such as `{ ST = 1, US = 0 }`."""
    bit: int | None = Field(None, ge=0, le=63)
    """Take only this bit of the value; 0 is the least significant."""
    scale_register: RegisterText | None = None
    """An int16 register with a power of ten that multiplies the raw value. Both are read in one request."""
    range_4_20ma: Annotated[tuple[float, float], AfterValidator(_differing)] | None = None
    """The values at 4 mA and at 20 mA; `scale` and `offset` must then give milliamps. A current in one of
    NAMUR NE 43's failure bands is bad."""
    valid: Range | None = None
    """A value outside [low, high] is bad."""
    invalid_raw: list[int] = Field(default_factory=list, max_length=16)
    """Markers for "no value", compared with the raw bits before sign and scale. They are bad."""
    poll_s: Period | None = Field(None, alias="poll")
    """How often it is read. The default is the device's `poll`."""
    stale_after_s: Period | None = Field(None, alias="stale_after")
    """The age at which a reading is stale. The default is three poll periods plus the device's timeout."""

    def poll_period_s(self, device: DeviceSettings, cycle_s: float) -> float:
        return max(self.poll_s, cycle_s) if self.poll_s else device.poll_period_s(cycle_s)


class OutputPoint(Point):
    """A holding register or coil that is written."""

    location: RegisterText = Field(alias="register")
    """`holding` or `coil`, then the zero-based wire address, as in "holding:100"."""
    refresh_s: Annotated[Period | None, BeforeValidator(lambda text: None if text == "never" else text)] = (
        Field(1.0, alias="refresh")
    )
    """How often an unchanged value is written again. "never" writes only on change, which spares a setpoint
    that the device keeps in EEPROM."""

    @property
    def reads_own_register(self) -> bool:
        """Whether the register is read to learn what the device holds."""
        return True

    def range_problem(self, value: float) -> str | None:
        """Why a value does not fit the register, if it does not."""
        low, high = raw_range(self.data_type)
        raw = (value - self.offset) / self.scale
        if low - 0.5 < raw < high + 0.5 or low <= raw <= high:
            return None
        least, greatest = sorted(end * self.scale + self.offset for end in (low, high))
        return f"does not fit the register, which holds {least:g} to {greatest:g} as {self.data_type}"

    def address(self, device: DeviceSettings) -> dict[str, Any]:
        """Everything that decides which actuator a value reaches, and what it means there."""
        where: Register = self.location
        return {
            **{"link": device.endpoint.place, "unit_id": device.unit_id, "register": str(where)},
            **{"type": self.data_type, "order": self.order, "scale": self.scale, "offset": self.offset},
        }
