"""Modbus messages, as pymodbus encodes them, and what a reply means in words.

A *body* is a message without its framing: the unit, the function code and the data.
"""

from pymodbus.pdu import data_message

from firmware_io.address import READ_FUNCTIONS, Register, manual_hint

_READS = {
    "coil": data_message.PDUreadCoils,
    "discrete": data_message.PDUreadDiscreteInputs,
    "holding": data_message.PDUreadHoldingRegisters,
    "input": data_message.PDUreadInputRegisters,
}
EXCEPTION_BIT = 0x80
ILLEGAL_ADDRESS, ACKNOWLEDGE = 0x02, 0x05
# Devices answer a write function that they lack with either of these.
WRONG_FUNCTION_EXCEPTIONS = frozenset({0x01, ILLEGAL_ADDRESS})
# These say "not now", so they count as a reply that did not come. The others refuse the request itself.
PASSING_EXCEPTIONS = frozenset({ACKNOWLEDGE, 0x06, 0x0A, 0x0B})
# For each code: its meaning, then the likely cure for a read and for a write.
_EXCEPTIONS = {
    0x01: (
        "illegal function",
        "the device may keep the value in another table, such as input for holding",
        "try write_function = 6 or 16",
    ),
    0x02: (
        "illegal data address",
        "addresses are zero-based, so a manual's register 1 is usually 0; "
        "check the table too, and try a lower max_read",
        "addresses are zero-based; check that it is writable, and try write_function = 6 or 16",
    ),
    0x03: (
        "illegal data value",
        "try a lower max_read, and check that the type has the right width",
        "check the type, scale and limits",
    ),
    0x04: ("device failure", "see the device's own diagnostics", "it may be locked or in local mode"),
    0x05: ("still working on it", *["poll it less often"] * 2),
    0x06: ("device busy", *["poll it less often, or set a pause"] * 2),
    0x08: ("memory parity error", *["see the device's own diagnostics"] * 2),
    0x0A: ("gateway path unavailable", *["check unit_id and the gateway's routing"] * 2),
    0x0B: (
        "no answer behind the gateway",
        *["check unit_id, and the unit's power, wiring and baud rate"] * 2,
    ),
}


def read_body(unit_id: int, first: Register, count: int) -> bytes:
    return _READS[first.table](True, unit_id, address=first.address, count=count).to_bytes()


def read_reply_start(unit_id: int, first: Register, count: int) -> bytes:
    """The unit, function and byte count that the reply to a read must have."""
    return bytes([unit_id, READ_FUNCTIONS[first.table], first.data_bytes(count)])


def write_start(unit_id: int, first: Register, count: int, *, single: bool) -> bytes:
    """A write's body up to its data, so that each cycle need only append that."""
    address = first.address
    if first.is_bit:
        coils = data_message.PDUwriteSingleCoil if single else data_message.PDUwriteMultipleCoils
        body = coils(True, unit_id, address=address, count=count, bits=[False] * count).to_bytes()
    else:
        words = data_message.PDUwriteSingleRegister if single else data_message.PDUwriteMultipleRegisters
        body = words(True, unit_id, address=address, count=count, registers=[0] * count).to_bytes()
    return body[: 4 if single else 7]


def is_exception_to(request: bytes, reply: bytes) -> bool:
    return len(reply) == 3 and reply[0] == request[0] and reply[1] == request[1] | EXCEPTION_BIT


def exception_words(code: int, first: Register, *, is_write: bool) -> str:
    meaning, *cures = _EXCEPTIONS.get(code, ("not in the standard", *["see the device's manual"] * 2))
    hint = manual_hint(str(first.address)) if code == ILLEGAL_ADDRESS and first.address > 30000 else ""
    return f"exception {code:02X} ({meaning}); {cures[is_write]}" + (hint and f"; {hint}")


def mismatch_words(request: bytes, expected: bytes, reply: bytes) -> str:
    """Why a well-formed reply is not the answer to a request."""
    if reply[0] != request[0]:
        return f"the reply came from unit {reply[0]}; check unit_id"
    if reply[1] != request[1]:
        return f"the reply had function {reply[1]}, not {request[1]}"
    if request[1] in READ_FUNCTIONS.values():
        return (
            f"the reply had {max(len(reply) - 3, 0)} bytes of data, not {expected[2]}; try a lower max_read"
        )
    return "the acknowledgement had another address, count or value; the device may have limited the value"
