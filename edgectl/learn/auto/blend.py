"""How much each candidate counts, and where the blend's level is now."""

import numpy as np
from scipy.optimize import nnls

from edgectl.learn.table import Floats

# How fast a share falls with the squared error: 20 % more leaves about a third of it.
SHARPNESS = 6
# A smaller share is not worth its time in every cycle.
LEAST_SHARE = 0.04
# The latest errors, over about this share of the record, are expected to last in part.
RECENT_SHARE, LASTING = 0.15, 0.6
STRETCHES = 10


def blend_shares(errors: Floats) -> Floats:
    """The mix with the least error, held towards an even one among the candidates near the best.

    `errors` is [rows, candidates], over all blocks: a candidate that fails badly in one can do so again.
    """
    products = errors.T @ errors + 1e-30 * np.eye(errors.shape[1])
    products /= products.diagonal().min()
    root = np.linalg.cholesky(products + np.diag(np.minimum(products.diagonal(), 1e20) ** SHARPNESS))
    shares = nnls(root.T, np.linalg.solve(root, np.ones(len(root))))[0]
    shares[shares < LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()


def recent_level(errors: Floats) -> float:
    """What to add to a model whose errors these are, in time order. Zero unless they drift beyond chance."""
    if len(errors) < 5 * STRETCHES:
        return 0.0
    drift = np.mean([stretch.mean() ** 2 for stretch in np.array_split(errors, STRETCHES)])
    by_chance = 2 * errors.var() * STRETCHES / len(errors)
    if drift <= by_chance:
        return 0.0
    weights = np.exp(np.arange(-len(errors), 0) / (RECENT_SHARE * len(errors)))
    return float(LASTING * (1 - by_chance / drift) * np.average(errors, weights=weights))
