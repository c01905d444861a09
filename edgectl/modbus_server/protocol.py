"""A master's requests, from bytes to replies and commands. No I/O.

A request or a reply is a PDU here: the function code and its data.
"""

import struct
from collections import defaultdict
from math import inf

import numpy as np

from edgectl.core.frame import Command
from edgectl.modbus_server.points import (
    ILLEGAL_FUNCTION,
    ILLEGAL_VALUE,
    MOST_BITS_READ,
    Point,
    RefusalError,
    RegisterMap,
)
from firmware_io.modbus.frames import EXCEPTION_BIT, LONGEST_BODY, MBAP_SIZE, FramingError
from firmware_io.modbus.registers import READ_FUNCTIONS

READ_TABLES = {function: table for table, function in READ_FUNCTIONS.items()}
WRITE_TABLES = {5: "coil", 6: "holding", 15: "coil", 16: "holding"}
MOST_REGISTERS_READ, MOST_REGISTERS_WRITTEN, MOST_BITS_WRITTEN = 125, 123, 1968
COIL_STATES = {0x0000: b"\0\0", 0xFF00: b"\0\1"}
# A master that has sent the same command this often in a row, with no longer gap, writes it in every scan.
MOST_REPEATS, LONGEST_SCAN_S = 2, 10.0
TRY_SHARE = 0.2  # Of a repeat, for a mode that may be refused: a person too tries again, but not for long.
CERTAIN_REPEATS = 40  # No person does that, so it is still a scan after a gap of any length.

_two_words = struct.Struct(">HH").unpack_from

Writes = list[tuple[Point, bytes]]
Scans = list[tuple[str, str, str]]  # A signal, its register, and in hex what a master writes in every scan.


def frame_size(data: bytes) -> int:
    """Of the Modbus TCP frame that the data begins with; zero until all of it has come."""
    if len(data) < MBAP_SIZE:
        return 0
    if data[2:5] != b"\0\0\0" or not 2 <= data[5] <= LONGEST_BODY:
        raise FramingError
    return size if (size := MBAP_SIZE + data[5]) <= len(data) else 0


def framed(head: bytes, reply: bytes) -> bytes:
    """`head` is the request's frame up to its unit id, which the reply repeats whatever it is."""
    return b"%b%c%c%b" % (head[:5], len(reply) + 1, head[6], reply)


def exception(request: bytes, code: int) -> bytes:
    return bytes([request[0] | EXCEPTION_BIT, code])


def read_reply(registers: RegisterMap, request: bytes) -> bytes:
    """For any request that is no write."""
    try:
        function = request[0]
        if function not in READ_TABLES:
            raise RefusalError(ILLEGAL_FUNCTION)
        start, count = _two_words(request, 1) if len(request) == 5 else (0, 0)
        if not 1 <= count <= (MOST_BITS_READ if function <= 2 else MOST_REGISTERS_READ):
            raise RefusalError(ILLEGAL_VALUE)
        data = registers.read(READ_TABLES[function], start, count)
    except RefusalError as refusal:
        return exception(request, refusal.code)
    if function <= 2:
        data = np.packbits(np.frombuffer(data, np.uint8)[1::2], bitorder="little").tobytes()
    return b"%c%c%b" % (function, len(data), data)


