"""One socket or serial port, kept open: it reconnects, backs off, and tells its devices of each loss."""

from math import inf
from socket import MSG_DONTWAIT
from time import monotonic
from typing import Protocol

from firmware_io.device import Device
from firmware_io.poller import Poller, Sleeper
from firmware_io.transport.address import Endpoint
from firmware_io.transport.ports import Opening, Port, close_port, failure_words

CHUNK_BYTES = 4095  # All that a terminal can buffer.
FLOOD_CHUNKS = 16
SHORTEST_OPEN_TIMEOUT_S = 1.0
FIRST_BACK_OFF_S = 0.1
LONGEST_BACK_OFF_S = 1.0
RENEW_RETRY_S = 0.01
# A connection that stood this long was wanted by the device, even if nothing was asked on it.
SETTLED_S = 1.0
# The close must follow the reply within this time, and the new connection the close.
MOMENT_S = 0.25
CLOSES_TO_DECIDE = 2
# Connections that break before they have settled are a fault if that goes on, with no quiet time between.
FLAPPING_FOR_S, FLAPPING_QUIET_S = 8.0, 6.0


def back_off_s(failures: int, first_s: float, longest_s: float) -> float:
    return min(first_s * 2 ** min(max(failures - 1, 0), 16), longest_s)


class Listener(Protocol):
    """What speaks a protocol over a connection."""

    def received(self, data: bytes, now: float) -> None: ...

    def resume(self, now: float) -> None:
        """Deal with timeouts and go on. It is called when the port becomes usable, and as `wake_by` asked."""

    def hung_up(self, now: float) -> None:
        """The far end has gone, so no more will come. `closed` follows."""

    def closed(self, now: float) -> None:
        """Forget whatever was under way."""


class ClosingHabit:
    """Tells a device that closes its connection after every reply from one that has restarted.

    A closed connection usually means that nothing is known of what the device holds. But one that answers,
    closes and takes a new connection, all within a moment, has had no time to restart.
    """

    def __init__(self) -> None:
        self.is_due = False  # The reply has come, and the close is being waited for.
        self._closes = 0
        self._replies = 0
        self._replied_at = 0.0

    @property
    def is_known(self) -> bool:
        return self._closes >= CLOSES_TO_DECIDE

    def first_reply(self, replies: int, now: float) -> None:
        """`replies` counts all that the link's devices have ever given."""
        self._replies, self._replied_at, self.is_due = replies, now, self.is_known

    def closed(self, replies: int, now: float) -> None:
        """The device has closed a connection on which it had answered."""
        is_in_character = replies == self._replies and now - self._replied_at < MOMENT_S
        self._closes = self._closes + 1 if is_in_character else 0

    def stayed_open(self) -> None:
        self._closes, self.is_due = 0, False


class Flapping(Sleeper):
    """Reports a connection that keeps breaking, as when two clients take turns at a device with one socket.

    Each new connection works, so no device fails. But every break costs the valves a write.
    """

    def __init__(self, devices: list[Device], poller: Poller) -> None:
        self._devices, self.poller = devices, poller
        self._began_at = self._quiet_at = -inf
        self.wake_at = inf
        poller.timed.append(self)

    def broke_early(self, now: float, reason: str) -> None:
        if now >= self._quiet_at:
            self._began_at = now
        self._quiet_at = now + FLAPPING_QUIET_S
        if now - self._began_at >= FLAPPING_FOR_S and self.wake_at == inf:
            for device in self._devices:
                device.note_fault(self, f"its connection keeps breaking: {reason}")
            self.wake_by(self._quiet_at)

    def wake(self, now: float) -> None:
        if now < self._quiet_at:
            self.wake_by(self._quiet_at)
            return
        for device in self._devices:
            device.clear_fault(self)


