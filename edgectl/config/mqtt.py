"""The [mqtt] table."""

import re
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from edgectl.config.sizes import PacketSize
from firmware_io.schema import Period, Settings


class Broker(NamedTuple):
    host: str
    port: int
    tls: bool


def parse_broker(url: str) -> Broker:
    parts = urlsplit(url)
    if "@" in url:
        raise ValueError("must not hold a user or password; give `username` and `password_file`")
    if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.path.strip("/") or parts.query:
        raise ValueError('must be like "mqtt://host:1883", or "mqtts://host:8883" for TLS')
    tls = parts.scheme == "mqtts"
    return Broker(parts.hostname, parts.port or (8883 if tls else 1883), tls)


def _one_topic_level(text: str) -> str:
    if not re.fullmatch(r"[^/+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]{1,200}", text):
        raise ValueError("must be one level of a topic: no '/', '+' or '#'")
    return text


TopicLevel = Annotated[str, AfterValidator(_one_topic_level)]


class SparkplugSettings(Settings):
    """Sparkplug B 3.0 beside the JSON topics, on a second connection. It needs the `sparkplug` extra."""

    group: TopicLevel
    """The group id."""
    node: TopicLevel | None = None
    """The edge node id. Default: the controller's name."""
    primary_host: TopicLevel | None = None
    """The host application to wait for. While it is offline, rows wait in the journal, and after 5 s the
    alarm `system.mqtt` sounds. The minute before an outage is sent again, because a broker is late to notice
    a lost host."""


class BrokerSettings(Settings):
    """How to reach a broker."""

    url: str
    """`mqtt://host:port`, or `mqtts://` for TLS with the broker's certificate and name verified."""
    username: str | None = None
    """The user to log in as."""
    password_file: str | None = None
    """A file whose first line is the password."""
    ca_file: str | None = None
    """The authority that signed the broker's certificate. Default: the system's."""
    certificate_file: str | None = None
    """A client certificate, in PEM."""
    key_file: str | None = None
    """Its private key, unencrypted, if it is not in the same file."""
    keepalive_s: Period = Field(10.0, alias="keepalive", ge=1, le=3600)
    """A broker that stays silent for twice this long counts as gone."""

    @field_validator("url")
    @classmethod
    def _names_a_broker(cls, url: str) -> str:
        parse_broker(url)
        return url

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.ca_file or self.certificate_file) and not parse_broker(self.url).tls:
            raise ValueError("certificates need an mqtts:// url; mqtt:// is not encrypted")
        if self.key_file and not self.certificate_file:
            raise ValueError("`key_file` needs `certificate_file`")
        if self.password_file and not self.username:
            raise ValueError("`password_file` needs `username`")
        return self


class MqttSettings(BrokerSettings):
    """Publishing. Without this table there is none."""

    every_s: Period = Field(1.0, alias="every")
    """The telemetry period, or the cycle if that is longer."""
    commands: bool = False
    """Obey the `command` topic. Whoever may publish there can move valves. A command may have 16 kB. After a
    burst of 200, only 20 a second are accepted."""
    max_packet_bytes: PacketSize | None = Field(None, alias="max_packet_size")
    """The broker's limit, such as "128kB", if it does not announce it. Larger payloads are sent in parts.
    What fits no packet is left out, and the alarm `system.mqtt` names it. Without it, a broker that keeps
    hanging up on large packets but takes those of 64 kB gets that size until a restart, and an event says
    so."""
    sparkplug: SparkplugSettings | None = None
    """Also speak Sparkplug B, on a second connection. Names follow Ignition's rules: a character that it does
    not take becomes `_`, and a name that differs from an earlier one only in case gets `_` at its end. The
    birth has aliases, `engUnit`, `engLow`, `engHigh` and `readOnly`. A reload makes a new birth, and changes
    no alias. `Node Control/Rebirth` is obeyed even without `commands`."""
