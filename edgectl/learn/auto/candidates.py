"""The regressors that `auto` tries: ridge, an ELM, perceptrons and boosted trees.

Each gives a model of the scaled target, and its predictions of blocks of time that it was not fitted on.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
import xgboost
from onnx import TensorProto

from edgectl.data.table import Floats, Indices
from edgectl.learn.numerics.graph import ML_DOMAIN, Graph
from edgectl.learn.numerics.layers import Layer, random_layer
from edgectl.learn.numerics.network import Features, Network, TargetScale, spread_of, summed
from edgectl.learn.numerics.perceptron import Perceptron
from edgectl.learn.numerics.ridge import PENALTIES, GramBlocks, fold_edges, until_worse
from edgectl.learn.numerics.samples import Samples, design, evenly

# A smaller share of the blend is not worth its time in every cycle.
LEAST_SHARE = 0.04

MOST_LINEAR_FEATURES = 200
# How much the changes from row to row count beside the levels. Differencing removes slow drift.
CHANGE_WEIGHTS = (30.0, 1000.0)
# The time constants of the responses that are tried, as shares of the longest lag.
FADING = (0.15, 0.6)
# How fast a share falls with the error: among penalties, and among priors.
PENALTY_SHARPNESS, PRIOR_SHARPNESS = 30, 10

MOST_VIEW_FEATURES = 48
MOST_VIEW_FEATURES_PER_INPUT = 24
# Of more inputs than this, those are kept that correlate most with the target.
MOST_KEPT = 100

ELM_UNITS, ELM_SPREADS = 200, (0.4, 1.0)
PERCEPTRON_UNITS, PERCEPTRON_TOLERANCE = 20, 3e-5
MOST_PERCEPTRON_ROWS = 4000
# The most steps of the optimiser at each weight decay, from the strongest.
DECAY_STEPS = {3e-2: 40, 1e-2: 40, 3e-3: 40, 1e-3: 80, 3e-4: 80, 1e-4: 80, 1e-5: 80, 1e-6: 80}

TREE_SETTINGS = {
    "max_depth": 5,
    "eta": 0.2,
    "max_bin": 128,
    "min_child_weight": 5,
    "subsample": 0.7,
    "colsample_bynode": 0.5,
    "base_score": 0.0,
    "nthread": 1,  # With more, the result would depend on the machine.
}
MOST_TREE_ROWS = 5000
# A threshold is a value that the data has. Rounding must not push that value below it.
THRESHOLD_MARGIN = 1e-5
ROUNDS_PER_CHECK, MOST_ROUNDS = 10, 150


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    member: "Network | Trees"  # The scaled target from the design matrix.
    held_out: Floats  # For each row, the prediction of a fit that did not see its block.


@dataclass
class TrainingSet:
    samples: Samples
    seed: int

    @cached_property
    def scale(self) -> TargetScale:
        return TargetScale.of(self.samples.y)

    @cached_property
    def y(self) -> Floats:
        return self.scale(self.samples.y)[:, 0]

    @cached_property
    def blocks(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(fold_edges(len(self.y)).tolist())]

    @cached_property
    def range(self) -> tuple[Floats, Floats]:
        """Of each column of the design matrix."""
        matrix = design(self.samples.x, self.samples.layout.terms())
        return matrix.min(axis=0), matrix.max(axis=0)

    def outside(self, block: slice, most: int) -> Indices:
        """Up to `most` of the rows that a block's fit may see."""
        rows = np.r_[: block.start, block.stop : len(self.y)]
        return rows[evenly(len(rows), most)]

    def held_out(self, regressors: Floats, weights: Floats) -> Floats:
        """Each block's predictions by its own row of `weights`, which end with the intercept."""
        return np.concatenate(
            [regressors[block] @ own[:-1] + own[-1] for block, own in zip(self.blocks, weights, strict=False)]
        )

    def error(self, held_out: Floats) -> float:
        return float(np.mean((held_out - self.y) ** 2))