class Connection(Sleeper):
    """`may_idle` says that its devices speak only when asked, so that silence is no sign of a fault."""

    # What goes with the open port when a reload hands it on.
    _CARRIED = ("usable", "proven", "fd", "closing", "_port", "_opened_at", "_next_step_at")

    def __init__(self, listener: Listener, devices: list[Device], poller: Poller, *, may_idle: bool) -> None:
        self._listener = listener
        self._may_idle, self._has_sent = may_idle, False
        self.closing = ClosingHabit()
        self._flapping = Flapping(devices, poller)
        self.devices = devices
        self.poller = poller
        self.endpoint: Endpoint = devices[0].settings.endpoint
        self.fd = -1
        self.usable = False  # Open, and past the delay after connecting.
        self.proven = False  # Something has answered since it was opened.
        self.wake_at = inf
        self._port: Port | None = None
        self._opening: Opening | None = None
        self._next_step_at = 0.0  # When to open it, to call the opening overdue, or to start using it.
        self._opened_at = 0.0
        self._unbroken_until = inf  # While it is being renewed: when that becomes a loss.
        self._failures = 0
        self._full_chunks = 0
        poller.timed.append(self)
        self.wake_by(0.0)

    def take_over(self, old: "Connection") -> bool:
        """Go on with the port of a connection from before a reload, if that is open."""
        if old._port is None:
            return False
        for name in self._CARRIED:
            setattr(self, name, getattr(old, name))
        old.poller.forget(self.fd)
        old._port = None
        self.poller.watch(self.fd, self.receive)
        return True

    def wake(self, now: float) -> None:
        if self.usable:
            # After a stall of our own, a reply may be waiting that came in good time.
            self.receive()
            if self.usable:
                self._resume(now)
        elif now < self._next_step_at:
            self.wake_by(self._next_step_at)
        elif self._port:
            self.usable = True
            self._resume(now)
        elif self._opening:
            self._fail(f"{self.endpoint.place} is taking long to look up or open")
        else:
            self._open(now)

    def _resume(self, now: float) -> None:
        if self.closing.is_due:
            self.closing.stayed_open()
        self._listener.resume(now)

    def hurry(self, now: float) -> None:
        """Cut short any wait before the next attempt."""
        self._failures = 0
        if not (self._port or self._opening):
            self._step_at(now)

    def receive(self, flags: int = MSG_DONTWAIT) -> bool:
        """Read what has come, and deal with it. Whether there was anything."""
        try:
            data = self._port.recv(CHUNK_BYTES, flags)  # type: ignore[union-attr]
        except BlockingIOError:
            return False
        except OSError as error:
            self._broke(monotonic(), error)
            return False
        if (now := monotonic()) > self.poller.stalled_at:
            now = self.poller.now()
        self._full_chunks = self._full_chunks + 1 if len(data) == CHUNK_BYTES else 0
        if not data:
            self._broke(now, None)
        elif self._full_chunks <= FLOOD_CHUNKS:
            self._listener.received(data, now)
        else:
            self.abandon(
                now, f"{self.endpoint.place} sends data without end; check that it is the right port"
            )
        return True

    def transmit(self, data: bytes, now: float) -> None:
        self._has_sent = True
        try:
            if self._port.send(data, MSG_DONTWAIT) < len(data):  # type: ignore[union-attr]
                raise BlockingIOError(0, "it takes no more data")
        except OSError as error:
            self._broke(now, error)

    def drop(self, now: float, reason: str | None) -> None:
        """Close it, to open it again. A reason counts against its devices, unless it had been working."""
        was_idle = self._may_idle and not self._has_sent and now - self._opened_at > SETTLED_S
        worked = self.proven or (reason is not None and was_idle)
        self.close()
        self.poller.awaited.discard(self._listener)
        self._listener.closed(now)
        self._has_sent = self.closing.is_due = False
        for device in self.devices:
            device.disconnects += 1
            device.lose()
            if reason and worked:
                device.last_error = reason
            elif reason:
                device.missed(reason)
        if reason and worked and now - self._opened_at < SETTLED_S:
            self._flapping.broke_early(now, reason)
        self._failures = 0 if worked else self._failures + 1
        self._open_later(now)

    def abandon(self, now: float, reason: str | None = None) -> None:
        """Drop it as one that does not work, even if it once did."""
        self.proven = False
        self.drop(now, reason)

    def renew(self, now: float, within_s: float) -> None:
        """Close it and open it again. If that takes no longer than given, its devices have not been lost."""
        self.close()
        self._listener.closed(now)
        self._has_sent = self.closing.is_due = False
        self._failures, self._unbroken_until = 0, now + within_s
        self._step_at(now)

    def prove(self, now: float) -> None:
        """The first reply to a request has come since it was opened."""
        self.proven = True
        self.closing.first_reply(self._replies(), now)
        if self.closing.is_due:
            self.usable = False  # A request sent now would be lost with the connection.
            self._step_at(now + MOMENT_S)

    def _replies(self) -> int:
        return sum(device.replies for device in self.devices)

    def close(self) -> None:
        if self._opening:
            self.poller.forget(self._opening.fd)
            self._opening.abandon()
        if self._port:
            self.poller.forget(self.fd)
            close_port(self._port)
        self._opening, self._port, self.fd = None, None, -1
        self.usable = self.proven = False

    def _broke(self, now: float, error: OSError | None) -> None:
        if self.endpoint.is_datagram:
            what = (error.strerror or "failed").lower() if error else "an empty datagram came"
            self.drop(now, f"{self.endpoint.place}: {what}; check that the device answers on this UDP port")
            return
        self._listener.hung_up(now)
        if self.proven and not self.endpoint.path:
            self.closing.closed(self._replies(), now)
        if self.closing.is_due and self.closing.is_known:
            self.renew(now, MOMENT_S)
        elif self.endpoint.path:
            self.drop(now, f"{self.endpoint.path} has gone; check the adapter and its cable")
        else:
            what = (error.strerror or "failed").lower() if error else "closed by the device"
            self.drop(now, f"connection to {self.endpoint.place}: {what}; it may allow only one client")

    def _open(self, now: float) -> None:
        timeout_s = max(SHORTEST_OPEN_TIMEOUT_S, *(device.timeout_s for device in self.devices))
        try:
            self._opening = Opening(self.endpoint, timeout_s)
        except OSError as error:
            self._not_opened(now, error)
            return
        self.poller.watch(self._opening.fd, self._opening_ended)
        self._step_at(now + 1.5 * timeout_s)

    def _opening_ended(self) -> None:
        opening, self._opening, now = self._opening, None, monotonic()
        if opening is None:
            return
        self.poller.forget(opening.fd)
        try:
            self._port = opening.take()
        except Exception as error:  # pyserial also raises ValueError and termios.error.
            self._not_opened(now, error)
            return
        self.fd, self._opened_at, self._full_chunks = self._port.fileno(), now, 0
        self.poller.watch(self.fd, self.receive)
        for device in self.devices:
            if now > self._unbroken_until:
                device.lose()
            device.free_at = 0.0
        self._unbroken_until = inf
        self._step_at(now + max(device.settings.connect_delay_s for device in self.devices))

    def _not_opened(self, now: float, error: Exception) -> None:
        if now < self._unbroken_until < inf:
            self._step_at(now + RENEW_RETRY_S)  # A device with one socket needs a moment to listen again.
            return
        self._fail(failure_words(self.endpoint, error))
        self._failures += 1
        self._open_later(now)

    def _fail(self, reason: str) -> None:
        self._unbroken_until = inf
        self.poller.awaited.discard(self._listener)
        for device in self.devices:
            device.fail(reason)

    def _open_later(self, now: float) -> None:
        wait_s = back_off_s(self._failures, FIRST_BACK_OFF_S, LONGEST_BACK_OFF_S) if self._failures else 0.0
        self._step_at(now + wait_s / self.poller.speed)

    def _step_at(self, at: float) -> None:
        self._next_step_at = at
        self.wake_by(at)
