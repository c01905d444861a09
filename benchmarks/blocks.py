"""What each kind of block adds to the controller's step, beside what a script would use instead."""

import time
from functools import partial

import pandas as pd
from simple_pid import PID

from benchmarks.table import show
from edgectl.learn import Table, predict, train
from edgectl.learn.filter import Filter
from edgectl.models.store import parse_npz
from firmware_io.quality import GOOD
from tests.blocks.loops import block, process, rig

STEPS, ROUNDS = 400, 3
PID_KEYS = {"pv": "a", "setpoint": 50, "gain": 2.0, "integral_time": "10s", "action": "reverse"}
PHASES = [{"name": "fill", "set": {"v": 1}, "until": "a > 900", "timeout": "9d"}]
KINDS = {
    "pid": PID_KEYS,
    "pid, with derivative and feedforward": PID_KEYS | {"derivative_time": "2s", "feedforward": "0.5 * b"},
    "formula": {"formula": "0.8 * a + max(b - 20, 0)"},
    "curve": {"input": "a", "points": [[0, 0], [40, 10], [100, 90]]},
    "lag": {"input": "a", "time": "5s"},
    "delay": {"input": "a", "time": "30s"},
    "ramp": {"input": "a", "rate": 0.1},
    "slope": {"input": "a", "per": "1s", "smoothing": "5s"},
    "selector": {"select": "median", "inputs": ["a", "b", "c"]},
    "split_range": {"input": "a", "legs": {"low": {"from": [0, 50]}, "high": {"from": [50, 100]}}},
    "sequence": {"idle": {"v": 0}, "phases": PHASES, "auto_start": True},
    "statistics": {"input": "a", "window": "1h"},
    "totaliser": {"input": "a", "per": "1h", "each": "day"},
    "setting": {"value": 1},
    "sample": {"expires": "1d"},
    "advice": {"input": "a", "limits": [0, 100]},
    "elm_filter, 3 inputs": {"model": "filter.npz"},
}


def least_s(work):
    """CPU time, since other work on the machine would count in the wall time."""
    spent = []
    for _ in range(ROUNDS):
        began = time.process_time()
        work()
        spent.append(time.process_time() - began)
    return min(spent)


def step_us(blocks, files, rows):
    one = rig(blocks, files, inputs="abc")
    frame, step = one.frame, one.controller.step
    frame.quality[:] = bytes([GOOD] * 3)

    def work():
        for frame.values[0], frame.values[1], frame.values[2] in rows:
            frame.time_s += 1.0
            step(frame)

    return least_s(work) / len(rows) * 1e6


def simple_pid_us(count, rows):
    loops = [PID(2.0, 0.2, 0.0, setpoint=50, sample_time=None, output_limits=(0, 100)) for _ in range(count)]
    return least_s(lambda: [loop(row[0], 1.0) for row in rows for loop in loops]) / len(rows) / count * 1e6


def hampel(frame):
    """The usual causal spike filter in pandas."""
    median = frame.rolling(9).median()
    distance = (frame - median).abs()
    return frame.mask(distance > 4.5 * 1.4826 * distance.rolling(9).median(), median)


def as_table(rows):
    return Table.from_arrays(dict(zip("abc", rows.T, strict=True)), period_s=1.0)


def main():
    files = {"filter.npz": train(Filter(), as_table(process(3000, seed=0))).content}
    rows, counts = process(STEPS, seed=1).tolist(), (10, 100)
    empty_us = step_us("", files, rows)
    results = []
    for label, keys in KINDS.items():
        configs = (
            "".join(block(f"x{n}", label.split(",")[0], **keys) for n in range(count)) for count in counts
        )
        costs = [
            (step_us(text, files, rows) - empty_us) / count
            for text, count in zip(configs, counts, strict=True)
        ]
        results.append([label, *costs])
    results.append(["peer: simple-pid", *(simple_pid_us(count, rows) for count in counts)])
    show(
        f"One block, µs a step (a step with none takes {empty_us:.1f})",
        ["Kind", "Among 10", "Among 100"],
        results,
    )

    model, results = parse_npz(files["filter.npz"]), []
    for count in (10_000, 100_000):
        data = process(count, seed=2)
        works = (
            partial(train, Filter(), as_table(data)),
            partial(predict, model, as_table(data)),
            partial(hampel, pd.DataFrame(data)),
        )
        results.append([f"{count:,}", *(least_s(work) * 1000 for work in works)])
    show(
        "The filter on a table of 3 columns, ms",
        ["Rows", "train", "predict", "peer: Hampel in pandas"],
        results,
    )


if __name__ == "__main__":
    main()
