"""From raw bytes to values with a quality, for all inputs in one call."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from firmware_io.layout import (
    AT,
    AT_4MA,
    AT_20MA,
    BIT,
    BOOL,
    DATED_S,
    END,
    EXPONENT_AT,
    FIRST_MARKER,
    FLOAT,
    FRESH,
    HIGH,
    KIND,
    LAST_MARKER,
    LOW,
    NEWS,
    OFFSET,
    PLACE,
    SCALE,
    SHORTEST_STALE_S,
    SIGNED,
    SIZE,
    STALE_S,
    SWAPS,
)
from firmware_io.quality import BAD, GOOD, STALE

# NAMUR NE 43. The limits themselves are failures, since instruments signal one with exactly 3.6 mA.
LOWEST_MA, HIGHEST_MA = 3.6 + 1e-6, 21.0 - 1e-6
LARGEST_EXPONENT = 10  # As in SunSpec, whose "not implemented" is -32768.
TIME_TOLERANCE_S = 1e-6


@njit(cache=True, inline="always")
def _bits(raw: NDArray, at: int, size: int, swaps: int) -> np.uint64:
    """Every wire order is big-endian with some bits of each byte's position flipped."""
    bits = np.uint64(0)
    for position in range(size):
        bits = bits << np.uint64(8) | np.uint64(raw[at + (position ^ swaps)])
    return bits


@njit(cache=True, inline="always")
def _number(bits: np.uint64, kind: int, size: int, bit: int) -> float:
    if bit >= 0:
        return float(bits >> np.uint64(bit) & np.uint64(1))
    if kind == FLOAT:
        return (
            float(np.uint32(bits).view(np.float32)) if size == 4 else float(np.uint64(bits).view(np.float64))
        )
    if kind == SIGNED:
        spare = 64 - 8 * size
        return float(np.int64(bits) << spare >> spare)
    return min(float(bits), 1.0) if kind == BOOL else float(bits)


@njit(cache=True, inline="always")
def _value(raw: NDArray, layout: NDArray, numbers: NDArray, markers: NDArray, row: int) -> float:
    size, swaps = layout[row, SIZE], layout[row, SWAPS]
    bits = _bits(raw, layout[row, AT], size, swaps)
    for marker in range(layout[row, FIRST_MARKER], layout[row, LAST_MARKER]):
        if bits == markers[marker]:
            return np.nan
    value = _number(bits, layout[row, KIND], size, layout[row, BIT])
    if layout[row, EXPONENT_AT] >= 0:
        exponent = _number(_bits(raw, layout[row, EXPONENT_AT], 2, swaps & 1), SIGNED, 2, -1)
        if abs(exponent) > LARGEST_EXPONENT:
            return np.nan
        value = value * 10.0**exponent if exponent >= 0 else value / 10.0**-exponent
    value = value * numbers[row, SCALE] + numbers[row, OFFSET]
    at_4ma, at_20ma = numbers[row, AT_4MA], numbers[row, AT_20MA]
    if at_4ma != at_20ma:
        if not LOWEST_MA < value < HIGHEST_MA:
            return np.nan
        value = at_4ma + (value - 4.0) / 16.0 * (at_20ma - at_4ma)
    return value


@njit("void(u1[::1], f8[:, ::1], i4[:, ::1], f8[:, ::1], u8[::1], f8[::1], u1[::1], f8[::1], f8)", cache=True)
def publish(
    raw: NDArray,
    blocks: NDArray,
    layout: NDArray,
    numbers: NDArray,
    markers: NDArray,
    values: NDArray,
    quality: NDArray,
    sampled_s: NDArray,
    stamp_s: float,
) -> None:
    end = 0
    for block in range(len(blocks)):
        first, end = end, int(blocks[block, END])
        news = blocks[block, NEWS]
        if news:
            blocks[block, NEWS] = 0.0
            for row in range(first, end):
                value = _value(raw, layout, numbers, markers, row) if news == FRESH else np.nan
                good = numbers[row, LOW] <= value <= numbers[row, HIGH]
                place = layout[row, PLACE]
                values[place] = value if good else np.nan
                quality[place] = GOOD if good else BAD
                sampled_s[place] = stamp_s
        age_s = stamp_s - blocks[block, DATED_S] - TIME_TOLERANCE_S
        if age_s > blocks[block, SHORTEST_STALE_S]:
            for row in range(first, end):
                if age_s > numbers[row, STALE_S]:
                    values[layout[row, PLACE]] = np.nan
                    quality[layout[row, PLACE]] = STALE
