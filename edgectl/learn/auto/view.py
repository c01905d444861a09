"""The few features that the nonlinear candidates see: smoothed inputs, and the linear model's prediction."""

from typing import NamedTuple

import numpy as np

from edgectl.learn.auto.linear import Linear
from edgectl.learn.auto.problem import Problem
from edgectl.learn.features import Features, spread_of
from edgectl.learn.layers import Layer
from edgectl.learn.samples import design
from edgectl.learn.table import Floats

MOST_FEATURES = 48
MOST_PER_INPUT = 24
# Of more inputs than this, those are kept that correlate most with the target.
MOST_KEPT = 100


class View(NamedTuple):
    """Each fit has a layer from the design matrix to its features, since the linear prediction differs."""

    smoothed: Floats  # [rows, features]
    to_smoothed: Layer
    trends: Floats  # [rows, blocks + 1]: the linear prediction of each block's fit, and of the whole one.
    to_trends: Layer

    def matrix(self, fit: int) -> Floats:
        return np.column_stack([self.smoothed, self.trends[:, fit]])

    def layer(self, fit: int) -> Layer:
        weights = np.column_stack([self.to_smoothed.weights, self.to_trends.weights[:, fit]])
        return Layer(weights, np.append(self.to_smoothed.bias, self.to_trends.bias[fit]))


def make_view(problem: Problem, linear: Linear) -> View:
    samples = problem.samples
    features = Features.of(samples, min(MOST_FEATURES, MOST_PER_INPUT * len(samples.layout.inputs)))
    z = features(samples.x)
    spread = spread_of(z) if features.basis is not None else np.ones(features.count)
    kept = np.sort(np.argsort(-np.abs(problem.y @ z / spread), kind="stable")[:MOST_KEPT])
    to_smoothed = features.folded(np.diag(1 / spread)[:, kept])
    to_trends = linear.features.folded(linear.weights[:, :-1].T, linear.weights[:, -1])
    trends = design(samples.x, features.terms) @ to_trends.weights + to_trends.bias
    return View((z / spread)[:, kept], to_smoothed, trends, to_trends)
