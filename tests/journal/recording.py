"""A small plant whose controller keeps a journal, stepped as the daemon steps it."""

import random

from edgectl.journal.writer import Journal
from tests.core.rig import Rig
from tests.helpers import eventually

TANK = """
[controller]
name = "tank"
cycle = "1s"

[devices.rio]
url = "modbus+tcp://127.0.0.1:5020"

[inputs.level]
device = "rio"
register = "input:0"
type = "float32"
unit = "m3"
valid = [0, 50]

[blocks.loop]
kind = "pid"
pv = "level"
setpoint = 30.0
gain = 4.0
integral_time = "20s"
action = "reverse"

[outputs.valve]
device = "rio"
register = "holding:0"
type = "float32"
source = "loop"
limits = [0, 100]
max_rate = 5.0
safe = 0
start = "auto"

[alarms.high]
signal = "level"
high = 33
"""


def noisy_inputs(count):
    point = '[inputs.tag{0}]\ndevice = "rio"\nregister = "input:{1}"\ntype = "float32"\n'
    return "".join(point.format(number, 2 + 2 * number) for number in range(count))


class Recording(Rig):
    def __init__(self, folder, text=TANK, files=None, run=1, **journal_options):
        super().__init__(text, files)
        self.config_path, self.state_dir = folder / "tank.toml", folder / "tank.state"
        self.state_dir.mkdir(exist_ok=True)
        self.config_path.write_text(text)
        self.journal = Journal(self.state_dir, self.config.journal, run, **journal_options)
        self.journal.begin(self.controller, "start")
        self.random = random.Random(run)
        self.level = 25.0
        self.rows = []

    def _take_writes(self):
        super()._take_writes()
        self.journal.record(self.frame, self.result)
        self.rows.append(dict(zip(self.controller.table.indices, self.result.values, strict=True)))

    def run(self, cycles):
        for _ in range(cycles):
            self.level += 0.02 * (self.registers["valve"] - 40) + self.random.gauss(0, 0.1)
            noise = {name: self.random.random() for name in self.config.inputs}
            self.step(**{**noise, "level": self.level})
        return self

    def reload(self, text):
        new = Rig(text, self.config.source.files)
        new.controller.restore(self.controller.snapshot())
        new.controller.reloaded()
        new.frame.cycle, new.frame.time_s = self.frame.cycle, self.frame.time_s
        self.controller, self.config, self.frame = new.controller, new.config, new.frame
        self.journal.begin(self.controller, "reload")

    def restart(self, run):
        self.close()
        new = Recording.__new__(Recording)
        new.__dict__.update(self.__dict__)
        new.controller = Rig(self.config.source.text, self.config.source.files).controller
        new.controller.restore(self.controller.snapshot())
        new.controller.restarted(None, self.frame.time_s + 1)
        new.frame.cycle = 0
        new.journal = Journal(self.state_dir, self.config.journal, run)
        new.journal.begin(new.controller, "start")
        return new

    def settle(self):
        eventually(lambda: not self.journal.backlog_bytes)

    def close(self):
        self.journal.close(within_s=60)
        return self
