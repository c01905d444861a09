"""Reaching a broker: name lookup, TCP, TLS and its answer. It all blocks, so it runs on a helper thread."""

import select
import socket
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edgectl.telemetry.credentials import make_client
from edgectl.telemetry.settings import BrokerSettings, parse_broker

ANSWER_WITHIN_S = 5.0
LARGEST_PACKET_BYTES = 256 * 1024  # An MQTT 5 broker drops larger ones for us.


class Will(NamedTuple):
    topic: str
    payload: bytes
    retain: bool


class Dialler:
    def __init__(self, settings: BrokerSettings, folder: Path, client_id: str, version_5: bool) -> None:
        self.settings = settings
        self.folder = folder
        self.client_id = client_id
        # Only MQTT 5 tells a retained command from a live one in every case, and limits a packet's size.
        self.version_5 = version_5

    def dial(self, will: Will) -> tuple[Client, bool]:
        """A connected client, and whether it speaks MQTT 5."""
        if self.version_5:
            try:
                return self._connect(will, version_5=True), True
            except NotUnderstoodError:
                pass
        return self._connect(will, version_5=False), False

    def _connect(self, will: Will, *, version_5: bool) -> Client:
        client = make_client(self.settings, self.folder, self.client_id, version_5=version_5)
        answers: list[Any] = []
        client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
        client.will_set(will.topic, will.payload, 1, will.retain)
        client.max_inflight_messages_set(0)
        properties = Properties(PacketTypes.CONNECT)
        properties.MaximumPacketSize = LARGEST_PACKET_BYTES
        host, port, _ = parse_broker(self.settings.url)
        client.connect(
            host, port, int(self.settings.keepalive_s), properties=properties if version_5 else None
        )
        try:
            socket_of(client).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _await_answer(client, answers)
        except BaseException:
            hang_up(client)
            raise
        return client


class NotUnderstoodError(ConnectionError):
    """The broker may not speak this version of MQTT."""


def _await_answer(client: Client, answers: list[Any]) -> None:
    deadline_s = monotonic() + ANSWER_WITHIN_S
    while not answers and client.socket():
        if not readable(client, deadline_s - monotonic()):
            raise TimeoutError("the broker does not answer")
        client.loop_read()
    if not answers or answers[0] == "Unsupported protocol version":
        raise NotUnderstoodError("the broker hung up; check the port, TLS and the client certificate")
    if answers[0].is_failure:
        raise ConnectionError(f"the broker refuses: {answers[0]}")


def socket_of(client: Client) -> Any:
    return client.socket()


def read_one_packet(client: Client) -> None:
    """`loop_read` takes a packet for each message in flight, which in a flood outlasts a cycle."""
    if (outcome := client._packet_read()) > 0:
        client._loop_rc_handle(outcome)


def readable(client: Client, within_s: float = 0.0) -> bool:
    link = socket_of(client)
    # TLS may hold bytes that the kernel has already handed over.
    if hasattr(link, "pending") and link.pending():
        return True
    poller = select.poll()
    poller.register(link, select.POLLIN)
    return bool(poller.poll(max(within_s, 0.0) * 1e3))


def hang_up(client: Client) -> None:
    if link := client.socket():
        link.close()
