"""Finding the rows that would mislead a fit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from edgectl.learn.samples import evenly
from edgectl.learn.table import Floats, Mask

SPIKE_RANGES, LONGEST_SPIKE_ROWS = 20, 3


def moving_rows(values: Floats, rows: int) -> Mask:
    """Where the spread over the window is three times the usual one, which is taken to be noise."""
    spread = pd.Series(values).rolling(rows, center=True, min_periods=2).std().to_numpy()
    known = spread[np.isfinite(spread)]
    return spread > 3 * np.median(known) + 1e-6 * known.max() if len(known) else np.zeros(len(values), bool)


def spike_rows(values: Floats) -> Mask:
    """Values far beyond all the usual ones, for a few rows only. One of them would decide a whole fit."""
    known = values[np.isfinite(values)]
    known = known[evenly(len(known), 20_000)]
    if len(known) < 50:
        return np.zeros(len(values), bool)
    low, high = np.quantile(known, 0.01, method="higher"), np.quantile(known, 0.99, method="lower")
    wild = (np.abs(values - (low + high) / 2) > SPIKE_RANGES * (high - low)) & (high > low)
    if not wild.any():
        return wild
    runs = np.cumsum(~wild)
    return wild & (np.bincount(runs, wild)[runs] <= LONGEST_SPIKE_ROWS)


def outlier_rows(matrix: Floats, sigma: float) -> Mask:
    """Repeated, because a gross error inflates the deviation that lesser ones are judged by."""
    dropped = np.zeros(len(matrix), bool)
    for _ in range(20):
        found = np.any([np.zeros_like(dropped), *_beyond(matrix, ~dropped, sigma)], axis=0) & ~dropped
        if not found.any():
            break
        dropped |= found
    return dropped


def _beyond(matrix: Floats, kept: Mask, sigma: float) -> Iterator[Mask]:
    for values in matrix.T:
        known = values[kept & np.isfinite(values)]
        # The rarer state of an on/off signal is no error.
        if len(known) > 2 and ((known > known.min()) & (known < known.max())).any():
            yield np.abs(values - known.mean()) > sigma * known.std(ddof=1)
