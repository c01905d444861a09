"""The journal's cost to the loop, and the speed of export, replay and report."""

import json
import sqlite3
import sys
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.table import show
from benchmarks.timing import COST_HEADER, EDGECTL, Cost, cost
from edgectl.config.load import parse_config
from edgectl.config.source import ConfigSource
from edgectl.core.controller import Controller
from edgectl.core.frame import Frame, Result
from edgectl.journal.chunks import compress
from edgectl.journal.reader import Reader
from edgectl.journal.writer import Journal
from edgectl.runtime.realtime import SWITCH_INTERVAL_S
from firmware_io.quality import GOOD, WRITTEN
from hil.sim.journal import BenchJournal, JournalFolder

PACED_CYCLES, PERIOD_S = 1200, 0.002
RECORDED_CYCLES = 8192
DAY_S = 86400

HEAD = """
[controller]
name = "benchmark"
cycle = "1s"
[devices.rio]
url = "modbus+tcp://127.0.0.1:5020"
[blocks.batch]
kind = "sequence"
auto_start = true
repeat = true
phases = [{ name = "fill", min_time = "1000s" }, { name = "boil", min_time = "3095s" }]
[blocks.quality]
kind = "statistics"
input = "tag0"
lower_spec = 48
upper_spec = 52
[alarms.high]
signal = "tag0"
high = 51.4
"""
INPUT = '[inputs.tag{0}]\ndevice = "rio"\nregister = "input:{0}"\nscale = 0.01\nvalid = [0, 100]\n'
LOOP = """
[blocks.loop{0}]
kind = "pid"
pv = "tag{0}"
setpoint = 50.0
gain = 2.0
integral_time = "60s"
action = "reverse"
[outputs.valve{0}]
device = "rio"
register = "holding:{0}"
scale = 0.01
source = "loop{0}"
limits = [0, 100]
safe = 0
start = "auto"
"""
# What an engineer would do without `edgectl report`: far fewer figures, and no chart.
PANDAS_REPORT = """
import sys, pandas
table = pandas.read_csv(sys.argv[1], parse_dates=["time"])
for number in range(8):
    error = table[f"tag{number}"] - table[f"loop{number}.setpoint"]
    valve = table[f"valve{number}"]
    print(error.abs().mean(), error.std(), valve.diff().abs().sum(), valve.isin([0, 100]).mean())
print(table.groupby("batch.batch").tag0.agg(["mean", "std"]))
"""
Recorder = Callable[[Frame, Result], object]


class Plant:
    """Eight loops among noisy 16-bit readings."""

    def __init__(self, tags: int) -> None:
        tables = [*map(INPUT.format, range(tags)), *map(LOOP.format, range(8))]
        self.controller = Controller(parse_config(ConfigSource(HEAD + "".join(tables))))
        self.frame = self.controller.new_frame()
        self.frame.quality[:] = bytes([GOOD]) * (tags + 8)
        self.frame.output_status[:] = bytes([WRITTEN]) * 8
        self.values, self.sampled_s = np.frombuffer(self.frame.values), np.frombuffer(self.frame.sampled_s)
        self.demands = array("d", [50.0]) * 8
        self.tags, self.random = tags, np.random.default_rng(1)

    def step(self) -> Result:
        frame = self.frame
        frame.cycle += 1
        frame.time_s, frame.wall_s = frame.cycle, 1.8e9 + frame.cycle
        self.values[: self.tags] = 0.01 * np.rint(self.random.normal(5000, 50, self.tags))
        self.sampled_s[:] = frame.time_s
        self.values[self.tags :] = np.nan_to_num(np.round(self.demands, 2), nan=50.0)
        result = self.controller.step(frame)
        self.demands = result.demands
        return result

    def begun(self, journal: Journal) -> Journal:
        journal.begin(self.controller, "start")
        return journal


def paced(plant: Plant, record: Recorder) -> list[float]:
    """In µs: `record` at the median and at p99, and lateness of the next cycle at p99."""
    costs_s, lateness_s = [], []
    for _ in range(PACED_CYCLES):
        result = plant.step()
        began_s = time.perf_counter()
        record(plant.frame, result)
        costs_s.append(time.perf_counter() - began_s)
        due_s = time.perf_counter() + PERIOD_S
        time.sleep(PERIOD_S)
        lateness_s.append(time.perf_counter() - due_s)
    return [
        1e6 * float(value) for value in (*np.percentile(costs_s, [50, 99]), np.percentile(lateness_s, 99))
    ]


