"""The reader beside pandas, and the ELM beside pyoselm and hpelm."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.table import show
from benchmarks.training import INPUTS, plant, write_file
from edgectl.data.cell_parsing import kind_of
from edgectl.learn import Table, read_table
from edgectl.learn.method import Job
from edgectl.learn.methods.elm import Elm, Hyperparameters
from edgectl.learn.numerics.layers import random_layer
from edgectl.learn.numerics.online_elm import OnlineElm
from edgectl.learn.numerics.samples import WindowLayout, make_samples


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
    table = Table.from_arrays({**{f"x{index}": values for index, values in enumerate(x.T)}, "y": y[:, 0]})
    *inputs, target = table.variables(table.columns)
    samples = make_samples(table, WindowLayout(tuple(inputs)), (target,))
    theirs = cpu_s(lambda: peer.train(x, y))
    own = cpu_s(lambda: Elm(updatable=False).solved(samples, Hyperparameters(hidden, 0.7, 1e-4, 1e-4), Job()))
    return [f"{rows:,}", theirs, own, theirs / own]


def reading(path: Path) -> list[object]:
    """The best of several turns each. No turn of ours may gain from the one before."""
    turns = []
    for _ in range(9):
        kind_of.cache_clear()
        turns.append(
            (cpu_s(lambda: pd.read_csv(path, parse_dates=["time"])), cpu_s(lambda: read_table(path)))
        )
    theirs, own = np.min(turns, axis=0)
    return [path.stem, theirs, own, theirs / own]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = (write_file(Path(folder) / f"{rows:,}.csv", rows) for rows in (10_000, 100_000))
        show("Reading a CSV, CPU s", ["Rows", "pandas", "edgectl", "Speed-up"], map(reading, files))
    columns = ["edgectl", "Speed-up"]
    show("Online ELM update, µs a row", ["Units", "pyoselm", *columns], map(online_update, (32, 128)))
    show("ELM fit, 256 units, CPU s", ["Rows", "hpelm", *columns], map(batch_fit, (10_000, 100_000)))


if __name__ == "__main__":
    main()
