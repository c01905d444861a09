"""Least squares on any subset of columns, its analysis of variance, and stepwise selection by p-value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import fdtrc

from edgectl.learn.samples import chunks
from edgectl.learn.table import Floats

# A column with less than this share of its length left is a combination of the others.
ALIASED = 1e-7
# A residual with less than this share of the target's sum of squares is rounding error.
EXACT = 1e-24

Group = Sequence[int]  # The columns that enter and leave together, such as those of one category.


class Source(NamedTuple):
    """A row of the analysis of variance."""

    degrees: int
    squares: float
    f: float
    p: float


class Step(NamedTuple):
    action: str  # "entered" or "removed".
    group: int
    p: float
    r2: float


@dataclass(frozen=True)
class Solution:
    """A fit on some groups. `columns` leaves out those that the earlier ones already explain."""

    columns: list[int]
    intercept: float
    intercept_error: float
    coefficients: Floats
    errors: Floats
    inflation: Floats  # Variance inflation factors.
    standardised: Floats
    regression: Source
    sources: list[Source]  # For each group: what the residual would gain without it.
    residual_squares: float
    residual_degrees: int

    @property
    def total_squares(self) -> float:
        return self.regression.squares + self.residual_squares

    @property
    def r2(self) -> float:
        return self.regression.squares / self.total_squares if self.total_squares else 0.0

    @property
    def adjusted_r2(self) -> float:
        return 1 - (1 - self.r2) * (self.residual_degrees + self.regression.degrees) / self.residual_degrees

    @property
    def residual_sd(self) -> float:
        return float(np.sqrt(self.residual_squares / self.residual_degrees))


class Regression:
    """The rows, reduced once to a triangle by QR, on which every subset is then solved.

    Normal equations would square the condition number, and plant inputs are close to collinear.
    """

    def __init__(self, x: Floats, y: Floats) -> None:
        self.count = len(y)
        self.mean = np.r_[x.mean(axis=0), y.mean()]
        triangle: Any = np.empty((0, len(self.mean)))
        for rows in chunks(self.count, max(4096, 4 * len(self.mean))):
            centred = np.column_stack([x[rows], y[rows]]) - self.mean
            triangle = np.linalg.qr(np.vstack([triangle, centred]), mode="r")
        lengths = np.linalg.norm(triangle, axis=0)
        varies = lengths > 1e-13 * np.abs(self.mean) * np.sqrt(self.count)
        self.lengths = np.where(varies, lengths, 1.0)
        self.triangle = triangle * varies / self.lengths

    def solve(self, groups: Sequence[Group]) -> Solution:
        columns, basis = _orthonormal(self.triangle, [column for group in groups for column in group])
        target, scale = self.triangle[:, -1], self.lengths[-1]
        inverse = solve_triangular(basis.T @ self.triangle[:, columns], np.eye(len(columns)))
        explained = basis.T @ target
        weights, spread = inverse @ explained, inverse @ inverse.T
        residual, degrees = float(((target - basis @ explained) ** 2).sum()), self.count - 1 - len(columns)
        sources = []
        for group in groups:
            own = [columns.index(column) for column in group if column in columns]
            squares = weights[own] @ np.linalg.solve(spread[np.ix_(own, own)], weights[own])
            sources.append(self._test(len(own), squares, residual, degrees))
        deviation, lengths, mean = (
            np.sqrt(residual / degrees) * scale,
            self.lengths[columns],
            self.mean[columns],
        )
        coefficients = weights * scale / lengths
        return Solution(
            columns,
            intercept=float(self.mean[-1] - coefficients @ mean),
            intercept_error=deviation * np.sqrt(1 / self.count + ((mean / lengths @ inverse) ** 2).sum()),
            coefficients=coefficients,
            errors=deviation * np.sqrt(np.diag(spread)) / lengths,
            inflation=np.diag(spread),
            standardised=weights,
            regression=self._test(len(columns), explained @ explained, residual, degrees),
            sources=sources,
            residual_squares=residual * scale**2,
            residual_degrees=degrees,
        )

    def gains(self, columns: list[int], offered: Sequence[Group]) -> list[Source]:
        """The test of adding each offered group, alone, to a fit on these columns."""
        basis = np.linalg.qr(self.triangle[:, columns])[0]
        left = self.triangle - basis @ (basis.T @ self.triangle)
        target, residual = left[:, -1], float(left[:, -1] @ left[:, -1])
        sources = []
        for group in offered:
            added = _orthonormal(left, group)[1]
            squares = float(((added.T @ target) ** 2).sum()) if residual > EXACT else 0.0
            degrees = self.count - 1 - len(columns) - added.shape[1]
            sources.append(self._test(added.shape[1], squares, residual - squares, degrees))
        return sources

    def _test(self, degrees: int, squares: float, residual: float, residual_degrees: int) -> Source:
        total = float(squares * self.lengths[-1] ** 2)
        if not degrees or residual_degrees < 1:
            return Source(degrees, total, np.nan, np.nan)
        f = float(squares / degrees / (max(residual, EXACT) / residual_degrees))
        return Source(degrees, total, f, float(fdtrc(degrees, residual_degrees, f)))


def _orthonormal(matrix: Floats, columns: Sequence[int]) -> tuple[list[int], Floats]:
    """The columns that each add a direction, and a basis of them. Gram-Schmidt, twice for accuracy."""
    kept: list[int] = []
    basis = np.empty((len(columns), len(matrix)))
    for column in columns:
        vector, earlier = matrix[:, column], basis[: len(kept)]
        for _ in range(2 if kept else 0):
            vector = vector - (earlier @ vector) @ earlier
        length = np.sqrt(vector @ vector)
        if length > ALIASED:
            basis[len(kept)] = vector / length
            kept.append(column)
    return kept, basis[: len(kept)].T


def select(
    regression: Regression, groups: Sequence[Group], kept: Sequence[int], enter: float, remove: float
) -> tuple[list[int], list[Step]]:
    """Efroymson's method: remove the weakest group if its p is above `remove`, else enter the strongest."""
    chosen, steps = list(kept), list[Step]()
    solution = regression.solve([groups[group] for group in chosen])
    seen = {frozenset(chosen)}
    while True:
        inside = dict(zip(chosen, solution.sources, strict=True))
        weak = [group for group in chosen if group not in kept and not inside[group].p <= remove]
        if weak:
            group = max(weak, key=lambda group: inside[group].p)
            action, p = "removed", inside[group].p
            chosen.remove(group)
        else:
            offered = [group for group in range(len(groups)) if group not in inside]
            gains = regression.gains(solution.columns, [groups[group] for group in offered])
            # With many rows several p-values round to zero, and F tells them apart.
            strong = [
                (gain.p, -gain.f, group)
                for group, gain in zip(offered, gains, strict=True)
                if gain.p <= enter and frozenset([*chosen, group]) not in seen
            ]
            if not strong:
                return sorted(chosen), steps
            action, (p, _, group) = "entered", min(strong)
            chosen.append(group)
        seen.add(frozenset(chosen))
        solution = regression.solve([groups[group] for group in chosen])
        steps.append(Step(action, group, p, solution.r2))
