"""The linear candidate: ridge under several beliefs about the weights and the noise, averaged by merit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgectl.learn.auto.problem import Candidate, Problem
from edgectl.learn.features import Features
from edgectl.learn.network import Network
from edgectl.learn.ridge import Moments
from edgectl.learn.table import Floats, Indices

MOST_FEATURES = 200
# How much the changes from row to row count beside the levels. Slow drift spoils levels, and not changes.
CHANGE_WEIGHTS = (30.0, 1000.0)
# The time constants of the responses that are tried, as shares of the longest lag.
FADING = (0.15, 0.6)
# How fast a share falls with the error: among penalties, and among beliefs.
PENALTY_SHARPNESS, BELIEF_SHARPNESS = 30, 10


class Linear(NamedTuple):
    candidate: Candidate
    features: Features
    weights: Floats  # [blocks + 1, features + 1]: with each block left out, and last on all.


def fit_linear(problem: Problem) -> Linear:
    features = Features.of(problem.samples, MOST_FEATURES)
    z = features(problem.samples.x)
    levels = Moments.of(lambda rows: rows, z, problem.y[:, None])
    weights, errors = _fits(levels, levels, features)
    misses = problem.held_out(z, weights[int(np.argmin(errors))]) - problem.y
    if misses[1:] @ misses[:-1] > 0.3 * misses @ misses and features.count <= 2 * MOST_FEATURES:
        changes = _changes(problem, z)
        for weight in CHANGE_WEIGHTS:
            more = _fits(Moments(levels.blocks + weight * changes, levels.count), levels, features)
            weights, errors = weights + more[0], errors + more[1]
    mean = np.tensordot(_merits(np.array(errors), BELIEF_SHARPNESS), weights, 1)
    network = Network(*features.folded(mean[-1, :-1, None], mean[-1, -1:]))
    return Linear(Candidate("ridge", network, problem.held_out(z, mean)), features, mean)


def _fits(fitted: Moments, judged: Moments, features: Features) -> tuple[list[Floats], list[float]]:
    """For each belief, its weights as in `Linear` and its validation error."""
    weights, errors = [], []
    for paths in _paths(fitted, judged, features):
        by_penalty = judged.path_errors(paths)
        weights.append(np.tensordot(paths[..., 0], _merits(by_penalty, PENALTY_SHARPNESS), (1, 0)))
        errors.append(by_penalty.min())
    return weights, errors


def _merits(errors: Floats, sharpness: float) -> Floats:
    """Shares that sum to one. Near ties are averaged, since validation cannot tell them apart."""
    shares = (errors / errors.min()) ** -sharpness
    return shares / shares.sum()


def _changes(problem: Problem, z: Floats) -> Floats:
    """Sums like those of `Moments`, of the differences between rows that follow each other."""
    joined = np.column_stack([z, np.zeros(len(z)), problem.y])
    blocks = []
    for block in problem.blocks:
        gaps = np.diff(problem.samples.rows[block])
        steps = np.diff(joined[block], axis=0)[gaps <= 2 * np.median(gaps) if len(gaps) else slice(0)]
        blocks.append(steps.T @ steps)
    return np.array(blocks)


def _paths(fitted: Moments, judged: Moments, features: Features) -> Iterator[Floats]:
    """Ridge paths if all weights are alike, if responses fade, and if few weights matter."""
    inputs, lags = features.places()
    fading = [_fading(inputs, lags, share * lags.max()) for share in FADING if lags.max() > 1]
    fits = len(fitted.blocks) + 1
    plain = np.array([fitted.paths(), *(fitted.paths([basis] * fits) for basis in fading)])
    yield from plain
    errors = np.array(list(map(judged.path_errors, plain)))
    belief, penalty = np.unravel_index(errors.argmin(), errors.shape)
    # Each fit has a pilot of its own, so that no block has a say in what is judged on it.
    pilots = plain[belief, :, penalty, :-1, 0]
    yield fitted.paths([_sparse(inputs, pilot, 0.1) for pilot in pilots])
    if fading:
        shape = [np.eye(len(lags)), *fading][belief]
        yield fitted.paths([_sparse(inputs, pilot, 1.0) @ shape for pilot in pilots])


def _fading(inputs: Indices, lags: Floats, time_constant: float) -> Floats:
    """A root of the covariance of responses that are smooth, and die away with this time constant."""
    covariance = np.exp(-np.maximum.outer(lags, lags) / time_constant) * (inputs[:, None] == inputs)
    return np.linalg.cholesky(covariance + 1e-6 * np.eye(len(lags)))


def _sparse(inputs: Indices, pilot: Floats, shared: float) -> Floats:
    """Frees the weights that a first fit found large. The `shared` part of that goes by whole inputs."""
    by_input = (np.bincount(inputs, pilot**2) / np.maximum(np.bincount(inputs), 1))[inputs]
    variances = shared * by_input + (1 - shared) * pilot**2
    return np.diag(np.sqrt(variances / (variances.mean() or 1.0)))
