"""Training: the ELM beside pyoselm and hpelm, the reader beside pandas, and whole commands on large files."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from benchmarks.table import show
from edgectl.learn import Table, read_table
from edgectl.learn.elm import Elm, Shape
from edgectl.learn.layers import random_layer
from edgectl.learn.method import Job
from edgectl.learn.online_elm import OnlineElm
from edgectl.learn.samples import Layout, make_samples

INPUTS = 19


def plant(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, INPUTS))
    return x, np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3] / 2 + x[:, 3:4] + rng.normal(0, 0.1, (rows, 1))


def cpu_s(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def online_update(hidden: int, rows: int = 300) -> list[object]:
    from pyoselm import OSELMRegressor

    x, y = plant(1000 + rows)
    peer = OSELMRegressor(n_hidden=hidden, activation_func="tanh", random_state=0).fit(x[:1000], y[:1000])
    size = INPUTS + hidden + 1
    ours = OnlineElm(random_layer(x, hidden, np.random.default_rng(0)), np.zeros((size, 1)), np.eye(size))
    ours.update(x[:1000], y[:1000])
    singles = [(x[row : row + 1], y[row : row + 1]) for row in range(1000, len(x))]
    theirs = cpu_s(lambda: [peer.partial_fit(*row) for row in singles]) / rows
    own = cpu_s(lambda: [ours.update(*row) for row in singles * 10]) / rows / 10
    return [hidden, theirs * 1e6, own * 1e6, theirs / own]


def batch_fit(rows: int, hidden: int = 256) -> list[object]:
    """One solve at a given size. Ours also has the linear path."""
    import hpelm

    x, y = plant(rows)
    peer = hpelm.ELM(INPUTS, 1)
    peer.add_neurons(hidden, "tanh")
    table = Table.from_arrays({**{f"x{place}": values for place, values in enumerate(x.T)}, "y": y[:, 0]})
    *inputs, target = table.variables(table.columns)
    samples = make_samples(table, Layout(tuple(inputs)), (target,))
    theirs = cpu_s(lambda: peer.train(x, y))
    own = cpu_s(lambda: Elm(updatable=False).solved(samples, Shape(hidden, 0.7, 1e-4, 1e-4), Job()))
    return [f"{rows:,}", theirs, own, theirs / own]


def write_file(path: Path, rows: int, piece: int = 10_000) -> Path:
    """In pieces, because a child's peak memory counts from that of its parent."""
    with path.open("wb") as file:
        file.write(",".join(["time", *(f"x{place}" for place in range(INPUTS)), "y\n"]).encode())
        for start in range(0, rows, piece):
            times = (np.datetime64("2025-01-01T00:00:00") + np.arange(start, start + piece)).astype("S")
            lines = orjson.dumps(np.hstack(plant(piece, start)).round(4), option=orjson.OPT_SERIALIZE_NUMPY)
            file.writelines(b"%s,%s\n" % row for row in zip(times, lines[2:-2].split(b"],["), strict=True))
    return path


def reading(path: Path) -> list[object]:
    theirs, own = cpu_s(lambda: pd.read_csv(path, parse_dates=["time"])), cpu_s(lambda: read_table(path))
    return [path.stem, theirs, own, theirs / own]


def command(*arguments: object) -> list[object]:
    """Wall seconds, CPU seconds and peak MiB of one run, from start to exit."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "edgectl", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(line)} failed")
    return [time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]


def whole_commands(folder: Path) -> None:
    files = {rows: write_file(folder / f"{rows:,}.csv", rows) for rows in (10_000, 100_000, 1_000_000)}
    model, rows = folder / "model.onnx", []
    for method, count in (("auto", 10_000), ("auto", 100_000), ("mlp", 1_000_000), ("elm", 1_000_000)):
        rows.append(
            [
                f"train {method}",
                f"{count:,}",
                *command("train", method, files[count], "--target", "y", "-o", model),
            ]
        )
    rows.append(["predict", "100,000", *command("predict", model, files[100_000], "-o", folder / "out.csv")])
    show("Commands on 20 columns, with the report", ["Command", "Rows", "Wall s", "CPU s", "Peak MiB"], rows)
    show(
        "Reading a CSV, CPU s",
        ["Rows", "pandas", "edgectl", "Speed-up"],
        map(reading, list(files.values())[:2]),
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole_commands(Path(folder))
    show(
        "Online ELM update, µs a row",
        ["Units", "pyoselm", "edgectl", "Speed-up"],
        map(online_update, (32, 128)),
    )
    show(
        "ELM fit, 256 units, CPU s",
        ["Rows", "hpelm", "edgectl", "Speed-up"],
        map(batch_fit, (10_000, 100_000)),
    )


if __name__ == "__main__":
    main()
