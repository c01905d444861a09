"""Running a contender as its users would, as a process, and measuring it from outside."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import EDGECTL
from tests.telemetry.broker import Mosquitto

SETTLE_S = 1.0


class Figures(NamedTuple):
    latency_us: float
    latency_p99_us: float
    cpu_us: float  # A cycle, over all threads.
    memory_mib: float
    start_s: float


@contextmanager
def workplace():
    """A folder and a broker."""
    with tempfile.TemporaryDirectory() as name:
        program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
        with closing(Mosquitto(program or sys.exit("this benchmark needs mosquitto"), Path(name))) as broker:
            yield Path(name), broker


def commands(folder):
    return {
        "plain script": [sys.executable, Path(__file__).with_name("plain.py"), folder],
        "edgectl": [EDGECTL, "run", folder / "job.toml"],
        "I/O alone": [sys.executable, Path(__file__).with_name("bare.py"), folder],
    }


@contextmanager
def running(command, devices=None):
    """The process, once it has made its first read."""
    if devices:
        devices.take()
    deadline_s = time.monotonic() + 60
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while devices and not devices.take()[0]:
                if process.poll() is not None or time.monotonic() > deadline_s:
                    sys.exit(f"{command} never read its device")
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()


def cpu_s(process):
    """The clock's number is made as clock_getcpuclockid makes it."""
    return time.clock_gettime(~process.pid << 3 | 2)


def measure(command, devices, duration_s):
    began_s = time.monotonic()
    with running(command, devices) as process:
        start_s = time.monotonic() - began_s
        time.sleep(SETTLE_S)
        devices.take()
        used_s = cpu_s(process)
        time.sleep(duration_s)
        used_s, (cycles, latencies_s) = cpu_s(process) - used_s, devices.take()
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    ordered_us = sorted(1e6 * one for one in latencies_s) or [0.0]
    median_us, p99_us = (ordered_us[int(share * len(ordered_us))] for share in (0.5, 0.99))
    return Figures(median_us, p99_us, 1e6 * used_s / cycles, pages / 256, start_s)


def compare(contenders, devices, duration_s=4.0, rounds=3):
    """The median of each figure, over rounds in which the contenders take turns."""
    runs = [
        {name: measure(one, devices, duration_s) for name, one in contenders.items()} for _ in range(rounds)
    ]
    return {
        name: Figures(*map(statistics.median, zip(*(run[name] for run in runs), strict=True)))
        for name in contenders
    }
