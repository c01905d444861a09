"""How a fit does on rows that it never saw, and the choice of the control period."""

from dataclasses import dataclass

import numpy as np

from edgectl.blocks.elm_mpc import predictor
from edgectl.blocks.elm_mpc.model import linear_network
from edgectl.blocks.elm_mpc.predictor import Network
from edgectl.learn.dynamics.fitting import FOLDS, Penalty, Regression
from edgectl.learn.dynamics.series import Series
from edgectl.learn.samples import evenly
from edgectl.learn.table import Floats

# A coarser period must forecast this much better to be worth its slower control.
WORTHWHILE = 0.93


@dataclass(frozen=True)
class Scores:
    """Standardised RMS errors for each output."""

    free_run: Floats  # From the inputs alone, over each whole run.
    horizon: Floats  # Over the horizon, with the offset, as the block forecasts.
    standstill: Floats  # The same for the guess that the outputs stay where they are.
    path: Floats  # The free run itself.


def free_run(series: Series, network: Network, weights: Floats, first_row: int = 0) -> Floats:
    """The outputs from `first_row` on, each run predicted from its first window and its inputs alone."""
    path, lags = np.full((len(series), series.outputs), np.nan), network.lags
    ends = np.unique(series.ends)
    for begin, end in zip([0, *ends[:-1]], ends, strict=True):
        start = max(begin, first_row - lags)
        if end - start > lags:
            tape = series.tape[start:end].copy()
            predictor.roll(network, weights, np.zeros(series.outputs), tape)
            path[start + lags : end] = tape[lags:, : series.outputs]
    return path


def _rms(errors: Floats) -> Floats:
    rows = errors.reshape(-1, errors.shape[-1])
    return np.sqrt((np.clip(np.nan_to_num(rows, nan=1e9), -1e9, 1e9) ** 2).mean(axis=0))


def score(whole: Regression, weights: Floats, first_row: int, periods: int) -> Scores:
    series, lags = whole.series, whole.network.lags
    later = np.flatnonzero(whole.starts + lags >= first_row)
    path, rows = free_run(series, whole.network, weights, first_row), whole.starts[later] + lags
    starts, predicted = whole.forecast(weights, later, periods)
    truth = series.ahead(starts, lags, periods)
    return Scores(
        _rms(path[rows] - series.tape[rows, : series.outputs]),
        _rms(predicted - truth),
        _rms(series.ahead(starts, lags - 1, 1) - truth),
        path[first_row:],
    )


def best_stride(candidates: dict[int, Series], lags: int, unused: np.ndarray) -> int:
    """The finest period whose lags reach far enough: no coarser one forecasts the same stretch much better.

    Each is compared with the coarsest one's means, so that averaging away noise earns nothing.
    """
    coarsest = max(candidates)
    errors = {
        stride: _error(series, lags, coarsest // stride, coarsest * lags // stride, unused)
        for stride, series in candidates.items()
    }
    return min(stride for stride, error in errors.items() if error * WORTHWHILE <= min(errors.values()))


def _error(series: Series, lags: int, block: int, periods: int, unused: np.ndarray) -> float:
    network = linear_network(series.outputs, series.valves, lags, series.tape.shape[1])
    regression, errors = Regression(series, network, unused), []
    periods -= periods % block
    for fold, rows in enumerate(regression.folds):
        weights = regression.weights([Penalty(0.1, 1e-5)] * series.outputs, fold)
        starts, predicted = regression.forecast(weights, rows[evenly(len(rows), 200 // FOLDS)], periods)
        misses = predicted - series.ahead(starts, lags, periods)
        errors.append(misses.reshape(-1, block, series.outputs).mean(axis=1))
    misses = np.concatenate(errors)
    return float(np.exp(np.log(_rms(misses) + 1e-12).mean())) if len(misses) else np.inf