def recording(tags: int) -> list[list[object]]:
    with TemporaryDirectory() as name, (Path(name) / "log.jsonl").open("w") as log:
        plant = Plant(tags)
        names = list(plant.controller.table.indices)
        with closing(plant.begun(Journal(Path(name), plant.controller.config.journal, 1))) as journal:
            ours = paced(plant, journal.record)
        size_bytes = (Path(name) / "journal.sqlite").stat().st_size

        def json_line(frame: Frame, result: Result) -> None:
            print(json.dumps(dict(zip(names, result.values, strict=True))), file=log, flush=True)

        plain = paced(plant, json_line)
        return [
            [tags, "journal", *ours, size_bytes // PACED_CYCLES],
            [tags, "a JSON line of the values", *plain, log.tell() // PACED_CYCLES],
            [tags, "nothing", *paced(plant, lambda frame, result: None), 0],
        ]


def lengthen(folder: Path, days: int) -> None:
    """Repeat the recorded cycles and events with later times, which is much quicker than running them."""
    chunks = list(Reader(folder).chunks(until=(1, RECORDED_CYCLES)))
    with closing(sqlite3.connect(folder / "journal.sqlite")) as connection, connection:
        [(last, events)] = connection.execute(
            "SELECT max(last_cycle), (SELECT max(seq) FROM events) FROM chunks"
        )
        for shift in range(last, days * DAY_S, RECORDED_CYCLES):
            for chunk in chunks:
                numbers = chunk.numbers.copy()
                numbers[[0, 2, 3]] += shift
                row = (*numbers[0, [0, -1]].astype(int).tolist(), *numbers[3, [0, -1]].tolist())
                results = compress(numbers.tobytes() + chunk.flags.tobytes())
                connection.execute("INSERT INTO chunks VALUES (1, ?, ?, 1, ?, ?, ?, NULL)", (*row, results))
            events += connection.execute(
                "INSERT INTO events SELECT run, seq + ?1, cycle + ?2, time_s + ?2, wall_s + ?2, "
                "kind, name, state, message, priority FROM events WHERE cycle <= ?3",
                (events, shift, RECORDED_CYCLES),
            ).rowcount


def recorded(folder: Path, cycles: int) -> Path:
    plant = Plant(32)
    folder.mkdir()
    # A loop without pauses outruns the daemon's journal, which would drop cycles and leave fewer to replay.
    journal = BenchJournal(JournalFolder(folder, 0.0), plant.controller.config.journal)
    with closing(plant.begun(journal)):
        for _ in range(cycles):
            journal.record(plant.frame, plant.step())
    return folder


def edgectl(verb: str, folder: Path, *options: object) -> Cost:
    return cost(EDGECTL, verb, "none.toml", "--state-dir", folder, *options)


def reading(top: Path) -> Iterator[list[object]]:
    for cycles in (RECORDED_CYCLES, 10 * RECORDED_CYCLES):
        yield ["replay", f"{cycles:,} cycles", *edgectl("replay", recorded(top / str(cycles), cycles))]
    folder, table, page = top / str(RECORDED_CYCLES), top / "table.csv", top / "report.html"
    for days, verb, path in (
        (1, "export", table),
        (3, "report", page),
        (10, "export", table),
        (31, "report", page),
    ):
        lengthen(folder, days)
        yield [verb, f"{days} d", *edgectl(verb, folder, "-o", path)]
        if days == 10:
            yield ["pandas, on the export", "10 d", *cost(sys.executable, "-c", PANDAS_REPORT, table)]


def main() -> None:
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    with TemporaryDirectory() as name:
        # First, while this process is small.
        show(
            "Reading: 32 inputs and 8 loops at a 1 s cycle",
            ["Job", "Span", *COST_HEADER],
            reading(Path(name)),
        )
    header = ["Inputs", "Recorder", "Median µs", "p99 µs", "Next cycle late, p99 µs", "Bytes a cycle"]
    show("Recording, with 2 ms between cycles", header, [*recording(100), *recording(1000)])


if __name__ == "__main__":
    main()
