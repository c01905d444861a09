"""Wall time of the short commands: those on a controller of 100 to 10,000 tags, and those that need none."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.rig.contenders import commands, running, workplace
from benchmarks.rig.devices import devices
from benchmarks.rig.job import write_job
from benchmarks.table import show
from benchmarks.timing import EDGECTL, cost

TAGS = (100, 1000, 10_000)
BESIDE_THE_DAEMON = {
    "status": [],
    "set": ["b3.setpoint", "51"],
    "mode": ["valve0", "auto"],
    "ack": [],
    "shelve": ["high", "1min"],
    "read": [],
    "reload": [],
}


def wall_s(*words, folder=None, repeats=3):
    return cost(EDGECTL, *words, folder=folder, repeats=repeats).wall_s


def on_a_controller(tags):
    with workplace() as (folder, broker), devices(1, tags, 0.0) as field:
        write_job(folder, field.ports, tags, 0.1, broker.port)
        config = folder / "job.toml"
        with running(commands(folder)["edgectl"], field):
            times_s = {verb: wall_s(verb, config, *more) for verb, more in BESIDE_THE_DAEMON.items()}
        return times_s | {
            "check": wall_s("check", config),
            "safe": wall_s("safe", config),
            "read, with no daemon": wall_s("read", config),
            "probe": wall_s("probe", f"modbus+tcp://127.0.0.1:{field.ports[0]}", "input:0"),
        }


def by_themselves(folder):
    yield "python -c pass", cost(sys.executable, "-c", "pass", repeats=3).wall_s
    for line in ("--help", "unit", "schema config", "hil run --list"):
        yield line, wall_s(*line.split())
    for line in ("init sugar_pan pan", "check pan/sugar_pan.toml", "demo --duration 0s"):
        yield line, wall_s(*line.split(), folder=folder, repeats=1)
    # A name of its own, as a user may be serving the pan just now.
    config = folder / "pan/sugar_pan.toml"
    config.write_text(config.read_text().replace('"pan1"', '"benchmark"'))
    serve = ["hil", "serve", "sugar_pan", "--free-ports", "--json", "--config", config]
    yield "hil serve --duration 0s", wall_s(*serve, "--duration", "0s", repeats=1)
    with subprocess.Popen([EDGECTL, *serve], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            server.stdout.readline()
            yield "hil inject", wall_s("hil", "inject", "--name", "benchmark", "freeze", "volume")
        finally:
            server.terminate()


def main():
    sizes = [on_a_controller(tags) for tags in TAGS]
    rows = [[verb, *(size[verb] for size in sizes)] for verb in sizes[0]]
    show("Commands, s, at a 100 ms cycle", ["", *(f"{tags:,} tags" for tags in TAGS)], rows)
    with TemporaryDirectory() as folder:
        show("Other commands", ["", "s"], list(by_themselves(Path(folder))))


if __name__ == "__main__":
    main()
