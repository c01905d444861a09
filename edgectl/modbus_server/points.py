"""The register map: what each point holds, and what writing it asks of the controller."""

from array import array
from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf, isfinite, nan

import numpy as np

from edgectl.config.modbus_server import ModbusServerSettings, ServedPoint
from edgectl.config.problems import ConfigError, SettingError, dotted, suggestion
from edgectl.core.controller import Controller
from edgectl.core.frame import MODES, SAFE, Verb
from edgectl.core.signals import SignalInfo
from edgectl.csv_text import csv_lines, inert
from firmware_io.modbus.registers import (
    ADDRESS_COUNT,
    FORMATS,
    READ_FUNCTIONS,
    decode_raw,
    parse_register,
    raw_range,
    register_count,
    reorder,
)

COLUMNS = (
    *("register", "reference", "signal", "type", "order", "scale", "offset", "unit"),
    *("access", "low", "high", "values", "no_value", "label"),
)
MOST_BITS_READ = 2000
REFERENCE_DIGITS = {"coil": 0, "discrete": 1, "input": 3, "holding": 4}
ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE, DEVICE_FAILURE = 1, 2, 3, 4


class RefusalError(Exception):
    """A request gets this Modbus exception."""

    def __init__(self, code: int, why: str = "") -> None:
        self.code, self.why = code, why


class Point:
    """`read` gives its bytes on the wire. A bit is given as a register that holds 0 or 1."""

    def __init__(self, key: str, settings: ServedPoint, controller: Controller) -> None:
        try:
            self.register = register = parse_register(key)
        except ValueError as error:
            raise SettingError("", str(error)) from None
        self.key, self.settings, self.name = key, settings, settings.signal
        self.data_type = settings.type or ("bool" if register.is_bit else "uint16")
        self.start, self.end = register.address, register.address + register_count(self.data_type)
        self.verb: Verb | None = None  # Of the command that a write makes.
        self.kind = self.target = ""  # The `type` of what `set` takes, and the command's target.
        self.words: dict[int, str] = {}  # What each number that may be written means, if it is no amount.
        index = controller.table.indices.get(self.name, -1)
        self.info = controller.table.infos[index] if index >= 0 else SignalInfo(self.name)
        self.limits, self.unit = self.info.limits, self.info.unit
        self.is_safe = lambda: controller.table.values[index] == SAFE  # For a mode.
        if register.table in ("holding", "coil"):
            self._find_command(controller, index)
        self._check(index)
        if self.kind == "action":
            self.read = self._reader([settings.offset], 0)
        else:
            self.read = self._reader(*((controller.table.values, index) if index >= 0 else ([nan], 0)))

    def _find_command(self, controller: Controller, index: int) -> None:
        owner, _, suffix = self.name.partition(".")
        alarm = controller.assembly.status_signals.of_alarms.get(index)
        if self.name in controller.settables:
            facts = controller.settables[self.name].describe()
            self.verb, self.kind, self.target = "set", facts["type"], self.name
            self.limits, self.unit = facts.get("limits"), facts.get("unit", "")
            self.words = dict(enumerate(facts.get("choices", ()), 1))
        elif owner in controller.outputs and suffix == "mode":
            self.verb, self.target, self.words = "mode", owner, dict(enumerate(MODES))
        elif alarm is not None and self.name.endswith(".unacknowledged"):
            self.verb, self.target, self.words = "ack", alarm, {0: "acknowledge"}
        if (word := self.settings.word) is not None:
            if self.verb == "ack" or word not in self.words.values():
                raise SettingError("word", f"found {word!r}; {self._words_hint(word)}")
            self.kind, self.words = "action", {1: word}

    def _words_hint(self, word: str) -> str:
        return suggestion(word, self.words.values()) if self.words else f"{self.name} takes no words"

    def _check(self, index: int) -> None:
        settings, marker = self.settings, self.settings.invalid_raw
        if self.register.is_bit and (self.data_type, settings.order) != ("bool", "ABCD"):
            raise SettingError("type", f"{self.register} is one bit, so it has no type or order")
        if self.end > ADDRESS_COUNT:
            raise SettingError("type", f"leaves no room for the registers of {self.data_type}")
        if self.verb is None and (index < 0 or settings.word):
            raise SettingError(
                "signal", f"{self.name} is a command here, so it needs a holding register or a coil"
            )
        if (
            self.data_type == "bool"
            and (len(self.words) > 1 or len(self.info.states) > 2)
            and not settings.word
        ):
            raise SettingError(
                "signal", f"{self.name} has more values than one bit holds; give a `word`, or a register"
            )
        if marker is None:
            return
        bits = 1 if self.data_type == "bool" else 8 * FORMATS[self.data_type].size
        if self.data_type.startswith("float"):
            raise SettingError("invalid_raw", "does not apply: a float with no value is NaN")
        if not -(1 << bits) // 2 <= marker < 1 << bits:
            raise SettingError("invalid_raw", f"found {marker}, which does not fit {self.data_type}")

    def _reader(self, values: "list[float] | array[float]", index: int) -> Callable[[], bytes]:
        """A value that the register cannot hold is no value: a saturated number would look like a reading."""
        settings, pack = self.settings, FORMATS[self.data_type].pack
        scale, offset, order = settings.scale, settings.offset, settings.order
        low, high = raw_range(self.data_type)

        def real() -> bytes:
            raw = (values[index] - offset) / scale
            return pack(raw if low <= raw <= high else nan)

        def whole() -> bytes:
            raw = (values[index] - offset) / scale
            return pack(raw) if -inf < raw < inf and low <= (raw := round(raw)) <= high else self._no_value()

        def bit() -> bytes:
            value = values[index]
            return pack(value != offset) if value == value else self._no_value()

        read = {"f": real, "b": bit}.get(self.data_type[0], whole)
        return read if order == "ABCD" else lambda: reorder(read(), order)

    def _no_value(self) -> bytes:
        if self.settings.invalid_raw is None:
            raise RefusalError(DEVICE_FAILURE)
        size = FORMATS[self.data_type].size
        return (self.settings.invalid_raw % (2 if self.data_type == "bool" else 1 << 8 * size)).to_bytes(size)

    def holds(self, data: bytes) -> bool:
        try:
            return self.read() == data
        except RefusalError:
            return False

    def wanted(self, data: bytes) -> float | str | None:
        """What a write of these bytes asks for. None is nothing, as when a push button is released."""
        raw = decode_raw(data, self.data_type, self.settings.order)
        marker = self.settings.invalid_raw
        if not isfinite(raw) or (
            marker is not None
            and self.data_type != "bool"
            and data == reorder(self._no_value(), self.settings.order)
        ):
            raise RefusalError(ILLEGAL_VALUE, f"{self.name} was sent no value")
        if not self.words:
            return _without_noise(raw, self.data_type, self.settings.scale, self.settings.offset)
        if raw == 0 and self.verb == "mode" and not self.kind:
            # Many masters write zeros when they start, and shadow would leave the valve with no interlock.
            if self.holds(data):
                return None
            raise RefusalError(
                ILLEGAL_VALUE, f'{self.name} ignores 0; shadow needs a point with word = "shadow"'
            )
        if raw in self.words:
            return self.words[int(raw)]
        if raw != 0 and self.verb != "ack":
            raise RefusalError(ILLEGAL_VALUE, f"{raw:g} means nothing to {self.name}")
        return None

    def row(self) -> tuple[object, ...]:
        settings, (table, address) = self.settings, self.register
        meanings = self.words if self.verb and self.words else dict(enumerate(self.info.states))
        no_value = "exception 04" if settings.invalid_raw is None else f"raw {settings.invalid_raw}"
        return (
            *(str(self.register), f"{REFERENCE_DIGITS[table]}{address + 1:05}", self.name, self.data_type),
            *(
                settings.order,
                settings.scale,
                settings.offset,
                self.unit,
                "read/write" if self.verb else "read",
            ),
            *(self.limits or ("", "")),
            " ".join(f"{number}={word}" for number, word in meanings.items()),
            "NaN" if self.data_type.startswith("float") else no_value,
            self.info.label,
        )


