"""The server's sockets: who may connect, and when each request has its turn."""

import errno
import socket
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from math import inf
from pathlib import Path
from time import monotonic

import orjson

from edgectl.core.frame import Event, Frame, Result
from edgectl.modbus_server.points import ILLEGAL_FUNCTION, ILLEGAL_VALUE, RefusalError, RegisterMap
from edgectl.modbus_server.protocol import (
    WRITE_TABLES,
    Commander,
    Writes,
    exception,
    frame_size,
    framed,
    parse_write,
    read_reply,
)
from edgectl.services import MARGIN_S, Host, Service, fits
from firmware_io.modbus.frames import EXCEPTION_BIT, MBAP_SIZE, FramingError
from firmware_io.transport.ports import keep_alive

SCANS_FILE = "modbus_scans.json"
CHUNK_BYTES = 1024
PDU_AT = MBAP_SIZE + 1
# Rates are kept as times: each request takes some from its peer, which may be this far ahead.
BURST_S = 0.5
ACCEPT_S, WRITE_S = 0.005, 0.05
LISTEN_AGAIN_S = 1.0
IDLE_AFTER_S = 10.0  # Then a connection gives way to a new one, if there is no room.
REPORT_EVERY_S = 10.0
MOST_KEPT_REPLIES = 256
CURES = {
    errno.EACCES: "a port below 1024 needs the capability CAP_NET_BIND_SERVICE",
    errno.EADDRINUSE: "another program listens there",
    errno.EADDRNOTAVAIL: "this machine does not have that address now",
}


class Peer:
    """A master's connection, or the listening socket."""

    def __init__(self, connection: socket.socket, address: str = "") -> None:
        self.socket, self.address = connection, address
        self.unread = b""
        self.may_write = self.is_watched = False
        self.heard_s = monotonic()
        self.free_s = 0.0  # It is not served before this.


