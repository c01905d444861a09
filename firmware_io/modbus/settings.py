"""The keys of a Modbus device, its inputs and its outputs, and their checks."""

import struct
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from firmware_io.device import Device
from firmware_io.modbus.registers import (
    ADDRESS_COUNT,
    DataType,
    Order,
    Register,
    decode_raw,
    encode_raw,
    parse_register,
    raw_range,
    register_count,
    reorder,
)
from firmware_io.schema import Duration
from firmware_io.settings import (
    HeartbeatSettings,
    InputPoint,
    OutputPoint,
    Point,
    Problems,
    RawFormat,
    misplaced,
)
from firmware_io.transport.address import PortSettings, Scheme

RegisterText = Annotated[
    Register,
    PlainValidator(parse_register),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "title": "register"}),
]


class ModbusSettings(PortSettings, HeartbeatSettings):
    """A Modbus unit."""

    # The formats are the defaults of the Modbus serial specification.
    schemes: ClassVar = {
        "modbus+tcp": Scheme("tcp", False, "8E1", 502),
        "modbus+udp": Scheme("tcp", False, "8E1", 502, is_datagram=True),
        "modbus+rtu": Scheme("rtu", True, "8E1"),
        "modbus+rtu+tcp": Scheme("rtu", False, "8E1"),
        "modbus+ascii": Scheme("ascii", True, "7E1"),
        "modbus+ascii+tcp": Scheme("ascii", False, "7E1"),
    }

    unit_id: int = Field(1, ge=0, le=255)
    """Modbus: the unit's address. On a serial bus it is 1 to 247."""
    echo: bool = False
    """Modbus RTU and ASCII: the adapter hears its own requests."""
    guard_s: Duration | None = Field(None, alias="guard")
    """Modbus RTU and ASCII: how long the unit is left alone after a timeout, so that a late reply is thrown
    away. Reads whose replies would look the same wait up to six times as long. The default is the timeout."""
    heartbeat: RegisterText | None = None
    """Modbus: a holding register that counts from 1 to 32767, or a coil that toggles, while cycles finish and
    an output of this device is armed. On a device with no outputs, any armed output counts."""
    write_function: Literal["auto", 6, 16] = "auto"
    """Modbus: 6 writes one register (or coil, with function 5) at a time, and 16 always uses function 16 (or
    15). "auto" uses 6 for a lone register, and 16 for several or after exception 01 or 02. Only "auto" tries
    22 for a `bit`."""
    max_read: int = Field(125, ge=1, le=125)
    """Modbus: the most registers in one read; for coils and discrete inputs, 16 times as many. Adjacent
    registers with the same `poll` share a read, and a value is never split between two."""
    max_write: int = Field(123, ge=1, le=123)
    """Modbus: the most registers or coils in one write. Adjacent outputs share a write, unless the device
    refuses that."""
    max_gap: int = Field(0, ge=0, le=123)
    """Modbus: how many unused addresses a read may span. Many devices refuse a read that spans any."""
    max_pending: int = Field(1, ge=1, le=32)
    """Modbus TCP: how many requests may be under way at once. Raise it only if the device's manual allows,
    and on every device of the link. With 2, a gateway that allows it serves other units while it waits for a
    dead one."""
    transaction_id: Literal["strict", "swapped", "ignore"] = "strict"
    """Modbus TCP: "swapped" is for a device that swaps the id's bytes. "ignore" is for one that does not
    return the id, and reconnects after every timeout."""

    @property
    def identity(self) -> object:
        return self.endpoint, self.unit_id

    @property
    def has_heartbeat(self) -> bool:
        return self.heartbeat is not None

    def sharing_problem(self, other: Any) -> tuple[str, str] | None:
        if problem := super().sharing_problem(other):
            return problem
        if self.echo != other.echo:
            return "echo", "so both must say whether the adapter echoes"
        if self.transaction_id != other.transaction_id:
            return "transaction_id", "so both must have the same transaction_id"
        return None

    def problems(self) -> Problems:
        if self.endpoint.framing == "tcp":
            yield from misplaced(self, ("echo", "guard_s"), "applies only to Modbus RTU and ASCII")
            if self.transaction_id == "ignore" and self.endpoint.is_datagram:
                yield "transaction_id", "cannot be ignored on UDP, where replies may be repeated or overtaken"
            elif self.transaction_id == "ignore":
                yield from misplaced(self, ("max_pending",), "needs transaction ids to tell replies apart")
        else:
            yield from misplaced(
                self, ("transaction_id", "max_pending"), "applies only to modbus+tcp and modbus+udp"
            )
            if not 1 <= self.unit_id <= 247:
                yield "unit_id", f"is {self.unit_id}, but must be 1 to 247 on a serial bus; 0 is a broadcast"
        if self.heartbeat and self.heartbeat.table not in ("holding", "coil"):
            yield "heartbeat", f'is "{self.heartbeat}", but only a holding register or a coil can be written'


