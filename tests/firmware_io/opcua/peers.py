"""Two independent OPC UA servers in processes of their own, and a relay that can watch or break the wire."""

import atexit
import json
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from firmware_io.opcua.credentials import fingerprint, make_identity
from tests.firmware_io.rig import Wire
from tests.helpers import free_port

URI, OTHER_URI = "urn:tank", "urn:other"
PASSWORD = "pässword 1"
INTEGERS = ("SByte", "Byte", "Int16", "UInt16", "Int32", "UInt32", "Int64", "UInt64")
VARIABLES = {kind: (kind, 0) for kind in INTEGERS} | {
    "Boolean": ("Boolean", False),
    "Float": ("Float", 0.0),
    "Double": ("Double", 0.0),
    "ReadOnly": ("Double", 5.0),
    "Text": ("String", "no number"),
    "Array": ("Float", [1.5, 2.5, 3.5]),
    **{f"Tag{number}": ("Float", number + 0.5) for number in range(60)},
}


def node(name):
    return f"nsu={URI};s={name}"


@cache
def files():
    """The folder with each side's certificate and key, and the password."""
    held = tempfile.TemporaryDirectory(prefix="edgectl-opcua-")
    atexit.register(held.cleanup)
    folder = Path(held.name)
    for name in ("server", "client", "stranger"):
        identity = make_identity(name, 1)
        (folder / f"{name}.der").write_bytes(identity.der)
        (folder / f"{name}.pem").write_text(ssl.DER_cert_to_PEM_cert(identity.der))
        (folder / f"{name}.key").write_bytes(identity.key_pem)
    for store in ("pki", "users"):  # node-opcua would make a key for each.
        (folder / store / "own/private").mkdir(parents=True)
        (folder / store / "own/private/private_key.pem").write_bytes((folder / "server.key").read_bytes())
    (folder / "password").write_text(PASSWORD + "\n", encoding="utf-8")
    return folder


class Server:
    def __init__(self, kind, command=(), variables=VARIABLES, only=""):
        """`only` limits asyncua's security policies to those whose names end so."""
        self.kind, self.port, folder = kind, free_port(), files()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self._variables, self._changed = variables, set()
        options = {
            "port": self.port,
            "only": only,
            "folder": str(folder),
            "certificate": str(folder / "server.der"),
            "certificate_pem": str(folder / "server.pem"),
            "key": str(folder / "server.key"),
            "trusted": str(folder / "client.der"),
            "uri": f"urn:{socket.gethostname()}:server",
            "password": PASSWORD,
            "namespaces": [URI, OTHER_URI],
            # A client that mixes up the namespaces finds these.
            "variables": {URI: variables, OTHER_URI: {"Double": ("Double", 66.0), "Int16": ("Int16", 66)}},
        }
        script = Path(__file__).with_name("node_server.js" if command else "asyncua_server.py")
        words = [*(command or [sys.executable]), script, json.dumps(options)]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._answer()

    def _answer(self):
        for line in self.process.stdout:
            if line.startswith("="):
                return json.loads(line[1:])
        raise AssertionError(f"{self.kind}'s server has stopped")

    def order(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        return self._answer()

    def set(self, name, value, status="Good", is_kept=False):
        self._changed.add(name)
        self.order("set", URI, name, value, status, is_kept)

    def get(self, name):
        return self.order("get", URI, name)

    def reset(self):
        for name in self._changed | {"Double", "Int16"}:
            self.set(name, self._variables[name][1])
        self._changed.clear()

    def device(self, security="encrypt", **keys):
        folder = files()
        secure = {
            "server_fingerprint": fingerprint((folder / "server.der").read_bytes()),
            "certificate_file": str(folder / "client.der"),
            "key_file": str(folder / "client.key"),
        }
        return (
            {"url": self.url, "security": security, "timeout": "5s"}
            | (secure if security != "none" else {})
            | keys
        )

    def close(self):
        self.process.kill()
        self.process.communicate()


_servers = {}


def shared_server(kind, command=()):
    """A server takes seconds to start, so the tests of a process share one."""
    if kind not in _servers:
        _servers[kind] = Server(kind, command)
        atexit.register(_servers[kind].close)
    _servers[kind].reset()
    return _servers[kind]


class Relay:
    """It carries one connection at a time. `to_client` may change what the server sends."""

    def __init__(self, port, stack):
        self.wire, self._port = Wire(), port
        self.url = f"opc.tcp://127.0.0.1:{self.wire.port}"
        self.heard, self.is_stuck, self.to_client = b"", False, lambda data: data
        self._server, self._connections = None, 0
        stack.callback(self.wire.close)
        stack.callback(self._hang_up)

    def _hang_up(self):
        if self._server:
            self._server.close()
        self._server = None

    def serve(self):
        if self.is_stuck:
            return
        data = self.wire.read()
        if self.wire.fd is None or self.wire.connections != self._connections:
            self._hang_up()
        if self.wire.fd is None:
            return
        self.heard += data
        try:
            if self._server is None:
                self._connections = self.wire.connections
                self._server = socket.create_connection(("127.0.0.1", self._port))
                self._server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._server.sendall(data)
            with suppress(BlockingIOError):
                if not (reply := self._server.recv(65536, socket.MSG_DONTWAIT)):
                    raise ConnectionResetError
                self.wire.write(self.to_client(reply))
        except OSError:
            self.wire.hang_up()
