"""Training a network with one hidden layer, by L-BFGS on the whole batch."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from edgectl.data.table import Floats
from edgectl.learn.numerics.layers import Layer, random_layer
from edgectl.learn.numerics.samples import chunks

PIECE_ROWS = 4096  # So many stay in the processor's cache.
# A unit is dead below this share of the largest output weight. It gets back a share of its first weights.
DEAD_SHARE, REVIVAL_SHARE = 0.02, 0.3

Piece = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Perceptron:
    """Features of unit spread to scaled targets, through tanh or ReLU units."""

    inputs: int
    hidden: int
    outputs: int
    relu: bool = False
    tolerance: float = 1e-6  # Training ends at a step whose relative gain is less.

    def start(self, z: Floats, rng: np.random.Generator) -> Floats:
        """Parameters to begin from."""
        first = np.vstack(random_layer(z[:4000], self.hidden, rng))
        last = np.zeros((self.hidden + 1, self.outputs))
        last[:-1] = rng.normal(0, 0.3 / np.sqrt(self.hidden), (self.hidden, self.outputs))
        return np.concatenate([first.ravel(), last.ravel()])

    def parts(self, parameters: Floats) -> tuple[Layer, Floats]:
        """Views: the hidden layer, and the weights on [hidden units, 1]."""
        cut = (self.inputs + 1) * self.hidden
        first = parameters[:cut].reshape(-1, self.hidden)
        return Layer(first[:-1], first[-1]), parameters[cut:].reshape(-1, self.outputs)

    def units(self, layer: Layer, z: Floats) -> Floats:
        return np.maximum(z @ layer.weights + layer.bias, 0) if self.relu else layer(z)

    def predict(self, parameters: Floats, z: Floats) -> Floats:
        layer, last = self.parts(parameters)
        return self.units(layer, z) @ last[:-1] + last[-1]

    def train(self, parameters: Floats, z: Floats, y: Floats, decay: float, iterations: int) -> Floats:
        """Minimises the mean squared error plus `decay` times the squared weights."""
        # Lags of one input are nearly the same column, which makes a long, narrow valley. The search runs
        # on whitened features, with the decay restated for them, so the minimum stays where it is.
        variances, axes = np.linalg.eigh(z.T @ z / len(z))
        spreads = np.sqrt(np.maximum(variances, 0) + 10 * decay + 1e-4)
        # Single precision halves the time, and its noise is far below any plant's.
        whitened = np.column_stack([z @ (axes / spreads), np.ones(len(z))])
        pieces = [
            (whitened[part].T.astype(np.float32, "C"), y[part].T.astype(np.float32, "C"))
            for part in chunks(len(z), PIECE_ROWS)
        ]
        decays = np.full(len(parameters), decay)
        layer, last = self.parts(decays)
        layer.bias[:] = last[-1] = 0
        layer.weights[:] /= spreads[:, None] ** 2

        def loss(point: Floats) -> tuple[float, Floats]:
            squares, slope = self._squares(point.astype(np.float32), pieces)
            total = squares / len(z) + point @ (decays * point) + 1e-12
            # The logarithm makes the stopping rule relative, however small the error gets.
            return float(np.log(total)), 2 * (slope / len(z) + decays * point) / total

        options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": self.tolerance, "maxcor": 8}
        start = self._turned(parameters, (axes * spreads).T)
        with np.errstate(over="ignore"):  # An exponential of infinity is a saturated unit.
            found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
        return self._turned(found, axes / spreads)

    def revived(self, parameters: Floats, start: Floats) -> Floats:
        """Decay drives spare units to zero, where their gradient is zero too, so they are moved off it."""
        strengths = np.abs(self.parts(parameters)[1][:-1]).max(axis=1)
        alive, step = strengths > DEAD_SHARE * strengths.max(), REVIVAL_SHARE * start
        layer, last = self.parts(step)
        layer.weights[:, alive] = layer.bias[alive] = last[:-1][alive] = last[-1] = 0
        return parameters + step

    def _turned(self, parameters: Floats, matrix: Floats) -> Floats:
        turned = parameters.copy()
        weights = self.parts(turned)[0].weights
        weights[:] = matrix @ weights
        return turned

    def _squares(self, parameters: np.ndarray, pieces: list[Piece]) -> tuple[float, Floats]:
        """The sum of squared errors, and half its gradient. Nearly all of training's time is spent here.

        A piece is [features and 1, rows] and [targets, rows], since numpy is quick only along a long axis.
        A tanh unit is worked out as 2 sigmoid(2a) - 1, since numpy's exp takes half the time of its tanh.
        """
        cut = (self.inputs + 1) * self.hidden
        first, last = parameters[:cut].reshape(-1, self.hidden), self.parts(parameters)[1]
        inner, outer, offset = (1, 1, 0) if self.relu else (2, 2, -1)
        into, out_of = inner * first.T, outer * last[:-1]
        bias = (last[-1] + offset * last[:-1].sum(axis=0))[:, None]
        squares, by_first, by_unit, by_bias = 0.0, 0.0, 0.0, 0.0
        for z, y in pieces:
            units = np.maximum(into @ z, 0) if self.relu else _sigmoid_of_minus(-into @ z)
            errors = out_of.T @ units + bias - y
            squares += float(np.vdot(errors, errors))
            by_unit += units @ errors.T
            by_bias += errors.sum(axis=1)
            back = out_of * errors if self.outputs == 1 else out_of @ errors
            if self.relu:
                back *= units > 0
            else:
                back *= units
                back *= np.subtract(1, units, out=units)
            by_first += back @ z.T
        slopes = inner * np.transpose(by_first), outer * by_unit + offset * by_bias, by_bias
        return squares, np.concatenate(slopes, axis=None, dtype=float)


def _sigmoid_of_minus(values: Floats) -> Floats:
    """In place."""
    np.exp(values, out=values)
    values += 1
    return np.divide(1, values, out=values)