class Linear(NamedTuple):
    candidate: Candidate
    features: Features
    weights: Floats  # [blocks + 1, features + 1]: with each block left out, and last on all.


def fit_linear(training: TrainingSet) -> Linear:
    features = Features.of(training.samples, MOST_LINEAR_FEATURES)
    z = features(training.samples.x)
    levels = GramBlocks.of(lambda rows: rows, z, training.y[:, None])
    weights, errors = _fits(levels, levels, features)
    misses = training.held_out(z, weights[int(np.argmin(errors))]) - training.y
    if misses[1:] @ misses[:-1] > 0.3 * misses @ misses and features.count <= 2 * MOST_LINEAR_FEATURES:
        changes = _changes(training, z)
        for weight in CHANGE_WEIGHTS:
            more = _fits(GramBlocks(levels.blocks + weight * changes, levels.count), levels, features)
            weights, errors = weights + more[0], errors + more[1]
    mean = np.tensordot(_shares_by_error(np.array(errors), PRIOR_SHARPNESS), weights, 1)
    network = Network(*features.folded(mean[-1, :-1, None], mean[-1, -1:]))
    return Linear(Candidate("ridge", network, training.held_out(z, mean)), features, mean)


def _fits(fitted: GramBlocks, judged: GramBlocks, features: Features) -> tuple[list[Floats], list[float]]:
    """For each prior, its weights as in `Linear` and its validation error."""
    weights, errors = [], []
    for paths in _paths(fitted, judged, features):
        by_penalty = judged.path_errors(paths)
        weights.append(np.tensordot(paths[..., 0], _shares_by_error(by_penalty, PENALTY_SHARPNESS), (1, 0)))
        errors.append(by_penalty.min())
    return weights, errors


def _shares_by_error(errors: Floats, sharpness: float) -> Floats:
    """Shares that sum to one. Near ties are averaged, since validation cannot tell them apart."""
    shares = (errors / errors.min()) ** -sharpness
    return shares / shares.sum()


def _changes(training: TrainingSet, z: Floats) -> Floats:
    """Sums like those of `GramBlocks`, of the differences between rows that follow each other."""
    joined = np.column_stack([z, np.zeros(len(z)), training.y])
    blocks = []
    for block in training.blocks:
        gaps = np.diff(training.samples.rows[block])
        steps = np.diff(joined[block], axis=0)[gaps <= 2 * np.median(gaps) if len(gaps) else slice(0)]
        blocks.append(steps.T @ steps)
    return np.array(blocks)


def _paths(fitted: GramBlocks, judged: GramBlocks, features: Features) -> Iterator[Floats]:
    """Ridge paths if all weights are alike, if responses fade, and if few weights matter."""
    inputs, lags = features.inputs_and_lags()
    fading = [_fading(inputs, lags, share * lags.max()) for share in FADING if lags.max() > 1]
    fits = len(fitted.blocks) + 1
    plain = np.array([fitted.paths(), *(fitted.paths([basis] * fits) for basis in fading)])
    yield from plain
    errors = np.array(list(map(judged.path_errors, plain)))
    prior, penalty = np.unravel_index(errors.argmin(), errors.shape)
    # Each fold has its own pilot fit, so that no block affects the weights that are validated on it.
    pilots = plain[prior, :, penalty, :-1, 0]
    yield fitted.paths([_sparse(inputs, pilot, 0.1) for pilot in pilots])
    if fading:
        shape = [np.eye(len(lags)), *fading][prior]
        yield fitted.paths([_sparse(inputs, pilot, 1.0) @ shape for pilot in pilots])


def _fading(inputs: Indices, lags: Floats, time_constant: float) -> Floats:
    """A root of the covariance of responses that are smooth, and die away with this time constant."""
    covariance = np.exp(-np.maximum.outer(lags, lags) / time_constant) * (inputs[:, None] == inputs)
    return np.linalg.cholesky(covariance + 1e-6 * np.eye(len(lags)))


