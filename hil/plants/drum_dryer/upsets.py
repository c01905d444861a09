"""What differs from batch to batch, and within one. All of it is drawn before the batch begins."""

from dataclasses import dataclass
from math import exp, sqrt

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from hil.plants.drum_dryer.line import DISTURBANCES

ROW_S = 3.0
GAP_EVERY_S, GAP_S = 3600.0, (10.0, 60.0)
BIN_EVERY_S, BIN_STEP = 1500.0, 0.15
FLOOD_EVERY_S, FLOOD_S, FLOOD_LOSS = 7200.0, (240.0, 600.0), (0.05, 0.15)


@dataclass(frozen=True)
class Upsets:
    """A row for every 3 s since the feed began, and a column for each disturbance."""

    added: NDArray[np.float64]
    gaps: NDArray[np.bool_]  # Where no leaf arrives.
    meter_bias: float  # Of the inlet meter, which reads each blend differently.


def _wander(chance: Generator, rows: int, spread: float, time_s: float) -> NDArray[np.float64]:
    keep, path = exp(-ROW_S / time_s), chance.normal(0.0, spread, rows).tolist()
    for row in range(1, rows):
        path[row] = keep * path[row - 1] + sqrt(1.0 - keep**2) * path[row]
    return np.array(path)


def _levels(chance: Generator, every_s: float, levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Jumps to the next of `levels` at random times."""
    return levels[np.cumsum(chance.random(len(levels)) < ROW_S / every_s)]


def _spells(chance: Generator, rows: int, every_s: float, length_s: tuple[float, float]) -> NDArray[np.bool_]:
    spells = np.zeros(rows, bool)
    for start in np.flatnonzero(chance.random(rows) < ROW_S / every_s):
        spells[start : start + round(chance.uniform(*length_s) / ROW_S)] = True
    return spells


def batch_upsets(chance: Generator, duration_s: float, size: float) -> Upsets:
    rows = int(duration_s / ROW_S) + 1
    added: dict[str, ArrayLike] = {
        "leaf_moisture": chance.normal(0.0, 0.3)
        + _wander(chance, rows, 0.15, 300.0)
        + _levels(chance, BIN_EVERY_S, chance.normal(0.0, BIN_STEP, rows)),
        "width_mm": chance.normal(0.0, 0.015),
        "drying": chance.normal(0.0, 0.02),
        "steam_kpa": _levels(chance, 600.0, chance.uniform(-45.0, 45.0, rows)),
        "zone2_transfer": -chance.uniform(*FLOOD_LOSS) * _spells(chance, rows, FLOOD_EVERY_S, FLOOD_S),
        "room_humidity": chance.uniform(-0.1, 0.1),
    }
    columns = np.column_stack([np.broadcast_to(added.get(name, 0.0), rows) for name in DISTURBANCES])
    gaps = _spells(chance, rows, GAP_EVERY_S, GAP_S) & (size > 0)
    return Upsets(size * columns, gaps, size * chance.uniform(-0.3, 0.3))
