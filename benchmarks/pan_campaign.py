"""How long `edgectl hil campaign sugar_pan` takes, from the shell, for all three strategies."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.table import show


def timed(runs: int, workers: int) -> list[float]:
    program = Path(sys.executable).with_name("edgectl")
    words = ["hil", "campaign", "sugar_pan", "--runs", str(runs), "--workers", str(workers), "--json"]
    began_s, before = time.perf_counter(), os.times()
    subprocess.run([program, *words], check=True, capture_output=True)
    return [runs, workers, time.perf_counter() - began_s, os.times().children_user - before.children_user]


def main() -> None:
    timed(1, 1)  # Fills numba's cache.
    rows = [timed(1, 1), timed(10, 1), timed(10, len(os.sched_getaffinity(0)))]
    show("A campaign on the sugar pan", ["Strikes of each strategy", "Workers", "Wall s", "CPU s"], rows)


if __name__ == "__main__":
    main()