def _sparse(inputs: Indices, pilot: Floats, shared: float) -> Floats:
    """An adaptive prior: less penalty on the pilot's large weights. The `shared` part is per input."""
    by_input = (np.bincount(inputs, pilot**2) / np.maximum(np.bincount(inputs), 1))[inputs]
    variances = shared * by_input + (1 - shared) * pilot**2
    return np.diag(np.sqrt(variances / (variances.mean() or 1.0)))


class FeatureView(NamedTuple):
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


def make_view(training: TrainingSet, linear: Linear) -> FeatureView:
    samples = training.samples
    features = Features.of(
        samples, min(MOST_VIEW_FEATURES, MOST_VIEW_FEATURES_PER_INPUT * len(samples.layout.inputs))
    )
    z = features(samples.x)
    spread = spread_of(z) if features.basis is not None else np.ones(features.count)
    kept = np.sort(np.argsort(-np.abs(training.y @ z / spread), kind="stable")[:MOST_KEPT])
    to_smoothed = features.folded(np.diag(1 / spread)[:, kept])
    to_trends = linear.features.folded(linear.weights[:, :-1].T, linear.weights[:, -1])
    trends = design(samples.x, features.terms) @ to_trends.weights + to_trends.bias
    return FeatureView((z / spread)[:, kept], to_smoothed, trends, to_trends)


def fit_elm(training: TrainingSet, view: FeatureView) -> Candidate:
    rng = np.random.default_rng(training.seed)
    return min(
        (_elm(training, view, spread, rng) for spread in ELM_SPREADS),
        key=lambda elm: training.error(elm.held_out),
    )


def _elm(training: TrainingSet, view: FeatureView, spread: float, rng: np.random.Generator) -> Candidate:
    z = view.smoothed
    layer = random_layer(z, ELM_UNITS, rng, spread)
    regressors = np.hstack([z, layer(z)])
    moments = GramBlocks.of(lambda rows: rows, regressors, training.y[:, None])
    paths = moments.paths()
    errors = moments.path_errors(paths)
    # A penalty below the noise per row allows weights larger than the target's whole spread. Such
    # weights cancel among the rows that were seen, so they validate well, but fail just outside that range.
    plausible = min(errors.min() / len(z), PENALTIES[-1]) <= PENALTIES
    weights = paths[:, np.where(plausible, errors, np.inf).argmin()]
    last, count = weights[-1], z.shape[1]
    network = Network(last[:count], last[-1], (layer,), last[count:-1])
    return Candidate("elm", network.after(view.to_smoothed), training.held_out(regressors, weights[..., 0]))


def fit_perceptrons(training: TrainingSet, view: FeatureView) -> Candidate:
    """Weight decay is relaxed while that helps."""
    errors = until_worse(
        ((each, training.error(each.held_out)) for each in _committees(training, view)), 1.05
    )
    return min(errors, key=errors.__getitem__)


def _committees(training: TrainingSet, view: FeatureView) -> Iterator[Candidate]:
    """For each weight decay, the mean of one perceptron for each block that is left out."""
    rng = np.random.default_rng(training.seed)
    matrices = [view.matrix(fit) for fit in range(len(training.blocks))]
    rows = [training.outside(block, MOST_PERCEPTRON_ROWS) for block in training.blocks]
    perceptron = Perceptron(matrices[0].shape[1], PERCEPTRON_UNITS, 1, tolerance=PERCEPTRON_TOLERANCE)
    starts = [perceptron.start(z[own], rng) for z, own in zip(matrices, rows, strict=True)]
    points = starts
    for decay, steps in DECAY_STEPS.items():
        points = [
            perceptron.train(point, z[own], training.y[own, None], decay, steps)
            for point, z, own in zip(points, matrices, rows, strict=True)
        ]
        held_out = [
            perceptron.predict(point, z[block])[:, 0]
            for point, z, block in zip(points, matrices, training.blocks, strict=True)
        ]
        yield Candidate("mlp", _committee(perceptron, points, view), np.concatenate(held_out))
        points = list(map(perceptron.revived, points, starts))


