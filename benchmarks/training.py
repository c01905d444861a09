"""Every command for data and models, the reader beside pandas, and the ELM beside pyoselm and hpelm."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from benchmarks.table import show
from edgectl.learn import Table, read_table
from edgectl.learn.elm import Elm, Shape
from edgectl.learn.formula import formula_model
from edgectl.learn.layers import random_layer
from edgectl.learn.method import Job
from edgectl.learn.online_elm import OnlineElm
from edgectl.learn.samples import Layout, make_samples

INPUTS = 19
USUAL_ROWS, USUAL_TERMS = 10_000, 10
# What each method is asked. `solve`, `chain` and `predict` use the models.
TRAININGS = {
    "auto": "--target y --exclude level,grade -o auto.onnx",
    "elm": "--target y --exclude level,grade -o elm.onnx",
    "mlp": "--target y --exclude level,grade -o mlp.onnx",
    "stepwise": "--target y --exclude level,grade -o stepwise.onnx",
    "bayesnet": "--target y --exclude level,grade -o bayesnet.onnx",
    "pnn": "--target grade --exclude y,level -o pnn.onnx",
    "filter": "--inputs x0,x1,x2,x3,x4,level -o filter.npz",
    "dynamics": "--target level --valves x0 --inputs x1 --lags 8 --control-period 1s -o dynamics.npz",
}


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
        names = ["time", *(f"x{place}" for place in range(INPUTS)), "y", "level", "grade\n"]
        file.write(",".join(names).encode())
        for start in range(0, rows, piece):
            times = (np.datetime64("2025-01-01T00:00:00") + np.arange(start, start + piece)).astype("S")
            x, y = plant(piece, start)
            level = np.convolve(x[:, 0] + x[:, 1] / 2, [0, 0, *0.8 ** np.arange(30)])[:piece] + x[:, 4] / 20
            columns = np.column_stack([x, y, level, np.digitize(y, [-1, 1])]).round(4)
            lines = orjson.dumps(columns, option=orjson.OPT_SERIALIZE_NUMPY)
            file.writelines(b"%s,%s\n" % row for row in zip(times, lines[2:-2].split(b"],["), strict=True))
    return path


def reading(path: Path) -> list[object]:
    theirs, own = (
        min(cpu_s(read) for _ in range(3))
        for read in (lambda: pd.read_csv(path, parse_dates=["time"]), lambda: read_table(path))
    )
    return [path.stem, theirs, own, theirs / own]


def command(folder: Path, words: str) -> list[object]:
    """Wall seconds, CPU seconds and peak MiB of one run, from start to exit."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "edgectl", *words.split()]
    process = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"edgectl {words[:200]} failed")
    return [time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]


def on_data(file: str) -> dict[str, str]:
    return {
        "inspect": f"inspect {file}",
        **{f"train {method}": f"train {method} {file} {words}" for method, words in TRAININGS.items()},
        "predict, auto": f"predict auto.onnx {file} -o out.csv",
        "predict, filter": f"predict filter.npz {file} -o out.csv",
    }


def on_models(terms: int) -> dict[str, str]:
    """A formula of this many terms, in a chain with a link for every ten, which is then solved."""
    total = "+".join(f"tanh(x0/{term + 1})" for term in range(terms))
    others = " ".join(f"x{place}=0" for place in range(1, INPUTS))
    links = [f"link{place}.onnx" for place in range(terms // 10)]
    return {
        "formula": f"formula z0=y+{total} -o link0.onnx",
        "chain": f"chain elm.onnx {' '.join(links)} -o line.onnx",
        "solve": f"solve line.onnx --for x0 z{len(links) - 1}=1 {others}",
    }


def timed_commands(folder: Path) -> Iterator[list[object]]:
    for scale in (1, 10):
        file = write_file(folder / f"{scale * USUAL_ROWS:,}.csv", scale * USUAL_ROWS)
        for name, words in on_data(file.name).items():
            yield [name, f"{file.stem} rows", *command(folder, words)]
        for place in range(1, scale):
            (folder / f"link{place}.onnx").write_bytes(formula_model(f"z{place} = z{place - 1} + x1"))
        sizes = (f"{scale * USUAL_TERMS} terms", *[f"{scale + 1} links"] * 2)
        for size, (name, words) in zip(sizes, on_models(scale * USUAL_TERMS).items(), strict=True):
            yield [name, size, *command(folder, words)]
    commands = on_data(write_file(folder / "million.csv", 1_000_000).name)
    for name in ("train elm", "train mlp"):
        yield [name, "1,000,000 rows", *command(folder, commands[name])]


def whole_commands(folder: Path) -> None:
    header = ["Command", "Size", "Wall s", "CPU s", "Peak MiB"]
    show("Commands on 19 inputs; training draws its report", header, timed_commands(folder))
    files = sorted(folder.glob("*,000.csv"))
    show("Reading a CSV, CPU s", ["Rows", "pandas", "edgectl", "Speed-up"], map(reading, files))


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
