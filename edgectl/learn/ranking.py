"""How much each input has to do with a target, before any model of it is chosen."""

from typing import Any

import numpy as np

from edgectl.learn.features import spread_of
from edgectl.learn.samples import Samples, design, evenly
from edgectl.learn.table import Floats

RANKING_ROWS = 20_000


def correlations(first: Floats, second: Floats) -> Floats:
    """Pearson's r of each column of `first` with each of `second`; 0 where one is constant."""
    left, right = ((matrix - matrix.mean(axis=0)) / spread_of(matrix) for matrix in (first, second))
    return left.T @ right / len(left)


def boosting_gains(matrix: Floats, y: Floats, seed: int, rounds: int = 60) -> Floats:
    """Each column's share of the error that XGBoost's trees remove."""
    import xgboost

    settings = {"max_depth": 4, "eta": 0.2, "max_bin": 32, "min_child_weight": 3, "seed": seed, "nthread": 1}
    data = xgboost.DMatrix((matrix - matrix.mean(axis=0)) / spread_of(matrix), y / spread_of(y), nthread=1)
    found: dict[str, Any] = xgboost.train(settings, data, rounds).get_score(importance_type="total_gain")
    gains = np.array([found.get(f"f{column}", 0.0) for column in range(matrix.shape[1])])
    return gains / (gains.sum() or 1.0)


def rank_inputs(samples: Samples, seed: int) -> list[dict[str, Any]]:
    """For each input, strongest first: its best correlation with the first target, and its share of gain."""
    terms = samples.layout.terms()
    few = samples.take(evenly(len(samples), min(RANKING_ROWS, 2_000_000 // len(terms))))
    matrix, y = design(few.x, terms), few.y[:, :1]
    pearson, gains = correlations(matrix, y)[:, 0], boosting_gains(matrix, y, seed)
    owners = np.array([term.input for term in terms])
    ranking = [
        {
            "input": variable.name,
            "pearson": float(max(pearson[owners == place], key=abs)),
            "xgboost": float(gains[owners == place].sum()),
        }
        for place, variable in enumerate(samples.layout.inputs)
    ]
    return sorted(ranking, key=lambda entry: entry["xgboost"], reverse=True)