class RegisterPoint(Point):
    """What Modbus inputs and outputs share."""

    # Not called `register`, because every pydantic model inherits a method of that name.
    location: RegisterText | None = Field(None, alias="register")
    """`holding`, `input`, `coil` or `discrete`, then the zero-based wire address, as in "input:0"."""
    type: DataType | None = None
    """The type in the register. The default is uint16, or bool for a coil or discrete input."""
    order: Order = "ABCD"
    """The order of the bytes on the wire, where A is the most significant. CDAB is low word first."""

    @property
    def data_type(self) -> DataType:
        return self.type or ("bool" if self.location and self.location.is_bit else "uint16")

    @property
    def width(self) -> int:
        """How many addresses the value takes."""
        return register_count(self.data_type)

    @property
    def raw_format(self) -> RawFormat:
        return _raw_format(self.data_type)

    def encode(self, value: float) -> bytes:
        """The wire bytes nearest to a value. A coil is given as a register that holds 0 or 1."""
        return encode_raw((value - self.offset) / self.scale, self.data_type, self.order)

    def decode(self, data: bytes) -> float:
        """The inverse of `encode`: type, order, scale and offset, with no checks."""
        return decode_raw(data, self.data_type, self.order) * self.scale + self.offset

    def _register_problems(self, where: Register) -> Problems:
        if where.is_bit:
            if self.data_type != "bool":
                yield "type", f'is "{self.type}", but {where} is one bit, so its type is "bool"'
            yield from misplaced(
                self, ("order", "bit", "scale_register"), f"does not apply: {where} is one bit"
            )
        elif where.address + self.width > ADDRESS_COUNT:
            yield "register", f'is "{where}", which leaves no room for the {self.width} registers of its type'


@cache
def _raw_format(data_type: str) -> RawFormat:
    if data_type.startswith("float"):
        return RawFormat(*raw_range(data_type), "single" if data_type == "float32" else "double")
    return RawFormat(*raw_range(data_type), "whole")


class ModbusInput(InputPoint, RegisterPoint):
    """A value in one or more registers, or a bit."""

    bit: int | None = Field(None, ge=0, le=63)
    """Take only this bit of the value; 0 is the least significant."""
    scale_register: RegisterText | None = None
    """An int16 register with a power of ten that multiplies the raw value. Both are read in one request. A
    power outside ±10 is bad."""
    invalid_raw: list[int] = Field(default_factory=list, max_length=16)
    """Markers for "no value", compared with the raw bits before sign and scale. They are bad. For a float32,
    the marker -9999 is 0xC61C3C00."""
    _whole_span: tuple[int, int] | None = None

    def read_with(self, span: tuple[int, int], poll_s: float | None) -> "ModbusInput":
        """This input as a part of a value that takes these addresses."""
        part = self.model_copy(update={"poll_s": poll_s})
        part._whole_span = span
        return part

    @property
    def span(self) -> tuple[int, int]:
        """The addresses that must come from one request: the first, and one past the last."""
        return self._whole_span or self.own_span

    @property
    def own_span(self) -> tuple[int, int]:
        first = self.location.address if self.location else 0
        exponent = self.scale_register.address if self.scale_register else first
        return min(first, exponent), max(first + self.width, exponent + 1)

    def problems(self, device: ModbusSettings) -> Problems:
        where = self.location
        if where is None:
            yield "register", 'is required for a Modbus device, as in "input:0"'
            return
        yield from self._register_problems(where)
        bits = 16 * self.width
        if self.bit is not None and (self.bit >= bits or self.data_type.startswith("float")):
            yield "bit", f"is {self.bit}, but must be a bit of an integer type, here 0 to {bits - 1}"
        for marker in self.invalid_raw:
            if not -(1 << bits - 1) <= marker < 1 << bits:
                yield (
                    "invalid_raw",
                    f"has {marker:#x}, which does not fit the {bits} bits of {self.data_type}",
                )
            elif self.data_type.startswith("float") and _is_meant_as_a_value(marker):
                raw = struct.pack(">f" if bits == 32 else ">d", marker).hex().upper()
                yield "invalid_raw", f"has {marker}, but holds raw bits: as {self.data_type} that is 0x{raw}"
        first, end = self.own_span
        if self.scale_register and self.scale_register.table != where.table:
            yield "scale_register", f"must be in the {where.table} table too, so that one request reads both"
        elif end - first > device.max_read:
            key = "scale_register" if self.scale_register else "type"
            yield (
                key,
                f"needs {end - first} registers in one read, but the device's max_read is {device.max_read}",
            )


