"""The boosted trees candidate, for thresholds and operating modes that no smooth model fits."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import orjson
import xgboost
from onnx import TensorProto

from edgectl.learn.auto.problem import Candidate, Problem
from edgectl.learn.auto.view import View
from edgectl.learn.graph import ML_DOMAIN, Graph
from edgectl.learn.layers import Layer
from edgectl.learn.table import Floats

SETTINGS = {
    "max_depth": 5,
    "eta": 0.1,
    "max_bin": 128,
    "min_child_weight": 5,
    "subsample": 0.7,
    "colsample_bynode": 0.5,
    "base_score": 0.0,
    "nthread": 1,  # With more, the result would depend on the machine.
}
MOST_ROWS = 5000
# A threshold is a value that the data has. Rounding must not push that value below it.
NUDGE = 1e-5
ROUNDS_A_LOOK, MOST_ROUNDS = 20, 300


@dataclass(frozen=True)
class Trees:
    layer: Layer  # From the design matrix to what the trees split on, with no activation.
    booster: xgboost.Booster
    factor: float = 1.0

    def times(self, share: float) -> Self:
        return replace(self, factor=self.factor * share)

    def predict(self, matrix: Floats) -> Floats:
        z = (matrix @ self.layer.weights + self.layer.bias).astype(np.float32)
        return self.factor * self.booster.inplace_predict(z).astype(float)[:, None]

    def build(self, graph: Graph, matrix: str) -> str:
        z = graph.op("Cast", graph.affine(matrix, *self.layer), to=TensorProto.FLOAT)
        return graph.to_numbers(graph.op("TreeEnsembleRegressor", z, domain=ML_DOMAIN, **self._attributes()))

    def _attributes(self) -> dict[str, Any]:
        trees = orjson.loads(self.booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        left, right, features, values = (
            np.concatenate([tree[key] for tree in trees])
            for key in ("left_children", "right_children", "split_indices", "split_conditions")
        )
        sizes = [len(tree["left_children"]) for tree in trees]
        owners, nodes = np.repeat(np.arange(len(trees)), sizes), np.concatenate(list(map(np.arange, sizes)))
        # XGBoost keeps a leaf's value in the place of its threshold.
        is_leaf = left < 0
        return {
            "n_targets": 1,
            "nodes_treeids": owners.tolist(),
            "nodes_nodeids": nodes.tolist(),
            "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LT").tolist(),
            "nodes_featureids": features.tolist(),
            "nodes_values": values.astype(float).tolist(),
            "nodes_truenodeids": np.maximum(left, 0).tolist(),
            "nodes_falsenodeids": np.maximum(right, 0).tolist(),
            "target_treeids": owners[is_leaf].tolist(),
            "target_nodeids": nodes[is_leaf].tolist(),
            "target_ids": [0] * int(is_leaf.sum()),
            "target_weights": (self.factor * values[is_leaf]).tolist(),
        }


def fit_trees(problem: Problem, view: View) -> Candidate:
    return _fit("trees", problem, view, SETTINGS)


def fit_coarse_trees(problem: Problem, view: View) -> Candidate:
    """Blind to the linear prediction, with large leaves: a second opinion that never extrapolates."""
    blind = view._replace(trends=0 * view.trends, to_trends=Layer(*(0 * part for part in view.to_trends)))
    leaf_rows = min(20, len(problem.y) // 10)
    return _fit("coarse trees", problem, blind, {**SETTINGS, "min_child_weight": leaf_rows, "subsample": 1.0})


def _fit(name: str, problem: Problem, view: View, settings: dict[str, Any]) -> Candidate:
    settings = {**settings, "seed": problem.seed}
    rounds, held_out = _best_rounds(problem, view, settings)
    booster = xgboost.train(settings, xgboost.DMatrix(view.matrix(-1), problem.y, nthread=1), rounds)
    weights, bias = view.layer(-1)
    return Candidate(name, Trees(Layer(weights, bias + NUDGE), booster), held_out)


def _best_rounds(problem: Problem, view: View, settings: dict[str, Any]) -> tuple[int, Floats]:
    """Grows the fits for all blocks side by side, until together they stop gaining."""
    runs = []
    for fit, block in enumerate(problem.blocks):
        z, rows = view.matrix(fit), problem.outside(block, MOST_ROWS)
        seen, unseen = (
            xgboost.DMatrix(z[rows], problem.y[rows], nthread=1),
            xgboost.DMatrix(z[block], nthread=1),
        )
        runs.append((xgboost.Booster(settings, [seen, unseen]), seen, unseen))
    looks: dict[int, Floats] = {}
    before = np.inf
    for rounds in range(ROUNDS_A_LOOK, MOST_ROUNDS + 1, ROUNDS_A_LOOK):
        for booster, seen, _ in runs:
            for step in range(rounds - ROUNDS_A_LOOK, rounds):
                booster.update(seen, step)
        looks[rounds] = np.concatenate([booster.predict(unseen) for booster, _, unseen in runs]).astype(float)
        if problem.error(looks[rounds]) > 0.99 * before:
            break
        before = problem.error(looks[rounds])
    return min(looks.items(), key=lambda look: problem.error(look[1]))