def _without_noise(raw: float, data_type: str, scale: float, offset: float) -> float:
    """The number that the operator typed. As float32, 0.1 would lie above a limit of 0.1."""
    if data_type == "float32":
        raw = float(str(np.float32(raw)))
    return raw if (scale, offset) == (1, 0) else float(f"{raw * scale + offset:.14g}")


class RegisterMap:
    """It reads the controller's own signals, so it is good for that controller only. Raises ConfigError."""

    def __init__(self, settings: ModbusServerSettings, controller: Controller) -> None:
        self.settings = settings
        self.tables: dict[str, list[Point]] = {table: [] for table in READ_FUNCTIONS}
        problems = []
        for key, keys in settings.points.items():
            try:
                point = Point(key, keys, controller)
                self.tables[point.register.table].append(point)
            except SettingError as error:
                problems.append((dotted("modbus_server.points", key, error.key), error.reason))
        for points in self.tables.values():
            points.sort(key=lambda point: point.start)
            problems += _overlaps(points)
        if problems:
            raise ConfigError(problems, controller.config.source.file_name)
        self._firsts = {
            table: {one.start: at for at, one in enumerate(points)} for table, points in self.tables.items()
        }
        self._ends = {
            table: {one.end: at + 1 for at, one in enumerate(points)} for table, points in self.tables.items()
        }
        self._readers = {table: list(_readers(points)) for table, points in self.tables.items()}

    def _within(self, table: str, start: int, count: int) -> slice:
        """A request must begin and end with whole values, so that none can tear."""
        try:
            return slice(self._firsts[table][start], self._ends[table][start + count])
        except KeyError:
            raise RefusalError(
                ILLEGAL_ADDRESS, f"{count} from {table}:{start} are not whole points"
            ) from None

    def read(self, table: str, start: int, count: int) -> bytes:
        """As registers. Those between two points hold zero."""
        return b"".join([read() for read in self._readers[table][self._within(table, start, count)]])[
            -2 * count :
        ]

    def written(self, table: str, start: int, data: bytes) -> list[tuple[Point, bytes]]:
        points = self.tables[table][self._within(table, start, len(data) // 2)]
        if not all(point.verb for point in points) or 2 * sum(one.end - one.start for one in points) < len(
            data
        ):
            raise RefusalError(ILLEGAL_ADDRESS, f"not all that it wrote from {table}:{start} can be written")
        return [(point, data[2 * (point.start - start) : 2 * (point.end - start)]) for point in points]

    def csv(self) -> bytes:
        rows = [point.row() for points in self.tables.values() for point in points]
        return csv_lines([COLUMNS, *(map(inert, row) for row in rows)])


def _overlaps(points: list[Point]) -> Iterator[tuple[str, str]]:
    for before, point in pairwise(points):
        if point.start < before.end:
            yield (
                dotted("modbus_server.points", point.key),
                f"overlaps the {before.data_type} at {before.register}",
            )


def _readers(points: list[Point]) -> Iterator[Callable[[], bytes]]:
    """Each gives the gap before its point too, where one request can span that."""
    end = 0
    for point in points:
        yield (
            _after_gap(point.read, point.start - end)
            if 0 < point.start - end < MOST_BITS_READ
            else point.read
        )
        end = point.end


def _after_gap(read: Callable[[], bytes], count: int) -> Callable[[], bytes]:
    return lambda: bytes(2 * count) + read()
