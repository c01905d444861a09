"""`edgectl train pnn`: a probabilistic neural network, a classifier by Parzen densities and least risk."""

import heapq
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.optimize import minimize

from edgectl.data.table import Floats, Indices
from edgectl.errors import InputError
from edgectl.learn.method import Fit, Job, PredictorMethod
from edgectl.learn.numerics.graph import Graph
from edgectl.learn.numerics.network import spread_of
from edgectl.learn.numerics.samples import Samples, chunks, design, evenly
from edgectl.models.card import Variable

if TYPE_CHECKING:
    from edgectl.report.page import Page

FOLDS = 10
TUNING_ROWS = 2000
COMMON_SPREADS = np.geomspace(0.02, 5, 13)
SPREAD_LIMITS = (0.005, 100.0)
# No row costs more than this probability does, so that one wrong label cannot set the spread.
LEAST_PROBABILITY = 1e-3
# The standard deviation of the prior that ties each input's log-spread to the common one.
SPREAD_PRIOR_SD = 0.7

FEW_ROWS = 5

MOST_CLASSES = 100
MOST_TERMS = 500


@dataclass(frozen=True)
class SpreadSearch:
    """Spreads in standard deviations of each input, and the cross-validation that chose them."""

    spreads: Floats
    common_spread: float
    accuracy: float
    curve: Floats  # For each of COMMON_SPREADS: log loss and accuracy.