def _is_meant_as_a_value(marker: int) -> bool:
    """As a float's bits, -9999 or 9999 would match nothing, and the device's marker would pass as good."""
    return -(1 << 23) < marker < -1 or set(str(marker)) == {"9"}


class ModbusOutput(OutputPoint, RegisterPoint):
    """A holding register or a coil that is written."""

    location: RegisterText = Field(alias="register")
    """`holding` or `coil`, then the zero-based wire address, as in "holding:100"."""
    bit: int | None = Field(None, ge=0, le=15)
    """Write only this bit of a holding register, and leave the others; 0 is the least significant. Without
    it, `type = "bool"` writes the whole register as 0 or 1. Without function 22, a bit is written only when
    it differs, so a module's watchdog may need a `heartbeat`."""

    @property
    def is_bit(self) -> bool:
        return self.location.is_bit or self.bit is not None

    @property
    def data_type(self) -> DataType:
        return super().data_type if self.bit is None else "bool"

    @property
    def mask(self) -> int:
        """Its bits, in the word as it is on the wire."""
        return (
            0xFFFF if self.bit is None else int.from_bytes(reorder((1 << self.bit).to_bytes(2), self.order))
        )

    def encode(self, value: float) -> bytes:
        data = super().encode(value)
        return data if self.bit is None else (self.mask * any(data)).to_bytes(2)

    def decode(self, data: bytes) -> float:
        return super().decode(data if self.bit is None else (int.from_bytes(data) & self.mask).to_bytes(2))

    @property
    def is_boolean(self) -> bool:
        return self.data_type == "bool"

    @property
    def erased_value(self) -> float:
        return self.decode(b"\xff" * 2 * self.width)

    def range_problem(self, value: float) -> str | None:
        problem = super().range_problem(value)
        return problem and f"{problem} as {self.data_type}"

    def target(self, device: ModbusSettings) -> dict[str, Any]:
        where = {"unit_id": device.unit_id, "register": str(self.location)}
        where |= {} if self.bit is None else {"bit": self.bit}
        return where | {"type": self.data_type, "order": self.order}

    def claim(self, device: ModbusSettings) -> tuple[str, range]:
        table, first = self.location
        unit = device.unit_id % 255  # On Modbus TCP, both 0 and 255 mean the device itself.
        return f"{unit} {table}", range(first, first + self.width)

    def problems(self, device: ModbusSettings) -> Problems:
        if self.location.table not in ("holding", "coil"):
            yield "register", f'is "{self.location}", but only a holding register or a coil can be written'
        yield from self._register_problems(self.location)
        if self.bit is not None and register_count(self.type or "bool") > 1:
            yield "type", f'is "{self.type}", but `bit` counts within one register, so name that register'
        if self.bit is not None and not self.readable:
            yield "readable", "is false, but the other bits of the register cannot be kept without reading it"
        if self.width > 1 and device.write_function == 6:
            yield "type", f"takes {self.width} registers, which function 6 cannot write in one piece"
        elif self.width > min(device.max_write, device.max_read):
            yield "type", f"takes {self.width} registers, more than the device's max_write or max_read"


Unit = Device[ModbusSettings, ModbusInput, ModbusOutput]
