"""Linear views of a window: standardised, and where there are many lags, smoothed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.layers import Layer
from edgectl.learn.samples import Samples, Term, design, evenly
from edgectl.learn.table import Floats, Indices

MAX_FEATURES = 2000
SCALING_ROWS = 100_000


@dataclass(frozen=True)
class Features:
    """(design(x) - mean) / spread, then times `basis` if there is one."""

    terms: list[Term]
    mean: Floats
    spread: Floats
    basis: Floats | None = None

    @classmethod
    def of(cls, samples: Samples, most: int = MAX_FEATURES) -> Self:
        """Every term, or if there are more than `most`, smoothed inputs in place of the older lags."""
        terms = samples.layout.terms()
        matrix = design(samples.x[evenly(len(samples), SCALING_ROWS)], terms)
        spread = spread_of(matrix)
        # A rare category is not blown up to the size of a common one.
        spread[[term.category is not None for term in terms]] = 0.5
        features = cls(
            terms, matrix.mean(axis=0), spread, smoothing_basis(terms, most) if len(terms) > most else None
        )
        if features.count > MAX_FEATURES:
            raise InputError(
                f"the inputs, with their lags and categories, make {features.count:,} features, and the "
                f"limit is {MAX_FEATURES:,}: name fewer with --inputs"
            )
        return features

    @property
    def count(self) -> int:
        return len(self.terms) if self.basis is None else self.basis.shape[1]

    def __call__(self, x: Floats) -> Floats:
        scaled = (design(x, self.terms) - self.mean) / self.spread
        return scaled if self.basis is None else scaled @ self.basis

    def places(self) -> tuple[Indices, Floats]:
        """Each feature's input, and its lag: for a smoothed one, the lag that weighs most."""
        own = range(len(self.terms)) if self.basis is None else self.basis.argmax(axis=0)
        terms = [self.terms[place] for place in own]
        return np.array([term.input for term in terms]), np.array([term.lag for term in terms], float)

    def folded(self, weights: Floats, bias: Floats | float = 0.0) -> Layer:
        """The weights and bias that do to design(x) what these do to the features."""
        raw = (weights if self.basis is None else self.basis @ weights) / self.spread[:, None]
        return Layer(raw, bias - self.mean @ raw)


def spread_of(matrix: Floats) -> Floats:
    """Each column's standard deviation; 1 for a constant one, whose rounding errors must not be magnified."""
    spread = matrix.std(axis=0)
    return np.where(spread > 1e-12 * np.abs(matrix[:1]).max(axis=0, initial=1e-290), spread, 1.0)


def smoothing_basis(terms: list[Term], most: int) -> Floats:
    """[terms, about `most`]: for each input, triangular averages that widen with their age."""
    lags = np.array([term.lag for term in terms])
    inputs = np.array([term.input for term in terms])
    numbers = np.unique(inputs[lags > 0])
    unlagged = np.flatnonzero(~np.isin(inputs, numbers))
    per_input = max(2, (most - len(unlagged)) // max(len(numbers), 1))
    # Knots start a sample apart, and spread out no faster than they must.
    offset = max(1.0, lags.max() / 8)
    knots = np.unique(np.round(np.geomspace(offset, lags.max() + offset, per_input) - offset))
    hats = np.column_stack([np.interp(np.arange(lags.max() + 1), knots, row) for row in np.eye(len(knots))])
    hats /= np.linalg.norm(hats, axis=0)
    basis = np.zeros((len(terms), len(unlagged) + len(numbers) * len(knots)))
    basis[unlagged, np.arange(len(unlagged))] = 1
    for place, number in enumerate(numbers):
        start = len(unlagged) + place * len(knots)
        basis[inputs == number, start : start + len(knots)] = hats
    return basis