class _CrossValidation:
    """Each row is classified by the rows of the other folds.

    A fold is an unbroken stretch of each class. Leaving out one row would leak, as its neighbours in time
    are nearly the same, and plain blocks would take a whole class out of a file that is sorted by class.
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


def tune_spreads(z: Floats, classes: Indices, per_input: bool) -> SpreadSearch:
    """The best common spread on a grid, then a descent, which widens inputs that only add noise."""
    validation, width = _CrossValidation(z, classes), z.shape[1]
    scores = [validation.score(np.full(width, spread)) for spread in COMMON_SPREADS]
    curve = np.array([(loss / len(validation.z), accuracy) for loss, _, accuracy in scores])
    common = float(COMMON_SPREADS[curve[:, 0].argmin()])

    def objective(logarithms: Floats) -> tuple[float, Floats]:
        loss, gradient, _ = validation.score(np.exp(logarithms) * np.ones(width))
        if not per_input:
            return loss, gradient.sum(keepdims=True)
        apart = (logarithms - logarithms.mean()) / SPREAD_PRIOR_SD
        return loss + 0.5 * apart @ apart, gradient + apart / SPREAD_PRIOR_SD

    start = np.full(width if per_input else 1, np.log(common))
    bounds = [np.log(SPREAD_LIMITS)] * len(start)
    found = minimize(objective, start, jac=True, bounds=bounds, options={"maxfun": 25, "ftol": 1e-4})
    spreads = np.exp(found.x) * np.ones(width)
    return SpreadSearch(spreads, common, validation.score(spreads)[2], curve)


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


class PnnFit(Fit):
    def __init__(
        self,
        samples: Samples,
        scaled: Floats,
        mean: Floats,
        deviation: Floats,
        spreads: Floats,
        priors: Floats,
        loss: Floats,
        most_patterns: int,
        tuning: SpreadSearch | None,
    ) -> None:
        self.labels = samples.targets[0].categories
        super().__init__(samples, tuple(Variable(name=f"p_{label}", low=0, high=1) for label in self.labels))
        self.terms = self.layout.terms()
        self.mean, self.widths, self.spreads = mean, deviation * spreads, spreads
        self.priors, self.loss, self.tuning = priors, loss, tuning
        classes = samples.y[:, 0].astype(np.intp)
        self.counts = np.bincount(classes, minlength=len(self.labels))
        self.patterns, kinds, sizes = condense(scaled, classes, most_patterns)
        self.bias = np.log(priors[kinds] * sizes / self.counts[kinds]) - 0.5 * (self.patterns**2).sum(axis=1)
        self.membership = np.eye(len(self.labels))[kinds]
        # Equal risks go to the first class, and not to whichever rounding favours on this machine.
        self.tie_break = np.arange(len(self.labels)) * 1e-9 * loss.max()

    def predict(self, x: Floats) -> Floats:
        scaled = (design(x, self.terms) - self.mean) / self.widths
        probabilities = posteriors(scaled, self.patterns, self.bias, self.membership)
        return np.column_stack([(probabilities @ self.loss + self.tie_break).argmin(axis=1), probabilities])

    def build(self, graph: Graph, x: str) -> str:
        scaled = graph.standardise(graph.design(x, self.terms), self.mean, self.widths)
        kernels = graph.op("Softmax", graph.affine(scaled, self.patterns.T, self.bias), axis=1)
        probabilities = graph.affine(kernels, self.membership)
        choice = graph.op("ArgMax", graph.affine(probabilities, -self.loss, -self.tie_break), axis=1)
        return graph.op("Concat", graph.to_numbers(choice), probabilities, axis=1)

    def details(self) -> dict[str, Any]:
        return {
            "classes": self.labels,
            "spreads": {
                term.name: float(spread) for term, spread in zip(self.terms, self.spreads, strict=True)
            },
            "priors": dict(zip(self.labels, self.priors.tolist(), strict=True)),
            "loss": self.loss.tolist(),
            "patterns": len(self.patterns),
            "cross_validated_accuracy": self.tuning and float(self.tuning.accuracy),
        }

    def summary(self) -> dict[str, Any]:
        return self.details()

    def lines(self) -> list[str]:
        narrowest = ", ".join(
            f"{self.terms[i].name} {self.spreads[i]:.2g}" for i in self.spreads.argsort()[:8]
        )
        return [
            f"The model stores {len(self.patterns):,} training patterns.",
            f"Its kernel widths (spreads), in standard deviations, are: {narrowest}.",
        ]

    def warnings(self) -> list[str]:
        rare = [label for label, count in zip(self.labels, self.counts, strict=True) if count < FEW_ROWS]
        return (
            [f"Classes with under {FEW_ROWS} rows are barely learned: {', '.join(rare[:20])}."]
            if rare
            else []
        )

    def report(self, page: "Page") -> None:
        page.section("Kernel widths")
        if self.tuning:
            page.facts({"Cross-validated accuracy, %": 100 * self.tuning.accuracy})
            _draw_curve(page, self.tuning)
        rows = [[self.terms[i].name, self.spreads[i], self.widths[i]] for i in self.spreads.argsort()]
        page.table(["Input", "Kernel width, standard deviations", "In the input's unit"], rows)
        page.note(
            "An input with a narrow kernel matters most. With a width of several standard deviations, an "
            "input has almost no effect."
        )
        page.section("Class shares and misclassification costs")
        page.table(
            [
                "True class",
                "Rows",
                "Prior probability",
                *(f"Cost if classed as {label}" for label in self.labels),
            ],
            ([label, self.counts[i], self.priors[i], *self.loss[i]] for i, label in enumerate(self.labels)),
        )
        page.note("The predicted class is the one with the lowest expected cost.")


def _draw_curve(page: "Page", tuning: SpreadSearch) -> None:
    caption = "Cross-validation of one width for all inputs. The dashed line marks the best."
    with page.figure(caption, height_in=2.4) as figure:
        for axes, values, title in zip(
            figure.subplots(1, 2), tuning.curve.T, ("Log loss", "Accuracy"), strict=True
        ):
            axes.semilogx(COMMON_SPREADS, values, marker="o")
            axes.axvline(tuning.common_spread, linestyle="--", color="C7")
            axes.set(title=title, xlabel="Kernel width, standard deviations")


class Pnn(PredictorMethod):
    """A probabilistic neural network: a class, such as a grade, and the probability of each."""

    name = "pnn"
    classifies = True

    spread: float | None = Field(None, ge=0.001, le=1000)
    """The width of the kernels, in standard deviations of the inputs. Default: by cross-validation."""
    per_input: bool = True
    """Cross-validate a spread for each input, and not one for all."""
    priors: dict[str, PositiveFloat] = Field(default_factory=dict)
    """How common each class is in use, as LABEL=SHARE for all of them. Default: as in the data."""
    loss: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """What a mistake costs, as 'TRUE>SAID=COST'; a * is any class. Mistakes not named cost 1."""
    patterns: int = Field(2000, ge=MOST_CLASSES, le=10_000)
    """The most patterns in the model. More rows than this are merged with their neighbours."""

    def fit(self, samples: Samples, job: Job) -> PnnFit:
        target, terms = samples.targets[0], samples.layout.terms()
        labels, classes = target.categories, samples.y[:, 0].astype(np.intp)
        if not 2 <= len(labels) <= MOST_CLASSES:
            raise InputError(
                f"pnn tells 2 to {MOST_CLASSES} classes apart, and {target.name!r} has {len(labels)} "
                "different values; for a quantity, use 'edgectl train auto'"
            )
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"pnn takes at most {MOST_TERMS} inputs, lags and categories, and these make {len(terms)}: "
                "use fewer with --inputs or --lags"
            )
        priors, loss = self._priors(labels, np.bincount(classes, minlength=len(labels))), self._loss(labels)
        x = design(samples.x, terms)
        mean, deviation = x.mean(axis=0), spread_of(x)
        # Standardising a rare category would put its rows out of reach of all the others.
        deviation[[term.category is not None for term in terms]] = 1.0
        job.progress("Choosing the spread", 0.0)
        z = (x - mean) / deviation
        tuning = None if self.spread else tune_spreads(z, classes, self.per_input)
        spreads = tuning.spreads if tuning else np.full(len(terms), self.spread)
        z /= spreads
        return PnnFit(samples, z, mean, deviation, spreads, priors, loss, self.patterns, tuning)

    def _priors(self, labels: tuple[str, ...], counts: np.ndarray) -> Floats:
        if self.priors and set(self.priors) != set(labels):
            raise InputError(f"--priors needs a share for each class, and no other: {', '.join(labels)}")
        shares = np.array([self.priors[label] for label in labels]) if self.priors else counts
        return shares / shares.sum()

    def _loss(self, labels: tuple[str, ...]) -> Floats:
        """[true class, class said]."""
        loss = 1 - np.eye(len(labels))
        for mistake, cost in self.loss.items():
            written = {mistake, mistake.replace("->", ">")}
            cells = [
                (row, column)
                for row, true in enumerate(labels)
                for column, said in enumerate(labels)
                if row != column and written & {f"{true}>{said}", f"*>{said}", f"{true}>*"}
            ]
            if not cells:
                raise InputError(f"--loss {mistake!r}: write TRUE>SAID=COST, with two of {', '.join(labels)}")
            loss[tuple(zip(*cells, strict=True))] = cost
        return loss


METHOD = Pnn
