"""A multilayer perceptron with one hidden layer, and the rankings that choose its inputs."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from edgectl.data.table import Floats
from edgectl.learn.method import Fit, Job, NetworkFit, PredictorMethod
from edgectl.learn.numerics.layers import Layer
from edgectl.learn.numerics.network import Features, Network, TargetScale, spread_of
from edgectl.learn.numerics.perceptron import Perceptron
from edgectl.learn.numerics.ridge import GramBlocks, until_worse
from edgectl.learn.numerics.samples import Samples, design, evenly

if TYPE_CHECKING:
    from edgectl.report.page import Page

DECAYS = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6)
FOLDS = 4
MAX_FEATURES = 100
# Rows times weights in one pass of the search and of the fit. Rows beyond still set the output weights.
SEARCH_WORK, FIT_WORK = 10_000_000, 60_000_000

RANKING_ROWS = 20_000


class Mlp(PredictorMethod):
    """A perceptron with one hidden layer, with Pearson and XGBoost rankings of its inputs.

    It is trained by L-BFGS, with the weight decay from blocked cross-validation. On very large files the
    hidden layer learns from an even sample of the rows.
    """

    name = "mlp"
    max_targets = 16

    hidden: int | None = Field(None, ge=1, le=1024)
    """Hidden units. Default: twice the number of features, less one."""
    activation: Literal["sigmoid", "tanh", "relu"] = "sigmoid"
    """The hidden units' function."""
    decay: float | None = Field(None, ge=0)
    """The penalty on squared weights. Default: found by blocked cross-validation."""
    iterations: int = Field(400, ge=1, le=100_000)
    """The most steps of the optimiser."""
    top: int | None = Field(None, ge=1)
    """Keep only this many inputs, by their XGBoost ranking."""

    def fit(self, samples: Samples, job: Job) -> Fit:
        job.progress("Ranking the inputs", 0.0)
        ranking = rank_inputs(samples, job.seed)
        samples = _with_inputs(samples, [entry["input"] for entry in ranking[: self.top]])
        decay = self._best_decay(samples, job) if self.decay is None else self.decay
        return MlpFit(samples, self._network(samples, decay, job), decay, ranking)

    def refit(self, scored: Fit, samples: Samples, job: Job) -> Fit:
        assert isinstance(scored, MlpFit)
        samples = _with_inputs(samples, [variable.name for variable in scored.layout.inputs])
        return MlpFit(samples, self._network(samples, scored.decay, job), scored.decay, scored.ranking)

    def _problem(
        self, samples: Samples, work: int
    ) -> tuple[Perceptron, Features, TargetScale, Floats, Floats]:
        features, scale = Features.of(samples, MAX_FEATURES), TargetScale.of(samples.y)
        hidden = self.hidden or min(2 * features.count - 1, 1024)
        perceptron = Perceptron(features.count, hidden, len(samples.targets), self.activation == "relu")
        rows = evenly(len(samples), max(3000, work // (hidden * (features.count + 10))))
        return perceptron, features, scale, features(samples.x[rows]), scale(samples.y[rows])

    def _best_decay(self, samples: Samples, job: Job) -> float:
        """Relaxes the decay until the held-out blocks get worse."""
        perceptron, _, _, z, y = self._problem(samples, SEARCH_WORK)
        rows, start = np.arange(len(z)), perceptron.start(z, job.rng())
        folds = [(np.delete(rows, block), block) for block in np.array_split(rows, FOLDS)]

        def error(decay: float) -> float:
            job.progress("Choosing the weight decay", DECAYS.index(decay) / len(DECAYS))
            squares = 0.0
            for fitting, checking in folds:
                found = perceptron.train(start, z[fitting], y[fitting], decay, min(self.iterations, 120))
                squares += float(np.square(perceptron.predict(found, z[checking]) - y[checking]).sum())
            return squares

        errors = until_worse(((decay, error(decay)) for decay in DECAYS), 1.1)
        return min(errors, key=errors.__getitem__)

    def _network(self, samples: Samples, decay: float, job: Job) -> Network:
        job.progress("Training the network", 0.0)
        perceptron, features, scale, z, y = self._problem(samples, FIT_WORK)
        layer, _ = perceptron.parts(
            perceptron.train(perceptron.start(z, job.rng()), z, y, decay, self.iterations)
        )
        # Given the hidden layer, the best output weights for all rows can be had exactly.
        moments = GramBlocks.of(
            lambda x: perceptron.units(layer, features(x)), samples.x, scale(samples.y), 1
        )
        last = moments.solve(moments.total, np.full(perceptron.hidden, max(decay, 1e-9)))
        if self.activation == "sigmoid":
            # tanh(a) = 2 sigmoid(2a) - 1: the same network, in the form that trains faster.
            layer = Layer(2 * layer.weights, 2 * layer.bias)
            last = np.vstack([2 * last[:-1], last[-1] - last[:-1].sum(axis=0)])
        return Network.folding(features, [layer], last, scale, self.activation.title())


def _with_inputs(samples: Samples, names: list[str]) -> Samples:
    return samples.narrowed(
        [index for index, variable in enumerate(samples.layout.inputs) if variable.name in names]
    )


class MlpFit(NetworkFit):
    def __init__(
        self, samples: Samples, network: Network, decay: float, ranking: list[dict[str, Any]]
    ) -> None:
        super().__init__(samples, network)
        self.decay, self.ranking = decay, ranking
        self.sizes = [*network.hidden[0].weights.shape, len(self.targets)]

    def details(self) -> dict[str, Any]:
        return {"layers": self.sizes, "activation": self.network.activation.lower(), "decay": self.decay}

    def summary(self) -> dict[str, Any]:
        return {**self.details(), "hidden": self.sizes[1], "ranking": self.ranking}

    def lines(self) -> list[str]:
        strongest = (
            f"{entry['input']} ({entry['xgboost']:.0%}, r = {entry['pearson']:.2f})"
            for entry in self.ranking[:5]
        )
        return [
            f"A {self.network.activation.lower()} network with layers of {'-'.join(map(str, self.sizes))} "
            f"units. Its regularisation (weight decay) is {self.decay:g}.",
            f"Strongest inputs, by XGBoost importance: {', '.join(strongest)}.",
        ]

    def report(self, page: "Page") -> None:
        used = {variable.name for variable in self.layout.inputs}
        page.section("Input rankings")
        page.table(
            ["Input", "Correlation (Pearson r)", "XGBoost importance, %", "Used"],
            [
                [
                    entry["input"],
                    round(entry["pearson"], 3),
                    round(100 * entry["xgboost"], 1),
                    entry["input"] in used,
                ]
                for entry in self.ranking
            ],
        )
        page.note(
            f"Both are for {self.targets[0].name}, on the training rows. With lags, r is that of the "
            "strongest lag."
        )


METHOD = Mlp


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
            "pearson": float(max(pearson[owners == index], key=abs)),
            "xgboost": float(gains[owners == index].sum()),
        }
        for index, variable in enumerate(samples.layout.inputs)
    ]
    return sorted(ranking, key=lambda entry: entry["xgboost"], reverse=True)
