"""A linear-Gaussian Bayesian network: learning it from evidence, and predicting with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log
from statistics import NormalDist

import numpy as np

from edgectl.learn.bayesnet.distance import Screen
from edgectl.learn.bayesnet.evidence import Evidence
from edgectl.learn.bayesnet.search import EXPLAINED, hill_climb, max_min_skeleton, reorder
from edgectl.learn.table import Floats, Mask


@dataclass(frozen=True)
class Prediction:
    """One node as a straight line in others, in the data's own units."""

    intercept: float
    coefficients: Floats
    influences: Floats  # Standard deviations of the node for one standard deviation of each other.
    spread: float  # The standard deviation of the node around the line.


@dataclass(frozen=True)
class GaussianNetwork:
    evidence: Evidence
    arcs: Mask  # [parent, child], as are the weights.
    screen: Screen

    @cached_property
    def weights(self) -> Floats:
        """Between standardised nodes, by maximum likelihood: each node's least squares on its parents."""
        correlation, weights = self.evidence.correlation, np.zeros(self.arcs.shape)
        for node, parents in enumerate(self.arcs.T):
            weights[parents, node] = _regress(correlation, node, np.flatnonzero(parents).tolist())
        return weights

    @property
    def noise(self) -> Floats:
        """The share of each node's variance that its parents leave."""
        return np.maximum(1 - (self.weights * self.evidence.correlation).sum(axis=0), EXPLAINED)

    def predict(self, node: int, given: Sequence[int]) -> Prediction:
        """The node's distribution given other nodes, be they parents, children or further off."""
        spread_through = np.linalg.inv(np.eye(len(self.noise)) - self.weights)
        covariance = spread_through.T @ (self.noise[:, None] * spread_through)
        known = list(given)
        influences = _regress(covariance, node, known)
        # Beyond the node's Markov blanket the exact answer is zero.
        influences[np.abs(influences) < 1e-9] = 0.0
        left = max(covariance[node, node] - influences @ covariance[known, node], 0.0)
        mean, deviation = self.evidence.mean, self.evidence.deviation
        coefficients = influences * deviation[node] / deviation[known]
        intercept = float(mean[node] - coefficients @ mean[known])
        return Prediction(intercept, coefficients, influences, float(np.sqrt(left) * deviation[node]))


def learn_network(
    evidence: Evidence,
    required: Mask | None = None,
    forbidden: Mask | None = None,
    confidence: float = 0.95,
    refine: bool = True,
) -> GaussianNetwork:
    """Screen pairs by distance covariance, climb within the max-min skeleton, and refine.

    The refinement may join pairs that the screen left out: where feedback cancels an effect, cause and
    effect look independent until the other causes are known.
    """
    correlation, count = evidence.correlation, evidence.count
    pairs = ~np.eye(len(correlation), dtype=bool)
    required = np.zeros_like(pairs) if required is None else required
    allowed = pairs if forbidden is None else pairs & ~forbidden
    screen, critical_z = Screen(evidence.sample, confidence), NormalDist().inv_cdf((1 + confidence) / 2)
    skeleton = max_min_skeleton(correlation, screen.dependent, count, critical_z)
    arcs = hill_climb(correlation, allowed & skeleton, required, log(count) / count)
    if refine:
        # No test guards these arcs, so each also pays for having been picked from many (the extended BIC).
        arcs = reorder(correlation, arcs, allowed, required, (log(count) + 2 * log(len(pairs))) / count)
    return GaussianNetwork(evidence, arcs, screen)


def _regress(covariance: Floats, node: int, given: list[int]) -> Floats:
    solution = np.linalg.lstsq(covariance[np.ix_(given, given)], covariance[given, node], rcond=EXPLAINED)[0]
    return np.asarray(solution, np.float64)
