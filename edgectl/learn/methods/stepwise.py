"""`edgectl train stepwise`: least squares on the inputs that pass a significance test, and its ANOVA."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.linalg import solve_triangular
from scipy.special import fdtrc, stdtr

from edgectl.data.table import Floats
from edgectl.errors import InputError
from edgectl.learn.formula import linear_formula
from edgectl.learn.method import Fit, Job, PredictorMethod
from edgectl.learn.numerics.graph import Graph
from edgectl.learn.numerics.samples import Samples, Term, WindowLayout, chunks, design
from edgectl.wording import text_table

if TYPE_CHECKING:
    from edgectl.report.page import Page

# A column with less than this share of its length left is a combination of the others.
ALIASED = 1e-7
# A residual with less than this share of the target's sum of squares is rounding error.
EXACT = 1e-24

Group = Sequence[int]  # The columns that enter and leave together, such as those of one category.

HIGH_INFLATION = 10
ANOVA_HEADER = ("Source", "DF", "Sum of squares", "Mean square", "F", "p")

MOST_TERMS = 1000


class AnovaRow(NamedTuple):
    """A row of the analysis of variance."""

    degrees: int
    squares: float
    f: float
    p: float


class SelectionStep(NamedTuple):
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
    regression: AnovaRow
    sources: list[AnovaRow]  # For each group: what the residual would gain without it.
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


class SubsetRegression:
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

    def gains(self, columns: list[int], offered: Sequence[Group]) -> list[AnovaRow]:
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

    def _test(self, degrees: int, squares: float, residual: float, residual_degrees: int) -> AnovaRow:
        total = float(squares * self.lengths[-1] ** 2)
        if not degrees or residual_degrees < 1:
            return AnovaRow(degrees, total, np.nan, np.nan)
        f = float(squares / degrees / (max(residual, EXACT) / residual_degrees))
        return AnovaRow(degrees, total, f, float(fdtrc(degrees, residual_degrees, f)))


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
    regression: SubsetRegression, groups: Sequence[Group], kept: Sequence[int], enter: float, remove: float
) -> tuple[list[int], list[SelectionStep]]:
    """Efroymson's method: remove the weakest group if its p is above `remove`, else enter the strongest."""
    chosen, steps = list(kept), list[SelectionStep]()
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
        steps.append(SelectionStep(action, group, p, solution.r2))


class StepwiseFit(Fit):
    """It asks only for the inputs and lags that were chosen, so a sensor that it ignores cannot stop it."""

    def __init__(
        self,
        samples: Samples,
        terms: list[Term],
        groups: dict[str, list[int]],
        regression: SubsetRegression,
        chosen: list[str],
        steps: list[SelectionStep],
    ) -> None:
        self.solution = regression.solve([groups[name] for name in chosen])
        used = [terms[column] for column in self.solution.columns]
        inputs = sorted({term.input for term in used}) or [0]
        super().__init__(samples.take(slice(0)).narrowed(inputs, max((t.lag for t in used), default=0)))
        by_name = {term.name: term for term in self.layout.terms()}
        self.terms = [by_name[term.name] for term in used]
        self.chosen, self.steps, self.group_names = chosen, steps, list(groups)
        unused = [name for name in groups if name not in chosen]
        gains = regression.gains(self.solution.columns, [groups[name] for name in unused])
        self.left_out = {name: gain.p for name, gain in zip(unused, gains, strict=True)}
        self.formula = linear_formula(
            self.targets[0].name, self.solution.intercept, self.solution.coefficients, self.terms, self.layout
        )

    def predict(self, x: Floats) -> Floats:
        return (design(x, self.terms) @ self.solution.coefficients + self.solution.intercept)[:, None]

    def build(self, graph: Graph, x: str) -> str:
        if not self.terms:
            return graph.affine(x, np.zeros((graph.width, 1)), self.solution.intercept)
        weights = self.solution.coefficients[:, None]
        return graph.affine(graph.design(x, self.terms), weights, self.solution.intercept)

    def details(self) -> dict[str, Any]:
        return {"formula": self.formula}

    def summary(self) -> dict[str, Any]:
        solution, names = self.solution, [term.name for term in self.terms]
        keys = ("source", "df", "sum_of_squares", "mean_square", "f", "p")
        return {
            "formula": self.formula,
            "selected": self.chosen,
            "intercept": solution.intercept,
            "intercept_standard_error": float(solution.intercept_error),
            "coefficients": dict(zip(names, solution.coefficients.tolist(), strict=True)),
            "standard_errors": dict(zip(names, solution.errors.tolist(), strict=True)),
            "fit": {"r2": solution.r2, "adjusted_r2": solution.adjusted_r2, "sd": solution.residual_sd},
            "anova": [dict(zip(keys, row, strict=True)) for row in self._anova()],
            "steps": [dict(zip(("action", "term", "p", "r2"), row, strict=True)) for row in self._steps()],
        }

    def lines(self) -> list[str]:
        return [self.formula, "", *text_table(ANOVA_HEADER, self._anova(), digits=6)]

    def report_lines(self) -> list[str]:
        return []

    def warnings(self) -> list[str]:
        if not self.terms:
            return ["No input passed the significance test, so the model is the mean."]
        pairs = zip(self.terms, self.solution.inflation, strict=True)
        collinear = [term.name for term, factor in pairs if factor > HIGH_INFLATION and term.category is None]
        if not collinear or self.layout.lags:
            return []
        return [
            f"{', '.join(collinear)} move together with other inputs (variance inflation above "
            f"{HIGH_INFLATION}): trust the prediction, but not each coefficient."
        ]

    def report(self, page: "Page") -> None:
        solution = self.solution
        page.section("Formula")
        page.code(self.formula)
        page.facts(
            {"R²": solution.r2, "Adjusted R²": solution.adjusted_r2, "Residual SD": solution.residual_sd}
        )
        page.table(
            ["Term", "Coefficient", "Standard error", "t", "p", "Variance inflation (VIF)"], self._estimates()
        )
        if self.terms:
            self._draw_effects(page)
        page.section("Analysis of variance")
        page.table(ANOVA_HEADER, self._anova())
        page.note(
            "These figures are of the saved fit, on all rows. A term's sum of squares is what the residual "
            "would gain without it. The p-values are optimistic: the terms were picked for them, and "
            "neighbouring rows of a time series are not independent. Judge the model by its scores on the "
            "later rows."
        )
        page.subsection("Steps")
        page.table(["Action", "Term", "p", "R² afterwards"], self._steps())
        if self.left_out:
            with page.folded(f"Terms that were left out: {len(self.left_out)}"):
                page.table(["Term", "p if it were added"], self.left_out.items())
                page.note("A dash means that the chosen terms already explain it, or rows are too few.")

    def _draw_effects(self, page: "Page") -> None:
        from edgectl.report.page import bar_chart

        solution = self.solution
        order = np.argsort(-np.abs(solution.standardised))[:20]
        margins = 2 * np.sqrt(solution.inflation * (1 - solution.r2) / solution.residual_degrees)
        caption = "Standardised coefficients. The error bars are two standard errors."
        names = [self.terms[i].name for i in order]
        with bar_chart(page, caption, names) as axes:
            axes.barh(range(len(order)), solution.standardised[order], xerr=margins[order])

    def _estimates(self) -> list[tuple[Any, ...]]:
        solution = self.solution
        values = np.r_[solution.intercept, solution.coefficients]
        errors = np.r_[solution.intercept_error, solution.errors]
        t = values / np.where(errors > 0, errors, np.nan)
        p = 2 * stdtr(solution.residual_degrees, -np.abs(t))
        names = ["Intercept", *(term.name for term in self.terms)]
        return list(zip(names, values, errors, t, p, [None, *solution.inflation], strict=True))

    def _anova(self) -> list[tuple[Any, ...]]:
        solution = self.solution
        degrees, squares = solution.residual_degrees, solution.residual_squares
        return [
            _anova_row("Regression", solution.regression),
            *map(_anova_row, self.chosen, solution.sources),
            ("Residual", degrees, squares, squares / degrees, None, None),
            ("Total", degrees + solution.regression.degrees, solution.total_squares, None, None, None),
        ]

    def _steps(self) -> list[tuple[Any, ...]]:
        return [(step.action, self.group_names[step.group], step.p, step.r2) for step in self.steps]


