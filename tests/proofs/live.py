"""A daemon in a process of its own, and a Modbus device that remembers every write."""

import os
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

PATIENCE_S = 120.0


class Write(NamedTuple):
    wall_s: float
    address: int
    word: int


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self)
        with suppress(OSError, struct.error):
            while True:
                transaction, _, size, unit = struct.unpack(">HHHB", self.rfile.read(7))
                reply = self.server.answer(self.rfile.read(size - 1))
                self.wfile.write(struct.pack(">HHHB", transaction, 0, len(reply) + 1, unit) + reply)
        self.server.connections.discard(self)


class Device(socketserver.ThreadingTCPServer):
    """Holding registers and input registers are the same here."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Connection)
        self.url = f"modbus+tcp://127.0.0.1:{self.server_address[1]}"
        self.words = [0] * 128
        self.writes = []
        self.connections = set()

    def answer(self, request):
        function, address, number = struct.unpack_from(">BHH", request)
        if function in (3, 4):
            return struct.pack(f">BB{number}H", function, 2 * number, *self.words[address : address + number])
        words = [number] if function == 6 else struct.unpack_from(f">{number}H", request, 6)
        self.words[address : address + len(words)] = words
        self.writes += [Write(time.time(), address + step, word) for step, word in enumerate(words)]
        return request[:5]

    def written_to(self, address, since=0):
        return [write.word for write in self.writes[since:] if write.address == address]


@contextmanager
def serving_device():
    with Device() as device:
        threading.Thread(target=device.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield device
        finally:
            device.shutdown()


class Service:
    """Starts commands as systemd would, and listens on its notify socket."""

    def __init__(self, folder, program=(sys.executable, "-m", "edgectl"), environment=os.environ, **options):
        self.log_path = folder / "service.log"
        self.program, self.options = list(program), options
        self.notify_path = folder / "notify"
        self.environment = dict(environment)
        self.listener = self.process = None

    def start(self, *arguments, **variables):
        self.kill()
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notify_path.unlink(missing_ok=True)
        self.listener.bind(str(self.notify_path))
        self.notify_path.chmod(0o666)
        self.listener.settimeout(0.1)
        self.process = self.spawn(
            arguments, {**self.environment, "NOTIFY_SOCKET": str(self.notify_path), **variables}
        )

    def spawn(self, arguments, environment):
        with self.log_path.open("wb") as log:
            command = [*self.program, *map(str, arguments)]
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log, **self.options)

    def hear(self, message):
        """Wait for a notification, and return those that came before it."""
        earlier, deadline_s = [], time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline_s:
            ended = self.process.poll() is not None
            try:
                earlier += self.listener.recv(4096).decode().splitlines()
            except TimeoutError:
                if ended:
                    break
            if message in earlier:
                return earlier[: earlier.index(message)]
        raise AssertionError(f"no {message} came:\n{self.log_path.read_text()[-3000:]}")

    def run(self, *arguments):
        command = [*self.program, *map(str, arguments)]
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_S, **self.options}
        return subprocess.run(command, env=self.environment, **options)

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def close(self):
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.listener.close()


def service(folder, **options):
    return closing(Service(folder, **options))
