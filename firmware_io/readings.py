"""The latest raw bytes of every input, and the tables that turn them into values."""

import sys
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from math import inf, isnan, nan

from firmware_io.device import Device
from firmware_io.layout import BLOCK_COLUMNS, BOOL, DATED_S, FAILED, FLOAT, FRESH, NEWS, SIGNED, UNSIGNED
from firmware_io.modbus.plan import Span
from firmware_io.modbus.request import Read
from firmware_io.settings import DeviceSettings, InputSettings, stale_after_s
from firmware_io.values import FORMATS, byte_positions

_KINDS = {"b": BOOL, "i": SIGNED, "u": UNSIGNED, "f": FLOAT}  # By the first letter of the type.


class Block:
    """Where one reply is kept until the next scan."""

    def __init__(self, readings: "Readings", start: int, size: int) -> None:
        self._raw = readings.raw
        self._bytes = slice(start, start + size)
        self._table = readings.blocks
        self._news = len(readings.blocks) - BLOCK_COLUMNS + NEWS
        self._dated = len(readings.blocks) - BLOCK_COLUMNS + DATED_S

    def store(self, data: bytes, dated_s: float) -> None:
        self._raw[self._bytes] = data
        self._table[self._news] = FRESH
        self._table[self._dated] = dated_s

    def fail(self, dated_s: float) -> None:
        self._table[self._news] = FAILED
        self._table[self._dated] = dated_s


class InputRead(Read):
    def __init__(self, device: Device, span: Span, block: Block, cycle_s: float) -> None:
        super().__init__(device, span.first, span.count, span.period_s if span.period_s > cycle_s else 0.0)
        self._block = block

    def answered(self, data: bytes) -> None:
        self._block.store(data, self.dated_s)

    def refused(self, code: int) -> None:
        self._block.fail(self.dated_s)


class Readings:
    def __init__(self, inputs: list[InputSettings], cycle_s: float) -> None:
        self.raw = bytearray()
        self.blocks = array("d")
        self._inputs = inputs
        self._cycle_s = cycle_s
        self._layout = array("i")
        self._numbers = array("d")
        self._markers = array("Q")
        self._places: list[list[int]] = []
        self._rows = 0

    def add_span(self, device: DeviceSettings, span: Span) -> Block:
        start, first = len(self.raw), span.first.address
        for place in span.places:
            point = self._inputs[place]
            step = point.location.address - first if point.location else 0
            if span.first.is_bit:
                self._layout.extend((place, start + step // 8, 1, 0, BOOL, step % 8, -1, 0, 0))
                continue
            data_type = point.data_type
            size, bit = FORMATS[data_type].size, -1 if point.bit is None else point.bit
            exponent_at = start + 2 * (point.scale_register.address - first) if point.scale_register else -1
            swaps, first_marker = byte_positions(point.order, size)[0], len(self._markers)
            if point.invalid_raw:
                self._markers.extend(marker % (1 << 8 * size) for marker in point.invalid_raw)
            self._layout.extend(
                (place, start + 2 * step, size, swaps, _KINDS[data_type[0]], bit, exponent_at)
            )
            self._layout.extend((first_marker, len(self._markers)))
        return self._add_block(device, span.places, span.first.data_bytes(span.count))

    def add_line(self, device: DeviceSettings, places: list[int]) -> Block:
        """A line's fields are stored as a big-endian float64 each."""
        for step, place in enumerate(places):
            self._layout.extend((place, len(self.raw) + 8 * step, 8, 0, FLOAT, -1, -1, 0, 0))
        return self._add_block(device, places, 8 * len(places))

    def _add_block(self, device: DeviceSettings, places: list[int], size: int) -> Block:
        shortest_s = inf
        for place in places:
            point = self._inputs[place]
            stale_s = stale_after_s(point, device, self._cycle_s)
            shortest_s = min(shortest_s, stale_s)
            self._numbers.extend(
                (point.scale, point.offset, *(point.range_4_20ma or (0, 0)), *_bounds(point), stale_s)
            )
        self._rows += len(places)
        self._places.append(places)
        self.blocks.extend((0.0, nan, self._rows, shortest_s))
        self.raw += bytes(size)
        return Block(self, len(self.raw) - size, size)

    def date_early_replies(self, dated_s: float) -> None:
        """Those from before the first scan had no controller's time to go by."""
        for row in range(0, len(self.blocks), BLOCK_COLUMNS):
            if self.blocks[row + NEWS] and isnan(self.blocks[row + DATED_S]):
                self.blocks[row + DATED_S] = dated_s

    def dates_s(self) -> dict[int, float]:
        """For each input's place: the time from which its reading ages."""
        return {place: self.blocks[row + DATED_S] for row, places in self._block_rows() for place in places}

    def date(self, dated_s: dict[int, float]) -> None:
        """Age readings that were taken over. A block is as old as the oldest of them."""
        for row, places in self._block_rows():
            times_s = [dated_s[place] for place in places if place in dated_s]
            self.blocks[row + DATED_S] = min(times_s, default=nan)

    def _block_rows(self) -> Iterator[tuple[int, list[int]]]:
        return zip(range(0, len(self.blocks), BLOCK_COLUMNS), self._places, strict=True)

    def publisher(
        self, values: "array[float]", quality: bytearray, sampled_s: "array[float]"
    ) -> Callable[[float], None]:
        """A function of the controller's time that brings these arrays up to date."""
        if not self._rows:
            return lambda stamp_s: None  # Writing safe values must not wait for numba.
        import numpy as np

        from firmware_io.kernel import publish

        return partial(
            # These arrays never change their types, and checking them took 9 µs of the call's 21 when cold.
            publish.get_overload(publish.signatures[0]),
            np.frombuffer(self.raw, np.uint8),
            np.frombuffer(self.blocks).reshape(-1, BLOCK_COLUMNS),
            np.frombuffer(self._layout, np.int32).reshape(self._rows, -1),
            np.frombuffer(self._numbers).reshape(self._rows, -1),
            np.array(self._markers, np.uint64),
            *(np.frombuffer(values), np.frombuffer(quality, np.uint8), np.frombuffer(sampled_s)),
        )


def _bounds(point: InputSettings) -> tuple[float, float]:
    """The valid range, widened by rounding error: 3 × 0.1 must not lie outside [0, 0.3]."""
    largest = sys.float_info.max
    if point.valid is None:
        return -largest, largest
    low, high = point.valid
    share = 1e-7 if point.type == "float32" else 1e-14
    offset = abs(point.offset)
    return max(low - share * (abs(low) + offset), -largest), min(high + share * (abs(high) + offset), largest)
