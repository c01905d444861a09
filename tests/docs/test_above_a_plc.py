"""The files and commands of docs/above-a-plc.md: the real daemon and OPC UA, on a clock that never waits."""

import csv
import os
import re
import shlex
import subprocess
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from edgectl.cli.main import main
from edgectl.config.load import load_config
from edgectl.runtime.clock import Clock
from edgectl.runtime.daemon import Daemon
from firmware_io.schema import parse_duration
from hil.catalog import find_plant
from hil.interactive.server import Server
from hil.sim.recording import EPOCH_S
from tests.helpers import eventually, free_port

PAGE = Path(__file__).parents[2] / "docs" / "above-a-plc.md"


class NeverLate(Clock):
    def begin_cycle(self, frame):
        self.due_s = self.now()
        began_s = super().begin_cycle(frame)
        frame.wall_s, self.due_s, self.read_deadline_s = EPOCH_S + frame.time_s, 0.0, began_s + 30
        return began_s


class SteppedPlant:
    """`hil serve`, with a plant that moves when the daemon has finished a cycle."""

    def __init__(self, name, config, held, pool):
        self.server = Server(find_plant(name)(seed=1), load_config(Path(config)), None, free_ports=False)
        held.enter_context(self.server.opened())
        self.bench, self.turn, self.hurry_until_s = self.server.bench, threading.Lock(), 0.0
        stopping = threading.Event()
        held.callback(pool.submit(self._serve, stopping).result)
        held.callback(stopping.set)

    def _serve(self, stopping):
        while not stopping.is_set():
            with self.turn:
                self.bench.loop.run(0.0)
            self.bench.loop._selector.select(0.01)

    def step(self):
        with self.turn:
            self.server.injector.tick()
            self.bench.advance()
        time.sleep(0.05 * (self.bench.time_s >= self.hurry_until_s))


class HastyDaemon(Daemon):
    def __init__(self, config, plant):
        super().__init__(config, config.with_suffix(".state"), clock=NeverLate())
        self.plant = plant

    def make_scanner(self, config):
        scanner = super().make_scanner(config)
        scanner.excuse_stalls()
        return scanner

    def serve(self):
        try:
            self.start()
            while not self.stop_reason:
                self.cycle()
                self.rest()
                while self.scanner.busy_devices() and not self.stop_reason:
                    self.scanner.poller.serve(now := time.monotonic(), now + 0.01)
                self.plant.step()
        finally:
            self.close()


def steps():
    name, page = f"dryer-{os.getpid()}", PAGE.read_text("utf-8").replace(":4840", f":{free_port()}")
    page = page.replace('name = "dryer"', f'name = "{name}"').replace("--name dryer", f"--name {name}")
    page = page.replace("heartbeat =", 'timeout = "30s"\nheartbeat =')
    for language, text in re.findall(r"```(python|toml|sh)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            yield from text.replace("\\\n", "").splitlines()
        else:
            with Path(text.partition("\n")[0].split()[-1]).open("a", encoding="utf-8") as file:
                file.write(text)


def follow(held, pool):
    plant = daemon = running = None
    for line in steps():
        match shlex.split(line):
            case ["edgectl", "hil", "serve", name, "--config", config, "&"]:
                plant = SteppedPlant(name, config, held, pool)
            case ["edgectl", "run", config, "&"]:
                daemon = HastyDaemon(Path(config).absolute(), plant)
                running = pool.submit(daemon.serve)
                held.callback(running.result)
                held.callback(setattr, daemon, "stop_reason", "the tutorial is over")
            case ["sleep", duration] if daemon:
                plant.hurry_until_s = plant.bench.time_s + parse_duration(duration.replace("m", "min"))
                eventually(lambda: running.done() or plant.bench.time_s >= plant.hurry_until_s)  # noqa: B023
                assert not running.done(), running.exception()
                cycle = daemon.frame.cycle
                eventually(lambda: daemon.view.health["journal"]()["stored_cycles"] >= cycle)  # noqa: B023
            case ["sleep", _]:
                pass
            case ["edgectl", *arguments, ">", path]:
                with Path(path).open("w", encoding="utf-8") as file, redirect_stdout(file):
                    run(arguments)
            case ["edgectl", "train" | "export", *_] as words:
                with plant.turn:  # The plant's time does not depend on how long these take.
                    run(words[1:])
            case ["edgectl", *arguments]:
                run(arguments)
            case _:
                subprocess.run(line, shell=True, check=True)
    return plant.bench.plant, daemon


def run(arguments):
    try:
        assert not main(arguments, standalone_mode=False)
    except SystemExit as end:
        assert not end.code, arguments


def last_minutes(name):
    rows = list(csv.DictReader(Path(name).read_text("utf-8").splitlines()))[-90:]
    keys = "moisture", "analyser", "mpc", "mpc.error", "air_setpoint"
    return {key: np.array([float(row[key]) for row in rows]) for key in keys}


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_the_tutorial_leads_from_shadow_to_auto_and_back_to_the_plc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(2) as pool, ExitStack() as held:
        plant, daemon = follow(held, pool)
    assert len(tomllib.loads(Path("probed.toml").read_text("utf-8"))["inputs"]) == 8
    assert daemon.controller.config.devices["plc"].security == "encrypt"
    assert daemon.scanner.health()["plc"]["disconnects"] == 0
    shadow, auto = last_minutes("shadow.csv"), last_minutes("auto.csv")
    assert np.abs(shadow["moisture"] - shadow["analyser"]).mean() < 0.1
    assert (
        set(shadow["mpc"]) == {2} and shadow["mpc.error"].max() < 1 and set(shadow["air_setpoint"]) == {120}
    )
    assert set(auto["mpc"]) == {3} and abs(auto["analyser"].mean() - 8) < 0.15
    assert auto["air_setpoint"].mean() > 122
    assert plant.demand["air_setpoint"] == 120
    assert {alarm["name"] for alarm in daemon.controller.alarms.summary()} <= {"moisture.range"}
    assert not main(["replay", "dryer.toml"], standalone_mode=False)
