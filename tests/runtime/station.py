"""The installed daemon as a subprocess, wired to pymodbus's own server."""

import json
import multiprocessing
import os
import secrets
import signal
import subprocess
from contextlib import suppress

from edgectl import user_code
from edgectl.cli.main import main
from edgectl.runtime.commands.client import NotRunningError, request
from tests.helpers import edgectl, eventually
from tests.rack import Rack

CONFIG = """
[controller]
name = "NAME"
cycle = "20ms"

[devices.rio]
url = "modbus+tcp://127.0.0.1:PORT"
timeout = "2s"

[inputs.level]
device = "rio"
register = "holding:0"
unit = "m3"
valid = [0, 100]

[inputs.remote]
device = "rio"
register = "holding:1"

[blocks.wanted]
kind = "setting"
value = 60
limits = [0, 100]

[outputs.valve]
device = "rio"
register = "holding:10"
unit = "%"
source = "wanted"
limits = [10, 90]
safe = 5
start = "auto"

[outputs.spare]
device = "rio"
register = "holding:20"
source = "wanted"
limits = [0, 100]
safe = 7

[interlocks.high_level]
when = "level > 80"
outputs = ["valve"]
"""
LEVEL, REMOTE, VALVE, SPARE = 0, 1, 10, 20


class Station:
    def __init__(self, folder):
        self.rack = Rack(size=32)
        self.rack.registers[LEVEL], self.rack.registers[VALVE], self.rack.registers[SPARE] = 30, 40, 41
        self.name = f"test-{secrets.token_hex(4)}"
        self.path = folder / "station.toml"
        self.state_dir = folder / "station.state"
        self.log_path = folder / "log"
        self.path.write_text(CONFIG.replace("NAME", self.name).replace("PORT", str(self.rack.port)))
        self.process = None

    def edit(self, old, new):
        text = self.path.read_text()
        assert old in text
        self.path.write_text(text.replace(old, new, 1))

    def append(self, text):
        self.path.write_text(self.path.read_text() + text)

    def launch(self, **options):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(["edgectl", "run", self.path], **{"stderr": log, **options})

    def start(self, cycles=3, **options):
        self.launch(**options)
        eventually(lambda: self._has_cycled(cycles))

    def _has_cycled(self, cycles):
        assert self.process.poll() is None, self.log_path.read_text()
        with suppress(NotRunningError):
            return self.status()["cycle"] >= cycles

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        if self.process and self.process.poll() is None:
            self.kill()
        self.rack.close()

    def cli(self, verb, *arguments):
        return edgectl(verb, self.path, *arguments)

    def status(self):
        return request(self.state_dir, {"verb": "status"})

    def output(self, name="valve"):
        return self.status()["outputs"][name]

    def alarms(self):
        return {alarm["name"]: alarm for alarm in self.status()["alarms"]}

    def cycles(self, count):
        until = self.status()["cycle"] + count
        eventually(lambda: self.status()["cycle"] >= until)

    def reaches(self, address, value):
        eventually(lambda: self.rack.registers[address] == value)

    def log(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]


class ForkedStation(Station):
    """Its daemon is a real process too, but is forked from one that has already done the imports."""

    def launch(self, hung_after_s=user_code.HUNG_AFTER_S, **options):
        if options:  # Another environment or stream needs a start from the beginning.
            super().launch(**options)
            return
        self.log_path.touch()
        self.process = ForkedDaemon(self.path, self.log_path, hung_after_s)


class ForkedDaemon:
    """As much of a Popen as a Station uses."""

    def __init__(self, *arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["pytest", __name__, "edgectl.runtime.daemon"])
        self._process = context.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, within_s):
        self._process.join(within_s)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("edgectl run", within_s)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(config_path, log_path, hung_after_s):
    user_code.HUNG_AFTER_S = hung_after_s
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND), 2)
    main(["run", str(config_path)])
