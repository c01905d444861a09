"""Finding out what a register holds, or what an instrument sends. No register is ever written."""

import select
from contextlib import closing
from socket import MSG_DONTWAIT
from time import monotonic
from typing import get_args

from firmware_io.address import ADDRESS_COUNT, Register
from firmware_io.assembly import modbus_link
from firmware_io.device import Device
from firmware_io.link import CHUNK_BYTES, SHORTEST_OPEN_TIMEOUT_S
from firmware_io.modbus.request import Read
from firmware_io.poller import Poller
from firmware_io.ports import close_port, failure_words, open_port
from firmware_io.settings import DeviceSettings
from firmware_io.values import FORMATS, Order, decode_raw

# Devices refuse a read that runs past their map, or that takes half of a float, so each width is tried.
WIDTHS = (4, 2, 1)


class ProbeError(Exception):
    """The device gave nothing, for this reason."""


class _Sample(Read):
    data = b""

    def answered(self, data: bytes) -> None:
        self.data = data


def read_registers(settings: DeviceSettings, first: Register) -> tuple[bytes, float]:
    """The widest value that the device gives at an address, and its reply time. A bit comes as a register."""
    device = Device(settings.endpoint.place, settings, {})
    widths = [1] if first.is_bit else [width for width in WIDTHS if first.address + width <= ADDRESS_COUNT]
    with closing(Poller(1.0, None, 1.0)) as poller, closing(modbus_link([device], poller)) as link:
        for width in widths:
            sample = _Sample(device, first, width)
            sample.busy, device.failure, device.misses = True, "", 0
            link.reads.append(sample)
            link.advance(now := monotonic())
            while sample.busy and not device.failure:
                now = poller.serve(now, now + 1)
            if sample.data:
                return bytes([0, sample.data[0] & 1]) if first.is_bit else sample.data, device.last_reply_s
            link.cancel(sample)
            if not sample.sent_at:
                break
    raise ProbeError(device.last_error)


def interpretations(data: bytes) -> dict[str, dict[str, float]]:
    """For each type that fits in the data: its value in each order."""
    return {
        data_type: {order: decode_raw(data[: layout.size], data_type, order) for order in get_args(Order)}
        for data_type, layout in FORMATS.items()
        if layout.size <= len(data) and data_type != "bool"
    }


def listen(settings: DeviceSettings, duration_s: float) -> bytes:
    """What a line instrument sends in that time, after its `request` if it has one."""
    endpoint, heard = settings.endpoint, b""
    try:
        port = open_port(endpoint, max(settings.timeout_s, SHORTEST_OPEN_TIMEOUT_S))
    except Exception as error:
        raise ProbeError(failure_words(endpoint, error)) from None
    waiter, end = select.poll(), monotonic() + duration_s
    waiter.register(port, select.POLLIN)
    try:
        port.send((settings.request or "").encode("latin-1"), MSG_DONTWAIT)
        while len(heard) < CHUNK_BYTES and (left_s := end - monotonic()) > 0 and waiter.poll(1e3 * left_s):
            if not (data := port.recv(CHUNK_BYTES, MSG_DONTWAIT)):
                break
            heard += data
    except OSError as error:
        raise ProbeError(f"{endpoint.place}: {error.strerror}") from None
    finally:
        close_port(port)
    return heard
