"""The pan's whole controller at a 2 ms and a 1 ms period, beside an empty loop.

The clock is sped up, so that the filter and the predictive controller work as often, cycle for cycle, as on
the plant. A recorded strike is played from one Modbus TCP device, because no serial line could keep up.
"""

import os
import threading
import time
from contextlib import suppress

import numpy as np
import structlog

from benchmarks.rig.contenders import workplace
from benchmarks.rig.devices import devices
from benchmarks.table import show
from edgectl.config.load import load_config
from edgectl.core.frame import Command, Frame
from edgectl.runtime.clock import Clock
from edgectl.runtime.daemon import Daemon
from hil.catalog import find_plant
from hil.virtual import VirtualBench

DURATION_S = float(os.environ.get("DURATION_S", 60))
ROUNDS = 3
PRIORITY = 50


class Boiling(Daemon):
    """Starts a strike whenever the recording does, and counts the cycles under predictive control."""

    rows = predictive_cycles = 0

    def rest(self):
        table = self.controller.table
        boiler = table.indices["boiler"]
        self.predictive_cycles += table.values[boiler] == table.infos[boiler].states.index("in control")
        if self.frame.cycle == 1:
            threading.Timer(self.duration_s, self.request_stop).start()
        if self.frame.cycle % self.rows == 1:
            for command in self.restart:
                self.desk.put(command, lambda refusal: None)
        super().rest()


class Unskipping(Clock):
    """Missed slots are counted, but leave the controller's time in step with the recording."""

    def begin_cycle(self, frame):
        now_s = super().begin_cycle(frame)
        frame.time_s = frame.cycle * self.cycle_s
        return now_s


def empty_loop(period_s, duration_s):
    clock, frame, missed = Clock(), Frame.empty(0, 0), 0
    clock.start(period_s, 0.0)
    while frame.time_s < duration_s:
        time.sleep(max(clock.due_s - clock.now(), 0))
        clock.begin_cycle(frame)
        missed += frame.missed_cycles
    return missed


def overrides(config, port, broker):
    inputs = {
        name: {"device": "rio", "register": f"input:{2 * place}", "type": "float32", "valid": point.valid}
        for place, (name, point) in enumerate(config.inputs.items())
    }
    field = {"rio": {"url": f"modbus+tcp://127.0.0.1:{port}", "heartbeat": "holding:110"}}
    controller = {"controller.name": f"bench-{os.getpid()}", "controller.priority": PRIORITY}
    return {"devices": field, "inputs": inputs, "mqtt": {"url": broker.url, "every": "4min"}, **controller}


def daemon_run(path, config, strike, period_s, duration_s):
    with workplace() as (folder, broker), devices(1, strike.shape[1], 0.0, strike) as field:
        speed = config.controller.cycle_s / period_s
        daemon = Boiling(
            path, folder / "state", clock=Unskipping(speed), overrides=overrides(config, *field.ports, broker)
        )
        daemon.rows, daemon.duration_s = len(strike), duration_s
        daemon.restart = [
            Command("set", {"strike.command": word}, "benchmark") for word in ("abort", "start")
        ]
        daemon.restart.append(Command("mode", dict.fromkeys(config.outputs, "auto"), "benchmark"))
        daemon.run()
    return daemon.timing.summary(), daemon.frame.cycle, daemon.predictive_cycles


def main():
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    plant = find_plant("sugar_pan")(1)
    path = plant.config_path()
    config, bench = load_config(path), VirtualBench(plant)
    recording = bench.run(6 * 3600, record=list(config.inputs))
    strike = np.column_stack([recording[name] for name in config.inputs])
    rows = []
    for period_s in (0.002, 0.001):
        runs, empty = [], []
        for _ in range(ROUNDS):
            runs.append(daemon_run(path, config, strike, period_s, DURATION_S / ROUNDS))
            with suppress(PermissionError):
                os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(PRIORITY))
            empty.append(empty_loop(period_s, DURATION_S / ROUNDS))
        cycles, busy = sum(run[1] for run in runs), runs[-1][0]["busy_us"]
        missed = [run[0]["overruns"] for run in runs]
        share = f"{sum(run[2] for run in runs) / cycles:.0%}"
        rows.append([f"{period_s * 1e3:g} ms", cycles, missed, empty, busy["median"], busy["p99"], share])
    header = ["Period", "Cycles", "Missed, by round", "An empty loop's", "Busy µs", "p99", "Under elm_mpc"]
    show("The sugar pan's full cycle", header, rows)


if __name__ == "__main__":
    main()