def _committee(perceptron: Perceptron, points: list[Floats], view: FeatureView) -> Network:
    networks = [Network(None, last[-1], (layer,), last[:-1]) for layer, last in map(perceptron.parts, points)]
    return summed(
        [network.after(view.layer(fit)).times(1 / len(points)) for fit, network in enumerate(networks)]
    )


@dataclass(frozen=True)
class Trees:
    layer: Layer  # From the design matrix to what the trees split on, with no activation.
    booster: Callable[[], xgboost.Booster]  # Grown at the first call, which trees with no share never get.
    factor: float = 1.0

    def times(self, share: float) -> Self:
        return replace(self, factor=self.factor * share)

    def predict(self, matrix: Floats) -> Floats:
        z = (matrix @ self.layer.weights + self.layer.bias).astype(np.float32)
        return self.factor * self.booster().inplace_predict(z).astype(float)[:, None]

    def build(self, graph: Graph, matrix: str) -> str:
        z = graph.op("Cast", graph.affine(matrix, *self.layer), to=TensorProto.FLOAT)
        return graph.to_numbers(graph.op("TreeEnsembleRegressor", z, domain=ML_DOMAIN, **self._attributes()))

    def _attributes(self) -> dict[str, Any]:
        trees = orjson.loads(self.booster().save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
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


def fit_trees(training: TrainingSet, view: FeatureView) -> Candidate:
    return _boost("trees", training, view, TREE_SETTINGS)


def fit_coarse_trees(training: TrainingSet, view: FeatureView) -> Candidate:
    """Trees with large leaves and without the linear prediction, so they never extrapolate."""
    blind = view._replace(trends=0 * view.trends, to_trends=Layer(*(0 * part for part in view.to_trends)))
    leaf_rows = min(20, len(training.y) // 10)
    return _boost(
        "coarse trees", training, blind, {**TREE_SETTINGS, "min_child_weight": leaf_rows, "subsample": 1.0}
    )


def _boost(name: str, training: TrainingSet, view: FeatureView, settings: dict[str, Any]) -> Candidate:
    settings = {**settings, "seed": training.seed}
    rounds, held_out = _best_rounds(training, view, settings)
    booster = cache(
        lambda: xgboost.train(settings, xgboost.DMatrix(view.matrix(-1), training.y, nthread=1), rounds)
    )
    weights, bias = view.layer(-1)
    return Candidate(name, Trees(Layer(weights, bias + THRESHOLD_MARGIN), booster), held_out)


def _best_rounds(training: TrainingSet, view: FeatureView, settings: dict[str, Any]) -> tuple[int, Floats]:
    """Grows the fits for all blocks side by side, until together they stop gaining."""
    runs = []
    for fit, block in enumerate(training.blocks):
        z, rows = view.matrix(fit), training.outside(block, MOST_TREE_ROWS)
        seen, unseen = (
            xgboost.DMatrix(z[rows], training.y[rows], nthread=1),
            xgboost.DMatrix(z[block], nthread=1),
        )
        runs.append((xgboost.Booster(settings, [seen, unseen]), seen, unseen))
    predictions: dict[int, Floats] = {}
    before = np.inf
    for rounds in range(ROUNDS_PER_CHECK, MOST_ROUNDS + 1, ROUNDS_PER_CHECK):
        for booster, seen, _ in runs:
            for step in range(rounds - ROUNDS_PER_CHECK, rounds):
                booster.update(seen, step)
        predictions[rounds] = np.concatenate([booster.predict(unseen) for booster, _, unseen in runs]).astype(
            float
        )
        if training.error(predictions[rounds]) > 0.99 * before:
            break
        before = training.error(predictions[rounds])
    return min(predictions.items(), key=lambda item: training.error(item[1]))
