"""Parzen densities of classes: their spreads by cross-validation, and a bounded set of patterns."""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from edgectl.learn.samples import chunks, evenly
from edgectl.learn.table import Floats, Indices

FOLDS = 10
TUNING_ROWS = 2000
COMMON_SPREADS = np.geomspace(0.02, 5, 13)
SPREAD_LIMITS = (0.005, 100.0)
# No row costs more than this probability does, so that one wrong label cannot set the spread.
LEAST_PROBABILITY = 1e-3
# The standard deviation of the prior that ties each input's log-spread to the common one.
SPREAD_FREEDOM = 0.7


@dataclass(frozen=True)
class Tuning:
    """Spreads in standard deviations of each input, and the cross-validation that chose them."""

    spreads: Floats
    common_spread: float
    accuracy: float
    curve: Floats  # For each of COMMON_SPREADS: log loss and accuracy.


class _CrossValidation:
    """Each row is classified by the rows of the other folds.

    A fold is an unbroken stretch of each class. Leaving out one row would let its neighbours in time
    vouch for it, and plain blocks would take a whole class out of a file that is sorted by class.
    """

    def __init__(self, z: Floats, classes: Indices) -> None:
        most = TUNING_ROWS / len(z)
        members = [np.flatnonzero(classes == label) for label in np.unique(classes)]
        members = [rows[evenly(len(rows), max(round(most * len(rows)), FOLDS))] for rows in members]
        self.z = z[np.concatenate(members)]
        self.folds = np.concatenate([np.arange(len(rows)) * FOLDS // len(rows) for rows in members])
        self.classes = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
        self.membership = np.eye(len(members))[self.classes]

    def score(self, spreads: Floats) -> tuple[float, Floats, float]:
        """The summed log loss, its gradient in the log-spreads, and the accuracy."""
        scaled = self.z / spreads
        bias = -0.5 * (scaled**2).sum(axis=1)
        loss, gradient, right = 0.0, np.zeros(len(spreads)), 0
        for rows in chunks(len(scaled), 64):
            own = self.classes[rows]
            weights = _softmax(
                np.where(self.folds[rows, None] == self.folds, -1e30, scaled[rows] @ scaled.T + bias)
            )
            probabilities = weights @ self.membership
            true = probabilities[np.arange(len(own)), own][:, None]
            loss -= np.log(true + LEAST_PROBABILITY).sum()
            right += (probabilities.argmax(axis=1) == own).sum()
            weights *= (own[:, None] == self.classes) - true
            weights /= true + LEAST_PROBABILITY
            gradient -= weights.sum(axis=0) @ scaled**2 - 2 * (scaled[rows] * (weights @ scaled)).sum(axis=0)
        return loss, gradient, right / len(scaled)


def tune_spreads(z: Floats, classes: Indices, per_input: bool) -> Tuning:
    """The best common spread on a grid, then a descent, which widens inputs that only add noise."""
    validation, width = _CrossValidation(z, classes), z.shape[1]
    scores = [validation.score(np.full(width, spread)) for spread in COMMON_SPREADS]
    curve = np.array([(loss / len(validation.z), accuracy) for loss, _, accuracy in scores])
    common = float(COMMON_SPREADS[curve[:, 0].argmin()])

    def objective(logarithms: Floats) -> tuple[float, Floats]:
        loss, gradient, _ = validation.score(np.exp(logarithms) * np.ones(width))
        if not per_input:
            return loss, gradient.sum(keepdims=True)
        apart = (logarithms - logarithms.mean()) / SPREAD_FREEDOM
        return loss + 0.5 * apart @ apart, gradient + apart / SPREAD_FREEDOM

    start = np.full(width if per_input else 1, np.log(common))
    bounds = [np.log(SPREAD_LIMITS)] * len(start)
    found = minimize(objective, start, jac=True, bounds=bounds, options={"maxfun": 25, "ftol": 1e-4})
    spreads = np.exp(found.x) * np.ones(width)
    return Tuning(spreads, common, validation.score(spreads)[2], curve)


def condense(scaled: Floats, classes: Indices, most: int) -> tuple[Floats, Indices, Indices]:
    """At most `most` patterns, with their classes and the rows that each stands for.

    Where there are more rows, the widest cell of one class is halved until there are enough cells, and
    each becomes its centre. Every row still counts, which a sample would not achieve.
    """
    if len(scaled) <= most:
        return scaled, classes, np.ones(len(scaled), np.intp)

    def cell(rows: Indices) -> tuple[float, int, int, Floats, Indices]:
        points = scaled[rows]
        squares = points.var(axis=0) * len(rows)
        return -squares.sum(), int(rows[0]), int(squares.argmax()), points.mean(axis=0), rows

    cells = sorted(cell(np.flatnonzero(classes == label)) for label in np.unique(classes))
    while len(cells) < most and cells[0][0] < -1e-9:
        _, _, axis, centre, rows = heapq.heappop(cells)
        below = scaled[rows, axis] < centre[axis]
        heapq.heappush(cells, cell(rows[below]))
        heapq.heappush(cells, cell(rows[~below]))
    _, firsts, _, centres, members = zip(*cells, strict=True)
    return np.array(centres), classes[list(firsts)], np.array([len(rows) for rows in members])


def posteriors(scaled: Floats, patterns: Floats, bias: Floats, membership: Floats) -> Floats:
    """[rows, classes]. A row's own length is the same in every exponent, so it cancels."""
    return np.vstack(
        [_softmax(scaled[rows] @ patterns.T + bias) @ membership for rows in chunks(len(scaled), 64)]
    )


def _softmax(exponents: Floats) -> Floats:
    exponents -= exponents.max(axis=1, keepdims=True)
    # Far patterns count for nothing, and subnormal numbers would be slow.
    np.exp(np.maximum(exponents, -200, out=exponents), out=exponents)
    exponents /= exponents.sum(axis=1, keepdims=True)
    return exponents