class ModbusServer(Service):
    """A peer that must wait, for its rate, its command or the next cycle, is simply not read meanwhile."""

    name = "modbus_server"

    def __init__(self, host: Host) -> None:
        self._host = host
        self._registers: RegisterMap | None = None
        self._listener: Peer | None = None
        self._masters: list[Peer] = []
        self._waiting: dict[Peer, float] = {}  # When each is due, in the order of their turns.
        self._replies: dict[bytes, bytes] = {}  # To the reads since the last cycle.
        self._commander = _recall_scans(host.state_dir / SCANS_FILE)
        self._saved_scans = self._commander.scans()
        self._problem: str | None = None
        self._requests = self._exceptions = 0
        self._listen_s, self._until_s, self._report_s = inf, inf, 0.0

    @property
    def problem(self) -> str | None:
        return self._problem

    def health(self) -> dict[str, object] | None:
        if self._registers is None:
            return None
        return {
            "listen": self._registers.settings.listen,
            "problem": self._problem,
            "masters": [master.address for master in self._masters],
            "requests": self._requests,
            "exceptions": self._exceptions,
        }

    def serve(self, registers: RegisterMap | None) -> None:
        """At a start or a reload. Connections stay, unless the address changes."""
        old, self._registers = self._registers, registers
        self._replies.clear()
        if not (old and registers and old.settings.address == registers.settings.address):
            self.close()
            self._listen(monotonic())
        for master in self._masters:
            master.may_write = self._is_writer(master.address)

    def record(self, frame: Frame, result: Result) -> None:
        self._replies.clear()
        self.due_s = 0.0  # `work` learns when the next cycle is.

    def work(self, now_s: float, next_cycle_s: float) -> float:
        self._until_s = next_cycle_s - MARGIN_S
        if now_s >= self._listen_s:
            self._listen(now_s)
        for peer, due_s in list(self._waiting.items()):
            if due_s <= now_s and peer in self._waiting and fits(monotonic(), next_cycle_s, due_s):
                del self._waiting[peer]
                self._watch(peer)
                self._take_turn(peer, is_due=True)
        return min(self._listen_s, min(self._waiting.values(), default=inf))

    def close(self) -> None:
        for peer in filter(None, (self._listener, *self._masters)):
            self._drop(peer)
        self._listener = None

    def _listen(self, now_s: float) -> None:
        """Control goes on without the server, so a failure is an alarm."""
        self._problem, self._listen_s = None, inf
        if self._registers is None:
            return
        settings = self._registers.settings
        family = socket.AF_INET6 if ":" in settings.address[0] else socket.AF_INET
        try:
            listener = socket.create_server(settings.address, family=family)
        except OSError as error:
            self._problem = f"cannot listen on {settings.listen}: {CURES.get(error.errno or 0, error)}"
            self._listen_s = now_s + LISTEN_AGAIN_S
            return
        listener.setblocking(False)
        self._listener = Peer(listener)
        self._watch(self._listener)

    def _watch(self, peer: Peer) -> None:
        self._host.sockets.watch(peer.socket.fileno(), partial(self._take_turn, peer))
        peer.is_watched = True

    def _unwatch(self, peer: Peer) -> None:
        if peer.is_watched:
            self._host.sockets.forget(peer.socket.fileno())
            peer.is_watched = False

    def _make_wait(self, peer: Peer, until_s: float) -> None:
        self._unwatch(peer)
        self._waiting[peer] = until_s
        self.due_s = min(self.due_s, until_s)

    def _drop(self, peer: Peer) -> None:
        self._unwatch(peer)
        self._waiting.pop(peer, None)
        with suppress(ValueError):
            self._masters.remove(peer)
        peer.socket.close()

    def _take_turn(self, peer: Peer, *, is_due: bool = False) -> None:
        """One connection or one request, so that a turn is short."""
        now_s, registers = monotonic(), self._registers
        if not is_due and (now_s < peer.free_s or now_s > self._until_s):
            # Waiting for a part of its burst lets a busy master send several requests for one wake-up.
            self._make_wait(peer, now_s if now_s >= peer.free_s else peer.free_s + BURST_S / 10)
        elif registers and peer is self._listener:
            peer.free_s = max(peer.free_s, now_s - BURST_S) + ACCEPT_S
            self._accept(peer.socket, registers.settings.max_connections, now_s)
        elif registers:
            try:
                self._answer(peer, registers, now_s)
            except BlockingIOError:
                pass
            except (OSError, FramingError):
                self._drop(peer)

    def _accept(self, listener: socket.socket, most: int, now_s: float) -> None:
        with suppress(OSError):  # It has gone again, or there is no descriptor to spare.
            connection, (address, *_) = listener.accept()
            master = Peer(connection, address)
            master.may_write = self._is_writer(address)
            if len(self._masters) >= most and not self._make_room(master, now_s):
                connection.close()
                self._report(address, f"there are {most} connections already", now_s)
                return
            connection.setblocking(False)
            keep_alive(connection)
            self._masters.append(master)
            self._watch(master)

    def _make_room(self, newcomer: Peer, now_s: float) -> bool:
        """A master that has restarted leaves its old connection open. Readers cannot lock a writer out."""
        spare = [
            master
            for master in self._masters
            if now_s - master.heard_s > IDLE_AFTER_S or newcomer.may_write > master.may_write
        ]
        if spare:
            self._drop(min(spare, key=lambda master: (master.may_write, master.heard_s)))
        return bool(spare)

    def _is_writer(self, address: str) -> bool:
        networks = self._registers.settings.writer_networks if self._registers else []
        return any(ip_address(address) in network for network in networks)

    def _answer(self, master: Peer, registers: RegisterMap, now_s: float) -> None:
        data = master.unread
        if not (data and (size := frame_size(data))):
            if not (more := master.socket.recv(CHUNK_BYTES)):
                raise ConnectionResetError
            size = frame_size(data := data + more)
        master.unread = data[size:]
        master.free_s = max(master.free_s, now_s - BURST_S) + len(self._masters) / registers.settings.max_rate
        if not size:
            return
        master.heard_s, request = now_s, data[PDU_AT:size]
        if request[0] in WRITE_TABLES:
            self._write(master, registers, data[:PDU_AT], request, now_s)
            self._save_scans()
            return
        if (reply := self._replies.get(request)) is None:
            reply = read_reply(registers, request)
            if len(self._replies) < MOST_KEPT_REPLIES:
                self._replies[request] = reply
        self._send(master, framed(data, reply), now_s)

    def _send(self, master: Peer, frame: bytes, now_s: float) -> None:
        """A master that lets its replies fill the kernel's buffer is not reading them."""
        self._requests += 1
        self._exceptions += frame[PDU_AT] >= EXCEPTION_BIT
        try:
            is_sent = master.socket.send(frame) == len(frame)
        except OSError:
            is_sent = False
        if not is_sent:
            self._drop(master)
        elif master.unread or not master.is_watched:
            self._make_wait(master, max(master.free_s, now_s))

    def _write(self, master: Peer, registers: RegisterMap, head: bytes, request: bytes, now_s: float) -> None:
        try:
            if not master.may_write:
                raise RefusalError(ILLEGAL_FUNCTION, "it is not among the `writers`")
            writes = parse_write(registers, request)
            command = self._commander.command(writes, f"modbus: {master.address}", now_s)
        except RefusalError as refusal:
            self._report(master.address, refusal.why, now_s)
            self._send(master, framed(head, exception(request, refusal.code)), now_s)
            return
        end = partial(self._end_write, master, head, request, writes)
        if command is None:
            end(None)
        else:
            master.free_s += WRITE_S
            self._unwatch(master)
            self._host.command(command, end)

    def _end_write(
        self, master: Peer, head: bytes, request: bytes, writes: Writes, refusal: str | None
    ) -> None:
        now_s = monotonic()
        if refusal is None:
            self._commander.carried_out(writes, now_s)
            self._save_scans()
        self._send(master, framed(head, exception(request, ILLEGAL_VALUE) if refusal else request[:5]), now_s)

    def _save_scans(self) -> None:
        """Or the first scan after a restart would clear the trip that a long downtime causes."""
        if (scans := self._commander.scans()) != self._saved_scans:
            self._saved_scans = scans
            self._host.save(self._host.state_dir / SCANS_FILE, orjson.dumps({"format": 1, "scans": scans}))

    def _report(self, address: str, why: str, now_s: float) -> None:
        """An exception code says little. A master that tries in every scan must not fill the journal."""
        if now_s >= self._report_s:
            self._report_s = now_s + REPORT_EVERY_S
            self._host.announce(Event("command", self.name, "refused", f"from modbus: {address}: {why}"))


def _recall_scans(path: Path) -> Commander:
    """Without a sound file, the scans are learned again."""
    try:
        return Commander(orjson.loads(path.read_bytes())["scans"])
    except (OSError, ValueError, KeyError, TypeError):
        return Commander()
