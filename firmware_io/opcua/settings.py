"""The keys of an OPC UA server, its inputs and its outputs, and their checks."""

import base64
import re
import uuid
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema, field_validator

from firmware_io.device import Device
from firmware_io.schema import Period
from firmware_io.settings import (
    HeartbeatSettings,
    InputPoint,
    OutputPoint,
    Point,
    Problems,
    RawFormat,
    misplaced,
)
from firmware_io.transport.address import Endpoint

SCHEME = "opc.tcp"
DEFAULT_PORT = 4840
LONGEST_IDENTIFIER = 4096  # As in the specification.
_NODE = re.compile(r"(?:ns=([0-9]{1,5});|nsu=(.+?);)?([isgb])=(.+)", re.DOTALL)


class Node(NamedTuple):
    namespace: int | str  # An index or a URI.
    identifier: int | str | uuid.UUID | bytes

    def __str__(self) -> str:
        lead = f"{'nsu' if isinstance(self.namespace, str) else 'ns'}={self.namespace};" * bool(
            self.namespace
        )
        if isinstance(self.identifier, bytes):
            return f"{lead}b={base64.b64encode(self.identifier).decode()}"
        return f"{lead}{ {int: 'i', str: 's'}.get(type(self.identifier), 'g') }={self.identifier}"


def parse_node(text: object) -> Node:
    """Raises ValueError, saying what is wrong."""
    match = _NODE.fullmatch(text.strip()) if isinstance(text, str) else None
    if match is None or int(match[1] or 0) > 0xFFFF or len(match[4]) > LONGEST_IDENTIFIER:
        raise ValueError('must be a node id such as "nsu=urn:tank;s=Level" or "ns=2;i=1001"')
    index, uri, kind, word = match.groups()
    return Node(uri or int(index or 0), _identifier(kind, word))


def _identifier(kind: str, word: str) -> int | str | uuid.UUID | bytes:
    try:
        if kind == "g":
            return uuid.UUID(word)
        if kind == "b":
            return base64.b64decode(word, validate=True)
    except ValueError:
        raise ValueError(f"must have {'a GUID' if kind == 'g' else 'base64'} after {kind}=") from None
    if kind == "i" and not (re.fullmatch("[0-9]{1,10}", word) and int(word) < 2**32):
        raise ValueError("must have a whole number below 4294967296 after i=")
    return int(word) if kind == "i" else word


NodeText = Annotated[
    Node,
    PlainValidator(parse_node),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "title": "node"}),
]


def _fingerprint(text: str) -> str:
    digits = re.sub(r"[\s:]", "", text).lower()
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError(
            "must be the 64 hex digits of a SHA-256 fingerprint, as `edgectl probe URL` shows it"
        )
    return digits


@lru_cache(maxsize=1024)
def _parse_url(url: str) -> Endpoint:
    wrong = ValueError(f'must have a host and a port from 1 to 65535, as in "{SCHEME}://host:{DEFAULT_PORT}"')
    try:
        parts = urlsplit(url.strip())
        port = DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        raise wrong from None
    if "@" in parts.netloc:
        raise ValueError("must not hold a user or password; give `username` and `password_file`")
    if not (port and re.fullmatch(r"[\w.:%-]{1,253}", parts.hostname or "") and len(url) < 4096):
        raise wrong
    return Endpoint(SCHEME, "", parts.hostname or "", port, 0, "")


