"""How fast the bench runs: each plant in virtual time and over the wire, and all the shipped scenarios."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.table import show
from edgectl.config.load import load_config
from hil.bench import Bench
from hil.catalog import find_plant, find_scenarios, shipped_plants
from hil.live.lockstep import WireBench
from hil.virtual import VirtualBench

CYCLES = 2000
WIRE_CYCLES = 300


def times_real_time(bench: Bench, cycles: int) -> float:
    with bench:
        bench.step()
        started_s = time.perf_counter()
        for _ in range(cycles):
            bench.step()
        return cycles * bench.cycle_s / (time.perf_counter() - started_s)


def plant_row(name: str) -> list[object]:
    plant_type = find_plant(name)
    config = load_config(plant_type.config_path())
    # By default the pan would stand idle after one strike.
    options = {"strikes": 100} if name == "sugar_pan" else {}
    runs = ((VirtualBench, CYCLES), (VirtualBench, 10 * CYCLES), (WireBench, WIRE_CYCLES))
    speeds = [times_real_time(level(plant_type(1, **options), config), cycles) for level, cycles in runs]
    return [name, config.controller.cycle_s, *speeds]


def command_s(*options: str) -> float:
    with TemporaryDirectory() as folder:
        started_s = time.perf_counter()
        words = [Path(sys.executable).with_name("edgectl"), "hil", "run", *options]
        subprocess.run(words, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started_s


def main() -> None:
    header = ["Plant", "Cycle, s", f"Virtual, {CYCLES:,} cycles", f"Virtual, {10 * CYCLES:,} cycles", "Wire"]
    show("The bench, in times real time", header, map(plant_row, shipped_plants()))
    rows = [["with JUnit and HTML reports", command_s()], ["with no files", command_s("--no-files")]]
    show(f"edgectl hil run: {len(find_scenarios())} shipped scenarios", ["Run", "Seconds"], rows)


if __name__ == "__main__":
    main()
