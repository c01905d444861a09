"""Scores of a fit on held-out rows, beside those of simple baselines."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from edgectl.data.table import Floats, Indices, Table
from edgectl.learn.method import Fit, NetworkFit
from edgectl.learn.numerics.network import Features, Network, TargetScale, spread_of
from edgectl.learn.numerics.ridge import GramBlocks
from edgectl.learn.numerics.samples import Samples, chunks, evenly
from edgectl.models.card import Variable, Verdict

Scores = dict[str, float | None]
# A model must be this far below a baseline's error to count as better.
CLEARLY = 0.98
# Below this, the model's error is over 87 % of the target's own standard deviation.
WEAK_R2 = 0.25
BASELINE_ROWS = 100_000
SCORE_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "in_band": "In band, %",
    "accuracy": "Accuracy, %",
    "bias": "Mean error",
}
BASELINE_NAMES = {
    "mean": "The mean of the training rows",
    "ridge": "Ridge regression on the same inputs and lags",
    "last_value": "The target's last known value",
    "commonest": "Always the most common class",
}


@dataclass
class Evaluation:
    """One target on the scoring rows."""

    target: Variable
    rows: Indices
    actual: Floats
    predicted: Floats
    band: float
    baseline_predictions: dict[str, Floats]
    # For each input, how much the error grows when it is shuffled.
    importances: dict[str, float] = field(default_factory=dict)

    def score(self, predicted: Floats) -> Scores:
        if self.target.categories:
            return {"accuracy": float(np.mean(predicted == self.actual))}
        errors, variance = predicted - self.actual, self.actual.var()
        return {
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
            "r2": float(1 - np.mean(errors**2) / variance) if variance > 0 else None,
            "in_band": float(np.mean(np.abs(errors) <= self.band)),
        }

    @property
    def scores(self) -> Scores:
        return self.score(self.predicted)

    @property
    def baselines(self) -> dict[str, Scores]:
        return {name: self.score(predicted) for name, predicted in self.baseline_predictions.items()}

    def table(self) -> tuple[list[str], list[list[str | float | None]]]:
        """The header and rows that the terminal and the report show."""
        named = {"This model": self.scores}
        named |= {BASELINE_NAMES[name]: scores for name, scores in self.baselines.items()}
        return score_table(named)

    def error(self, predicted: Floats, rows: Indices | slice = slice(None)) -> float:
        """The share misclassified, or the RMSE."""
        errors = predicted - self.actual[rows]
        return float(np.mean(errors != 0) if self.target.categories else np.sqrt(np.mean(errors**2)))

    def confusion(self) -> Indices:
        """Counts by [actual, predicted]."""
        size = len(self.target.categories)
        return np.bincount((self.actual * size + self.predicted).astype(np.intp), minlength=size**2).reshape(
            size, size
        )

    def verdict(self) -> Verdict:
        """Every figure in it is one of `table`."""
        subject, own = f"The model of {self.target.name}", self.error(self.predicted)
        errors = {baseline: self.error(values) for baseline, values in self.baseline_predictions.items()}
        if not self.target.categories:
            return self._regression_verdict(subject, own, errors)
        figures = (
            f"always giving the most common class: {1 - own:.1%} right against {1 - errors['commonest']:.1%}"
        )
        if own >= CLEARLY * errors["commonest"]:
            return Verdict(level="fail", text=f"{subject} is no better than {figures}. Do not use it.")
        return Verdict(level="pass", text=f"{subject} beats {figures}.")

    def _regression_verdict(self, subject: str, own: float, errors: dict[str, float]) -> Verdict:
        figures, r2 = f"RMSE {own:.4g} against {errors['mean']:.4g}", self.scores["r2"]
        if own >= CLEARLY * errors["mean"]:
            text = f"{subject} is no better than a constant, the mean: {figures}. Do not use it."
            return Verdict(level="fail", text=text)
        text = f"{subject} beats the mean ({figures})"
        if r2 is not None and r2 <= 0:
            text += f", but explains none of the variation in the later rows (R² {r2:.4g}). Do not use it."
            return Verdict(level="fail", text=text)
        if r2 is not None and r2 < WEAK_R2:
            text += f", but explains little of the variation in the later rows (R² {r2:.4g})."
            return Verdict(level="warn", text=text)
        is_worse = own > errors["ridge"] / CLEARLY + 1e-4 * errors["mean"]
        link = " and" if own < CLEARLY * errors["ridge"] else ", but is no better than"
        text += f"{link} ridge regression ({errors['ridge']:.4g})."
        if own >= errors.get("last_value", np.inf):
            text += f" Its last value, where that is known in time, is closer ({errors['last_value']:.4g})."
        return Verdict(level="warn" if is_worse else "pass", text=text)


def score_table(named: dict[str, Scores]) -> tuple[list[str], list[list[str | float | None]]]:
    header = ["", *map(SCORE_NAMES.__getitem__, next(iter(named.values())))]
    return header, [
        [
            name,
            *(value * 100 if value and "%" in SCORE_NAMES[key] else value for key, value in scores.items()),
        ]
        for name, scores in named.items()
    ]


def default_band(values: Floats) -> float:
    return float(f"{spread_of(values[:, None])[0] / 2:.2g}")


def fit_ridge(samples: Samples) -> NetworkFit:
    """The baseline that every regressor is scored beside."""
    features, scale = Features.of(samples, most=600), TargetScale.of(samples.y)
    moments = GramBlocks.of(features, samples.x, scale(samples.y))
    weights = moments.path(moments.total)[moments.best_penalty()]
    return NetworkFit(samples, Network.folding(features, (), weights, scale))


def predict_samples(predict: Callable[[Floats], Floats], x: Floats) -> Floats:
    return np.concatenate([predict(x[part]) for part in chunks(len(x))])


def evaluate(
    fit: Fit,
    fitting: Samples,
    scoring: Samples,
    table: Table,
    band: float | None,
    seed: int,
    columns: list[int] | None = None,
) -> list[Evaluation]:
    """`columns` are the targets' among the fit's outputs, if not the first."""

    def predict(x: Floats) -> Floats:
        return fit.predict(x)[:, columns or slice(None)]

    x = scoring.windows_for(fit.layout)
    predicted = predict_samples(predict, x)
    ridge = None
    if not fit.targets[0].categories:
        ridge = predict_samples(
            fit_ridge(fitting.take(evenly(len(fitting), BASELINE_ROWS))).predict, scoring.x
        )
    evaluations = []
    for index, target in enumerate(fit.targets):
        known = fitting.y[:, index]
        if ridge is None:
            baselines = {"commonest": np.full(len(x), float(np.bincount(known.astype(np.intp)).argmax()))}
        else:
            baselines = {"mean": np.full(len(x), known.mean()), "ridge": ridge[:, index]}
            if table.times_s is not None or scoring.layout.lags:
                baselines["last_value"] = _last_values(table[target.name].values, scoring.rows)
        width = band or default_band(known)
        evaluations.append(
            Evaluation(target, scoring.rows, scoring.y[:, index], predicted[:, index], width, baselines)
        )
    _add_importances(evaluations, predict, fit.layout.inputs, x, np.random.default_rng(seed))
    return evaluations


def _last_values(values: Floats, rows: Indices) -> Floats:
    known = np.flatnonzero(np.isfinite(values))
    return values[known[np.maximum(np.searchsorted(known, rows) - 1, 0)]]


def _add_importances(
    evaluations: list[Evaluation],
    predict: Callable[[Floats], Floats],
    inputs: tuple[Variable, ...],
    x: Floats,
    rng: np.random.Generator,
) -> None:
    count = len(inputs)
    rows = evenly(len(x), max(200, min(1000, 20_000_000 // (count * x.shape[1]))))
    x = x[rows]
    order = rng.permutation(len(x))
    for index, variable in enumerate(inputs):
        shuffled = x.copy()
        shuffled[:, index::count] = x[order, index::count]
        predicted = predict_samples(predict, shuffled)
        for column, evaluation in enumerate(evaluations):
            before = evaluation.error(evaluation.predicted[rows], rows)
            evaluation.importances[variable.name] = evaluation.error(predicted[:, column], rows) - before