class OpcUaSettings(HeartbeatSettings):
    """An OPC UA server."""

    file_keys: ClassVar = ("certificate_file", "key_file", "password_file")

    url: str
    """`opc.tcp://host:4840`, with a path if the server has one."""
    timeout_s: Period = Field(1.0, alias="timeout", le=3600)
    """How long the server may take to answer. A write with a qualified status, such as GoodClamped, counts
    only if it is read back in this time. A stop waits three times as long for a late answer to a write."""
    security: Literal["encrypt", "sign", "none"] = "encrypt"
    """Whether every message is signed and encrypted, only signed, or neither. The first two need
    `server_fingerprint`, `certificate_file` and `key_file`. The policy is the first that the server offers of
    Aes256_Sha256_RsaPss, Basic256Sha256 and Aes128_Sha256_RsaOaep."""
    server_fingerprint: Annotated[str, AfterValidator(_fingerprint)] | None = None
    """The SHA-256 fingerprint of the server's certificate. No other certificate is accepted, and its issuer,
    dates and host name do not matter. If the server gets a new one, the alarm shows its fingerprint."""
    certificate_file: str | None = None
    """Our certificate, in DER or PEM, with an application URI. `edgectl certificate` makes a self-signed one
    with an RSA key of 2,048 bits, dated 30 days back for a PLC whose clock is behind. Paths are relative to
    the config."""
    key_file: str | None = None
    """Its private key, unencrypted."""
    username: str | None = None
    """The user to log in as. By default the session is anonymous."""
    password_file: str | None = None
    """A UTF-8 file whose first line is the password. Even with `security = "none"` it is encrypted for the
    server's certificate, if need be with Basic256 or Basic128Rsa15. Set `server_fingerprint` then too, or any
    server at that address can read it."""
    plain_password: bool = False
    """The password may be sent unencrypted, if the server takes it in no other way."""
    heartbeat: NodeText | None = None
    """A node that counts from 1 to 32767 or as far as its type allows, or toggles if it is Boolean, while an
    output is armed."""
    max_nodes: int = Field(1000, ge=2, le=10_000)
    """The most nodes in one request. The server's own limits on nodes and message size are kept too, and a
    request that it still finds too large is halved until it fits."""

    @field_validator("url")
    @classmethod
    def _is_an_endpoint(cls, url: str) -> str:
        _parse_url(url)
        return url.strip()

    @property
    def endpoint(self) -> Endpoint:
        return _parse_url(self.url)

    @property
    def link(self) -> str:
        return self.endpoint.place

    @property
    def has_heartbeat(self) -> bool:
        return self.heartbeat is not None

    @property
    def login(self) -> object:
        """While a reload leaves this alone, the session goes on."""
        keys = "url", "security", "server_fingerprint", "username", "plain_password", *self.file_keys
        return [getattr(self, key) for key in keys]

    def problems(self) -> Problems:
        unless = 'is required unless security = "none"'
        if self.security == "none":
            yield from misplaced(
                self, ("certificate_file", "key_file"), 'does not apply to security = "none"'
            )
            if not self.username:
                yield from misplaced(self, ("server_fingerprint",), 'protects nothing with security = "none"')
        else:
            if not self.server_fingerprint:
                yield "server_fingerprint", f"{unless}; `edgectl probe {self.url}` shows it"
            if not (self.certificate_file and self.key_file):
                key = "key_file" if self.certificate_file else "certificate_file"
                yield key, f"{unless}; `edgectl certificate` makes one"
        if self.password_file and not self.username:
            yield "password_file", "needs `username`"

    def file_problems(self) -> Problems:
        from firmware_io.opcua.credentials import CredentialError, load_identity, load_password

        try:
            load_password(self.password_file)
            if self.certificate_file and self.key_file:
                load_identity(self.certificate_file, self.key_file)
        except CredentialError as error:
            yield error.args


class NodePoint(Point):
    node: NodeText
    """A namespace by URI or by index, then an identifier: "nsu=urn:tank;s=Level" or "ns=2;i=1001". The
    identifier is `s=` for text, `i=` for a number, `g=` for a GUID or `b=` for base64."""


class OpcUaInput(InputPoint, NodePoint):
    """A variable that holds a number or a Boolean. Its type comes from the server."""

    element: int | None = Field(None, ge=0, le=1_000_000)
    """Take this element of an array; 0 is the first."""
    bit: int | None = Field(None, ge=0, le=63)
    """Take only this bit of a whole number; 0 is the least significant."""


class OpcUaOutput(OutputPoint, NodePoint):
    """A variable that is written in its own type, rounded and saturating."""

    boolean: bool = False
    """The node is a Boolean. It then needs no `limits`, and `safe` may be true or false."""

    @property
    def is_bit(self) -> bool:
        return self.boolean

    @property
    def raw_format(self) -> RawFormat:
        return RawFormat(0, 1, "whole") if self.boolean else RawFormat()

    def target(self, device: OpcUaSettings) -> dict[str, Any]:
        return {"node": str(self.node)}

    def problems(self, device: OpcUaSettings) -> Problems:
        if self.node == device.heartbeat:
            yield "node", "is also the heartbeat of its device"


Server = Device[OpcUaSettings, OpcUaInput, OpcUaOutput]
