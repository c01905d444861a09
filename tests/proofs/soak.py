"""The sugar pan's whole controller over sockets and ptys, under faults, watched for leaks.

python -m tests.proofs.soak --cycles 1000000
"""

import json
import random
import shutil
import sys
import time
from collections import Counter
from contextlib import ExitStack
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import click

from edgectl.config.load import load_config
from edgectl.runtime.commands.client import request
from hil.interactive.starter import Starter
from hil.levels.served import DevicesAlone
from hil.plants.sugar_pan import SugarPan
from hil.sim.faults import Upset
from hil.sim.injector import Injector
from tests.helpers import edgectl, eventually
from tests.proofs.live import service
from tests.telemetry.broker import Mosquitto

SPEED = 50
CYCLE = "5ms"  # At that speed it never rests, and a link's exchange may last several cycles.
LOOKS = 60
DEVICE_FAULTS = [
    *({"fault": name, "share": 0.3} for name in ("loss", "corruption", "late_reply")),
    *({"fault": name} for name in ("exception", "half_open", "unplugged", "reboot")),
    {"fault": "delay", "delay": "20ms"},
]
SENSOR_FAULTS = [{"fault": "dropout"}, {"fault": "freeze"}, {"fault": "spike", "size": 20.0}]
# `edgectl run`, but faster than the clock.
LAUNCHER = """
import json, sys
from edgectl.runtime.daemon import Daemon
from edgectl.runtime.logs import configure_logs
configure_logs()
Daemon(sys.argv[1], sys.argv[2], float(sys.argv[3]), overrides=json.loads(sys.argv[4])).run()
"""


class Footprint(NamedTuple):
    cycle: int
    memory_kib: int
    descriptors: int
    threads: int


