"""Fitting the filter's predictor and smoother to stretches of normal operation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgectl.blocks.elm_filter.kernel import WINDOW
from edgectl.blocks.elm_filter.model import DEFAULT_GATE
from edgectl.learn.layers import Layer, random_layer, solve_ridge
from edgectl.learn.samples import evenly
from edgectl.learn.table import Floats
from edgectl.models.store import Arrays

MOST_WINDOWS = 20_000
TREND_SAMPLES = 31
FOLDS = 4
PREDICTOR_RIDGES = (0.1, 1.0, 10.0)
SMOOTHER_RIDGE = 0.01
FEWEST_REPEATS = 10


def channel_scales(runs: list[Floats]) -> Floats:
    """Each channel's RMS deviation from its own moving mean: its liveliness, whatever its range."""
    deviations = []
    for run in runs:
        span = min(TREND_SAMPLES, len(run) - 1 + len(run) % 2)
        sums = np.cumsum(np.vstack([run[:1], run]) - run[0], axis=0)
        deviations.append(
            run[span // 2 : len(run) - span // 2] - run[0] - (sums[span:] - sums[:-span]) / span
        )
    return np.sqrt(np.mean(np.vstack(deviations) ** 2, axis=0))


def without_spikes(runs: list[Floats]) -> list[Floats]:
    """History has the very faults that are to be removed. Left in, they would pass for normal noise."""
    moves = np.abs(np.vstack([np.diff(run, axis=0) for run in runs]))
    usual = np.array([np.quantile(column[column > 0], 0.8) if column.any() else 0.0 for column in moves.T])
    cleaned = []
    for run in runs:
        medians = np.median(sliding_window_view(np.pad(run, ((2, 2), (0, 0)), "reflect"), 5, axis=0), axis=2)
        cleaned.append(np.where(np.abs(run - medians) > 6 * usual, medians, run))
    return cleaned


def longest_repeats(runs: list[Floats]) -> Floats:
    longest = np.zeros(runs[0].shape[1])
    for run in runs:
        rows = np.arange(len(run))[:, None]
        changed = np.diff(run, axis=0, prepend=np.nan) != 0
        longest = np.maximum(longest, (rows - np.maximum.accumulate(rows * changed, axis=0)).max(axis=0))
    return longest


def fit_filter(
    runs: list[Floats], hidden: int, pulsation_periods: tuple[float, float], rng: np.random.Generator
) -> Arrays:
    """The arrays of a model, from evenly spaced [rows, channels] stretches longer than the window."""
    frozen_after = np.maximum(3 * longest_repeats(runs), FEWEST_REPEATS)
    runs = without_spikes(runs)
    scale = channel_scales(runs)
    varied = scale > 1e-12 * np.abs(runs[0][0])
    scale = np.where(varied, scale, 1.0)
    spans = _spans(runs) / scale * varied
    windows, following = spans[:, :-1], spans[:, -1]

    centred, centre = _centred(windows)
    layer = random_layer(centred, hidden, rng)
    predictor, errors = _fit_predictor(_features(centred, layer), following - centre)
    smoother = _fit_smoother(windows, layer, pulsation_periods, rng)

    outputs = np.hstack([predictor, smoother])
    width = centred.shape[1]
    first = np.block([[layer.weights, outputs[:width]], [layer.bias, outputs[-1]]])
    # Whatever a channel that never moved does in service, it must not disturb the others.
    first[:width] *= np.tile(varied, WINDOW)[:, None]
    covariance = errors.T @ errors / len(errors)
    # Two channels may be copies of each other, which would leave the covariance singular.
    covariance += np.diag(0.01 * np.diag(covariance) + 1e-9)
    return {
        "first": first.astype(np.float32),
        "second": outputs[width:-1].astype(np.float32),
        "precision": np.linalg.inv(covariance),
        "scale": scale,
        "sigma": _sigmas(errors, np.abs(following - windows[:, -1])),
        "frozen_after": np.where(varied, frozen_after, 1e18),
        "varied": varied,
    }


def _spans(runs: list[Floats]) -> Floats:
    """[windows, WINDOW + 1, channels]: each window with the row after it."""
    ends = np.cumsum([len(run) for run in runs])
    starts = np.concatenate(
        [np.arange(end - len(run), end - WINDOW) for run, end in zip(runs, ends, strict=True)]
    )
    return np.vstack(runs)[starts[evenly(len(starts), MOST_WINDOWS)][:, None] + np.arange(WINDOW + 1)]


def _centred(windows: Floats) -> tuple[Floats, Floats]:
    centre = windows.mean(axis=1)
    return (windows - centre[:, None]).reshape(len(windows), -1), centre


def _features(centred: Floats, layer: Layer) -> Floats:
    return np.hstack([centred, layer(centred), np.ones((len(centred), 1))])


def _fit_predictor(features: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The weights, and each row's error under a fit without its stretch, which is what service will see."""
    parts = list(zip(np.array_split(features, FOLDS), np.array_split(targets, FOLDS), strict=True))
    sums = [(x.T @ x, x.T @ y) for x, y in parts]
    gram, moments = (np.sum(column, axis=0) for column in zip(*sums, strict=True))
    weights, errors = [], []
    for penalty in np.multiply(PREDICTOR_RIDGES, len(features)):
        weights.append(solve_ridge(gram, moments, penalty))
        fits = (
            solve_ridge(gram - own_gram, moments - own_moments, penalty) for own_gram, own_moments in sums
        )
        errors.append(np.vstack([y - x @ fit for (x, y), fit in zip(parts, fits, strict=True)]))
    # Plain noise wants a heavy penalty and a smooth channel a light one, so each takes its own.
    best, channels = np.abs(errors).mean(axis=1).argmin(axis=0), np.arange(targets.shape[1])
    return np.array(weights)[best, :, channels].T, np.array(errors)[best, :, channels].T


def _fit_smoother(
    windows: Floats, layer: Layer, periods: tuple[float, float], rng: np.random.Generator
) -> Floats:
    """Teach it to give the newest row back, from windows of which most have a pulsation on one channel."""
    rows, _, channels = windows.shape
    gram, moments = np.zeros(()), np.zeros(())
    copies = 3
    for _ in range(copies):
        amplitude = rng.uniform(1.5, 4.5, (rows, 1)) * (rng.random((rows, 1)) < 0.75)
        turns = np.arange(WINDOW) / rng.uniform(*periods, (rows, 1)) + rng.random((rows, 1))
        pulsing = windows.copy()
        pulsing[np.arange(rows), :, rng.integers(channels, size=rows)] += amplitude * np.sin(
            2 * np.pi * turns
        )
        centred, centre = _centred(pulsing)
        features = _features(centred, layer)
        gram, moments = gram + features.T @ features, moments + features.T @ (windows[:, -1] - centre)
    return solve_ridge(gram, moments, SMOOTHER_RIDGE * copies * rows)


def _sigmas(errors: Floats, moves: Floats) -> Floats:
    """The RMS errors, widened for a slow or coarse instrument, which moves seldom but far."""
    moved = moves > 0
    when_moved = np.sqrt((errors**2 * moved).sum(axis=0) / np.maximum(moved.sum(axis=0), 1))
    seldom_passed = np.quantile(np.abs(errors), 0.998, axis=0) / DEFAULT_GATE
    resolution = np.where(moved.any(axis=0), np.where(moved, moves, np.inf).min(axis=0), 1.0)
    floors = [np.minimum(when_moved, seldom_passed), resolution / 3, np.full_like(resolution, 1e-3)]
    return np.max([np.sqrt((errors**2).mean(axis=0)), *floors], axis=0)
