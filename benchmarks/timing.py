"""A command's cost from start to exit, as its user meets it."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import NamedTuple

EDGECTL = str(Path(sys.executable).with_name("edgectl"))
COST_HEADER = ["Wall s", "CPU s", "Peak MiB"]


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float  # With its workers.
    peak_mib: float  # It starts from this process's own, so keep that small.


def cost(*words, folder=None, repeats=1):
    """The median over `repeats` runs. A run that fails ends the benchmark."""
    runs = [_once(list(map(str, words)), folder) for _ in range(repeats)]
    return Cost(*map(median, zip(*runs, strict=True)))


def _once(words, folder):
    with TemporaryFile("w+") as complaints:
        began_s = time.perf_counter()
        child = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=complaints)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - began_s
        if child.returncode:
            complaints.seek(0)
            sys.exit(f"{shlex.join(words)[:200]} failed:\n{complaints.read()}")
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
