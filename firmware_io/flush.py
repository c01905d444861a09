"""Writing values and waiting until they are acknowledged, as a stop must."""

from collections.abc import Sequence
from math import inf, isfinite
from operator import attrgetter

from firmware_io.assembly import Assembly
from firmware_io.modbus.writes import OutputWrite

# A write is given up when its device has been lost this often, and this time has passed.
MOST_FAILURES = 4
SHORTEST_S = 1.0
RETRY_S = 0.02


def flush(parts: Assembly, demands: Sequence[float], now: float, deadline: float) -> list[str | None]:
    outputs = parts.outputs
    outputs.demands = demands[:]
    outputs.replan(bytes(map(isfinite, demands)))
    # On a shared bus, units that are known to answer must not wait for those that may not.
    for write in sorted(outputs.writes, key=attrgetter("device.in_doubt")):
        write.link.cancel(write)
        write.acknowledged, write.failures, write.was_refused = None, 0, False
        write.group.stored = None
        write.demand(demands, inf)
    for link in parts.modbus_links:
        link.hurry(now)
        link.advance(now)
    _persist(parts, now, deadline)
    for link in parts.modbus_links:
        link.hurried = False
    errors: dict[int, str] = {}
    for write in outputs.writes:
        if not _is_done(write):
            write.link.cancel(write)
            errors |= dict.fromkeys(write.places, _error(write))
    return [errors.get(place) for place in range(len(demands))]


def _persist(parts: Assembly, now: float, deadline: float) -> None:
    retry_at, patient_until = now + RETRY_S, now + SHORTEST_S
    while now < deadline:
        unfinished = [write for write in parts.outputs.writes if not (_is_done(write) or write.was_refused)]
        if all(write.failures >= MOST_FAILURES and now >= patient_until for write in unfinished):
            return
        if now >= retry_at:
            retry_at = now + RETRY_S
            # A loss empties the queue, so those that have waited longest go back in first.
            for write in sorted(unfinished, key=attrgetter("sent_at")):
                write.demand(parts.outputs.demands, inf)
                write.link.advance(now)
        now = parts.poller.serve(now, min(retry_at, deadline))


def _is_done(write: OutputWrite) -> bool:
    return write.acknowledged == write.wanted and not write.busy


def _error(write: OutputWrite) -> str:
    device = write.device
    why = device.faults.get(write) or (device.in_doubt and device.last_error)
    return f"{device.name}: {why or f'{write}: no acknowledgement in time'}"
