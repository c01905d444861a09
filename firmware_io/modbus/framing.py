"""Frames in a stream of bytes, for Modbus TCP, RTU and ASCII. No I/O and no state.

pymodbus wraps bodies. Finding frames is done here, since its framers lose a good frame that follows noise,
and do not say what they skipped.
"""

import re
from binascii import a2b_hex
from functools import cache
from typing import NamedTuple

from pymodbus.framer import FramerAscii, FramerRTU, FramerSocket

from firmware_io.modbus.messages import EXCEPTION_BIT

MBAP_SIZE = 6
LONGEST_BODY = 254
LONGEST_RTU_BYTES = 260  # That a byte count can claim.


class FramingError(Exception):
    """A Modbus TCP stream has lost its place, and only a new connection can restore it."""


class Found(NamedTuple):
    bodies: list[bytes]
    rest: bytes  # May be the start of a frame.
    noise: int  # How many bytes belonged to no frame.
    damaged: bool  # Something began like the expected reply, and failed its check sum.


def split_mbap(data: bytes) -> tuple[list[bytes], bytes]:
    """Whole Modbus TCP frames, and what is left."""
    frames, at = [], 0
    while len(data) - at >= MBAP_SIZE:
        if any(data[at + 2 : at + 5]) or not 3 <= data[at + 5] <= LONGEST_BODY:
            raise FramingError(
                "it sent something that is not Modbus TCP; a raw serial converter needs modbus+rtu+tcp://"
            )
        end = at + MBAP_SIZE + data[at + 5]
        if end > len(data):
            break
        frames.append(data[at:end])
        at = end
    return frames, data[at:]


class Mbap:
    """Modbus TCP, with no regard for the transaction id."""

    _framer = FramerSocket(False, None)

    def wrap(self, body: bytes) -> bytes:
        return self._framer.intern_encode(body, 1)

    def frame_size(self, body_size: int) -> int:
        return MBAP_SIZE + body_size

    def find(self, data: bytes, expected: bytes) -> Found:
        frames, rest = split_mbap(data)
        # With no check sum, bytes left over are the only sign that the frame before them was too long.
        if rest and len(frames) < 8:
            return Found([], data, 0, False)
        return Found([frame[MBAP_SIZE:] for frame in frames], rest, 0, False)


@cache
def _crc_masks() -> list[int]:
    """Sixteen shifts of the bit sequence that the CRC's polynomial, reflected, generates."""
    bits = 1 << 15
    for at in range(8 * LONGEST_RTU_BYTES):
        bits |= (bits >> at & 0x4003).bit_count() % 2 << at + 16
    return [bits >> shift for shift in range(16)]


def has_right_crc(frame: bytes) -> bool:
    """A CRC is sixteen parity checks. pymodbus's loop over the bytes took two thirds of a whole exchange."""
    bits = int.from_bytes(frame, "little") ^ 0xFFFF
    return not any((bits & mask).bit_count() % 2 for mask in _crc_masks())


class Rtu:
    """Frames are found by content. Drivers and converters do not keep the silences that part them."""

    _framer = FramerRTU(False, None)
    _start = re.compile(rb"[\x01-\xf7][\x01-\x06\x0f\x10\x81-\x86\x8f\x90]")

    def wrap(self, body: bytes) -> bytes:
        return self._framer.intern_encode(body, 0)

    def frame_size(self, body_size: int) -> int:
        return body_size + 2

    def find(self, data: bytes, expected: bytes) -> Found:
        bodies: list[bytes] = []
        at, unfinished, damaged = 0, None, False
        while match := self._start.search(data, at):
            start = match.start()
            end, at = start + self._size_at(data, start), start + 1
            is_expected = bool(expected) and expected.startswith(data[start : start + len(expected)])
            if end > len(data):
                unfinished = start if unfinished is None else unfinished
                if is_expected:
                    break  # Its data may look like a frame.
            elif has_right_crc(data[start:end]):
                bodies.append(data[start : end - 2])
                at, unfinished = end, None
            else:
                damaged |= is_expected
        used = max(at, len(data) - 1) if unfinished is None else unfinished
        return Found(bodies, data[used:], used - sum(len(body) + 2 for body in bodies), damaged)

    @staticmethod
    def _size_at(data: bytes, start: int) -> int:
        function = data[start + 1]
        if function & EXCEPTION_BIT:
            return 5
        if function > 4:
            return 8
        return 5 + (data[start + 2] if start + 2 < len(data) else 0)


class Ascii:
    _framer = FramerAscii(False, None)
    _frame = re.compile(rb":([0-9A-Fa-f]{8,510})\r\n")
    _unfinished = re.compile(rb":[0-9A-Fa-f]{0,510}\r?\Z")

    def wrap(self, body: bytes) -> bytes:
        return self._framer.intern_encode(body, 0)

    def frame_size(self, body_size: int) -> int:
        return 2 * body_size + 5

    def find(self, data: bytes, expected: bytes) -> Found:
        bodies, damaged = [], False
        for frame in [a2b_hex(digits) for digits in self._frame.findall(data) if len(digits) % 2 == 0]:
            if sum(frame) % 256 == 0:
                bodies.append(frame[:-1])
            else:
                damaged |= bool(expected) and frame.startswith(expected)
        rest = match[0] if (match := self._unfinished.search(data)) else b""
        framed = sum(self.frame_size(len(body)) for body in bodies)
        return Found(bodies, rest, len(data) - len(rest) - framed, damaged)


Framing = Mbap | Rtu | Ascii
FRAMINGS: dict[str, Framing] = {"tcp": Mbap(), "rtu": Rtu(), "ascii": Ascii()}