class Soak:
    def __init__(self, stack, seed):
        self.random, self.counts = random.Random(seed), Counter()
        self.config = config = load_config(SugarPan.config_path())
        self.bench = stack.enter_context(DevicesAlone(SugarPan(seed), config))
        self.injector = Injector(self.bench)
        folder = self.bench.folder
        self.broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder)
        stack.callback(self.broker.close)
        # It starts out down, because SQLite keeps one more descriptor from the first backfill on.
        self.broker.close()
        starter = Starter(SugarPan)
        starter.add_armed_config(self.bench.urls, self.broker.url)
        starter.write(folder / "controller")
        self.config_path, self.state_dir = folder / "controller" / starter.config_path.name, folder / "state"
        overrides = {
            "controller.name": f"soak-{self.broker.port}",
            "controller.cycle": CYCLE,
            "journal.max_size": "20MB",
        }
        overrides |= {f"inputs.{name}.stale_after": "30s" for name in config.inputs}
        overrides |= {f"devices.{name}.poll": "1s" for name in config.devices if name != "rio"}
        self.daemon = stack.enter_context(service(folder, program=[sys.executable, "-c", LAUNCHER]))
        self.daemon.start(self.config_path, self.state_dir, SPEED, json.dumps(overrides))
        self.daemon.hear("READY=1")
        self.cycle = 0

    def ask(self, verb, targets=None):
        return request(self.state_dir, {"verb": verb, "targets": targets or {}})

    def step(self):
        """The plant moves on, and its valves hold only what they may."""
        time.sleep(self.bench.cycle_s / SPEED)
        self.injector.tick()
        self.bench.step()
        self.status = self.ask("status")
        self.cycle = self.status["cycle"]
        for name, output in self.config.outputs.items():
            value, safe = self.bench.plant.demand[name], 0 if output.safe == "hold" else output.safe
            low, high = min(output.bounds[0], safe, 0), max(output.bounds[1], safe)
            assert isfinite(value) and low <= value <= high, (name, value)

    def run_until(self, cycle):
        actions = [self.fail_device, self.fail_sensor, self.operate, self.flip_broker, self.reload]
        # On a quick machine a short run's cycles could pass before any fault.
        enough_faults = self.counts["device faults"] + 2
        while self.cycle < cycle or self.counts["device faults"] < enough_faults:
            self.step()
            if self.random.random() < 0.3:
                self.random.choices(actions, [8, 4, 10, 1, 1])[0]()

    def fail_device(self):
        self._inject(self.random.choice(DEVICE_FAULTS), device=self.random.choice(list(self.config.devices)))

    def fail_sensor(self):
        self._inject(self.random.choice(SENSOR_FAULTS), sensor=self.random.choice(list(self.config.inputs)))

    def _inject(self, fault, **target):
        upset = Upset.model_validate({**fault, **target, "for": f"{self.random.choice([5, 20, 60])}s"})
        if not any(self.injector.problems(upset)):
            self.injector.begin(upset)
            self.counts[f"{next(iter(target))} faults"] += 1

    def operate(self):
        tripped = [name for name, output in self.status["outputs"].items() if output["mode"] != "auto"]
        commands = [("mode", {name: "auto"}) for name in tripped]
        commands += [("ack", {}), ("set", {"strike.command": self.random.choice(["start", "restart"])})]
        for command in commands:
            self.counts["commands done" if self.ask(*command)["ok"] else "commands refused"] += 1
        self.counts["trips cleared or tried"] += len(tripped)

    def flip_broker(self):
        if self.broker.process.poll() is None:
            self.counts["broker outages"] += 1
            self.broker.close()
        else:
            self.broker.start()

    def reload(self):
        answer = self.ask("reload")
        assert answer["ok"], answer
        self.counts["reloads"] += 1

    def footprint(self):
        """With the faults gone and every link up, so that two of them can be compared."""
        self.injector.clear()
        if self.broker.process.poll() is not None:
            self.broker.start()

        def recovered():
            self.step()
            standing = [
                one["name"] for one in self.status["alarms"] if one["state"] in ("active", "acknowledged")
            ]
            mqtt = self.status["mqtt"]["json"]
            faults = [name for name in standing if name.startswith(("device.", "system."))]
            return mqtt["connected"] and not mqtt["backfilling"] and not faults

        eventually(recovered, 120)
        # A client's thread and socket outlive its answer, and the thread that reads missed events from the
        # journal waits a second for it. What leaks is there at every look.
        process = Path(f"/proc/{self.daemon.process.pid}")
        looks = []
        for _ in range(LOOKS):
            time.sleep(0.03)
            looks.append([len(list((process / part).iterdir())) for part in ("fd", "task")])
        memory = next(
            line for line in (process / "status").read_text().splitlines() if line.startswith("VmRSS")
        )
        return Footprint(self.cycle, int(memory.split()[1]), *map(min, zip(*looks, strict=True)))


def soak(cycles, looks, seed, progress=lambda footprint: None):
    """The daemon's footprint after each equal part of the run, and counts of what happened."""
    with ExitStack() as stack:
        run, footprints = Soak(stack, seed), []
        for look in range(1, looks + 1):
            run.run_until(cycles * look // looks)
            footprints.append(run.footprint())
            progress(footprints[-1])
        run.counts["replies from devices"] = sum(one["replies"] for one in run.status["devices"].values())
        run.counts["cycles dropped by the journal"] = run.status["journal"]["dropped_cycles"]
        assert run.daemon.stop() == 0, run.daemon.log_path.read_text()[-3000:]
        replay = edgectl("replay", run.config_path, "--state-dir", run.state_dir, "--json")
        assert replay.exit_code == 0, replay.output
        run.counts["cycles replayed"] = json.loads(replay.stdout)["cycles"]
        return footprints, run.counts


@click.command()
@click.option("--cycles", default=1_000_000, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(cycles, seed):
    (early, *_, last), counts = soak(cycles, 20, seed, click.echo)
    for name, count in sorted(counts.items()):
        click.echo(f"{count:10,}  {name}")
    click.echo(f"Memory changed by {last.memory_kib / early.memory_kib - 1:+.1%}.")
    if (
        last.memory_kib > 1.05 * early.memory_kib
        or last.descriptors > early.descriptors
        or last.threads > early.threads
    ):
        raise SystemExit("The daemon leaks.")


if __name__ == "__main__":
    main()