def parse_write(registers: RegisterMap, request: bytes) -> Writes:
    """Raises RefusalError."""
    function, data = request[0], request[6:]
    malformed = RefusalError(ILLEGAL_VALUE, f"its request with function {function} is malformed")
    if len(request) < 5:
        raise malformed
    start, number = _two_words(request, 1)
    if function in (5, 6):
        if len(request) > 5 or (function == 5 and number not in COIL_STATES):
            raise malformed
        data = COIL_STATES[number] if function == 5 else request[3:]
    else:
        size, most = (
            ((number + 7) // 8, MOST_BITS_WRITTEN) if function == 15 else (2 * number, MOST_REGISTERS_WRITTEN)
        )
        if not (1 <= number <= most and len(data) == size == request[5]):
            raise malformed
        if function == 15:
            bits = np.unpackbits(np.frombuffer(data, np.uint8), count=number, bitorder="little")
            data = bits.astype(">u2").tobytes()
    return registers.written(WRITE_TABLES[function], start, data)


class Commander:
    """Makes a command of what is new in a write.

    Many masters write their whole table in every scan. Each scan must not start a batch, enter a lab result
    or, above all, clear a trip.
    """

    def __init__(self, scans: Scans | None = None) -> None:
        # By signal and register: the data, how often, and when.
        self._runs: defaultdict[str, dict[str, tuple[bytes, float, float]]] = defaultdict(dict)
        for name, register, data in scans or ():
            self._runs[name][register] = bytes.fromhex(data), CERTAIN_REPEATS, -inf

    def scans(self) -> Scans:
        return [
            (name, register, data.hex())
            for name, runs in self._runs.items()
            for register, (data, count, _) in runs.items()
            if count >= CERTAIN_REPEATS
        ]

    def command(self, writes: Writes, origin: str, now_s: float) -> Command | None:
        """None if there is nothing to do. Raises RefusalError."""
        wishes = [(point, point.wanted(data)) for point, data in writes]
        news = [
            (point, wish)
            for (point, wish), (_, data) in zip(wishes, writes, strict=True)
            if wish is not None and self._is_new(point, wish, data, now_s)
        ]
        if not news:
            return None
        verb, targets = news[0][0].verb or "set", {point.target: wish for point, wish in news}
        if len(targets) < len(news) or any(point.verb != verb for point, _ in news):
            raise RefusalError(ILLEGAL_VALUE, "one write may change settings, or modes, and each only once")
        if verb == "ack":
            return Command(verb, {} if "" in targets else dict.fromkeys(targets), origin)
        return Command(verb, dict(targets), origin)

    def carried_out(self, writes: Writes, now_s: float, share: float = 1.0) -> None:
        for point, data in writes:
            if point.kind == "number":
                continue
            runs, repeats = self._runs[point.name], self._repeats(point, data, now_s)
            if point.kind == "action" and any(data) and not repeats:
                # Buttons that are never released are pressed in turn. One that a scan holds stays held.
                for register in [one for one, run in runs.items() if run[1] <= MOST_REPEATS]:
                    del runs[register]
            runs[point.key] = data, repeats + share, now_s

    def _repeats(self, point: Point, data: bytes, now_s: float) -> float:
        last, count, last_s = self._runs[point.name].get(point.key, (b"", 0, -inf))
        return count if data == last and (now_s - last_s < LONGEST_SCAN_S or count >= CERTAIN_REPEATS) else 0

    def _is_new(self, point: Point, wish: float | str, data: bytes, now_s: float) -> bool:
        if point.kind == "number":
            return not point.holds(data)
        if point.verb == "mode" and wish == "safe" and not point.is_safe():
            return True
        repeats = self._repeats(point, data, now_s)
        if point.verb == "ack":
            # An operator writes when there is an alarm, and a scan also when there is none.
            if is_new := repeats <= MOST_REPEATS and not point.holds(data):
                self._runs[point.name].pop(point.key, None)
            return is_new
        # A held "start" is refused while the batch runs, and must still count as held when that ends.
        if repeats >= (1 if point.kind == "action" else MOST_REPEATS):
            self.carried_out([(point, data)], now_s)
        elif point.verb == "mode" and not point.kind:
            self.carried_out([(point, data)], now_s, TRY_SHARE)
        if repeats < MOST_REPEATS:
            return True
        if point.verb == "mode" and not point.kind and not point.holds(data):
            raise RefusalError(ILLEGAL_VALUE, f"it writes {point.name} in every scan, which changes no mode")
        return point.kind == "manual" and not point.holds(data)