def _anova_row(name: str, source: AnovaRow) -> tuple[Any, ...]:
    if not source.degrees:
        return name, 0, 0.0, None, None, None
    return name, source.degrees, source.squares, source.squares / source.degrees, source.f, source.p


class Stepwise(PredictorMethod):
    """Linear regression on the inputs whose p-value is small enough, as a plain formula."""

    name = "stepwise"

    enter: float = Field(0.15, gt=0, le=1)
    """An input enters if its p-value is at most this. 1 takes every input."""
    remove: float | None = Field(None, gt=0, le=1)
    """An input leaves again if its p-value rises above this. Default: the same as --enter."""
    force: tuple[str, ...] = ()
    """Inputs that stay whatever their p-value, such as one to solve for."""

    @model_validator(mode="after")
    def _cannot_cycle(self) -> Self:
        if self.remove is not None and self.remove < self.enter:
            raise ValueError(f"--remove must be at least --enter, which is {self.enter:g}")
        return self

    def fit(self, samples: Samples, job: Job) -> StepwiseFit:
        terms = _terms(samples)
        groups = _groups(samples.layout, terms)
        names = list(groups)
        for name in self.force:
            if name not in groups:
                raise InputError(f"--force: {name!r} is not one of the inputs, {', '.join(names[:30])}")
        kept = [index for index, name in enumerate(names) if name in self.force]
        needed = sum(len(groups[names[index]]) for index in kept) + 2
        if len(samples) < needed:
            raise InputError(f"this regression needs {needed} rows, and there are {len(samples)} to fit on")
        job.progress("Selecting inputs", 0.0)
        regression = SubsetRegression(design(samples.x, terms), samples.y[:, 0])
        chosen, steps = select(regression, list(groups.values()), kept, self.enter, self.remove or self.enter)
        return StepwiseFit(samples, terms, groups, regression, [names[index] for index in chosen], steps)


def _terms(samples: Samples) -> list[Term]:
    """Each category is measured against the first one that these rows have."""
    terms = [
        term
        for term in samples.layout.terms()
        if term.category is None or term.category > samples.x[:, term.column].min()
    ]
    if len(terms) > MOST_TERMS:
        raise InputError(
            f"stepwise chooses among at most {MOST_TERMS} terms, and these inputs, lags and categories make "
            f"{len(terms)}: use fewer with --inputs or --lags"
        )
    return terms


def _groups(layout: WindowLayout, terms: list[Term]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {variable.name: [] for variable in layout.inputs}
    for index, term in enumerate(terms):
        name = term.name if term.category is None else layout.inputs[term.input].name
        groups.setdefault(name, []).append(index)
    return groups


METHOD = Stepwise
