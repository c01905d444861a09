"""A selected regression as a model, and what it has to say: formula, coefficients, ANOVA and steps."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtr

from edgectl.learn.formula import linear_formula
from edgectl.learn.graph import Graph
from edgectl.learn.method import Fit
from edgectl.learn.samples import Samples, Term, design
from edgectl.learn.stepwise.regression import Regression, Source, Step
from edgectl.learn.table import Floats
from edgectl.learn.wording import text_table

if TYPE_CHECKING:
    from edgectl.pages import Page

HIGH_INFLATION = 10
ANOVA_HEADER = ("Source", "DF", "Sum of squares", "Mean square", "F", "p")


class StepwiseFit(Fit):
    """It asks only for the inputs and lags that were chosen, so a sensor that it ignores cannot stop it."""

    def __init__(
        self,
        samples: Samples,
        terms: list[Term],
        groups: dict[str, list[int]],
        regression: Regression,
        chosen: list[str],
        steps: list[Step],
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

    def warnings(self) -> list[str]:
        if not self.terms:
            return ["No input passed the significance test, so the model is the mean."]
        pairs = zip(self.terms, self.solution.inflation, strict=True)
        tangled = [term.name for term, factor in pairs if factor > HIGH_INFLATION and term.category is None]
        if not tangled or self.layout.lags:
            return []
        return [
            f"{', '.join(tangled)} move together with other inputs (variance inflation above "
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
            ["Term", "Coefficient", "Standard error", "t", "p", "Variance inflation"], self._estimates()
        )
        if self.terms:
            self._draw_effects(page)
        page.section("Analysis of variance")
        page.table(ANOVA_HEADER, self._anova())
        page.note(
            "These figures are of the saved fit, on all rows. A term's sum of squares is what the residual "
            "would gain without it. The p-values flatter: the terms were picked for them, and neighbouring "
            "rows of a time series are not independent. Judge the model by its scores on the later rows."
        )
        page.subsection("Steps")
        page.table(["Action", "Term", "p", "R² afterwards"], self._steps())
        if self.left_out:
            with page.folded(f"Left out: {len(self.left_out)}"):
                page.table(["Term", "p if it were added"], self.left_out.items())
                page.note("A dash: the chosen terms already explain it, or there are too few rows.")

    def _draw_effects(self, page: "Page") -> None:
        from edgectl.learn.plots import bar_chart

        solution = self.solution
        order = np.argsort(-np.abs(solution.standardised))[:20]
        margins = 2 * np.sqrt(solution.inflation * (1 - solution.r2) / solution.residual_degrees)
        caption = "Standard deviations of the target for one of each term, with two standard errors."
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


def _anova_row(name: str, source: Source) -> tuple[Any, ...]:
    if not source.degrees:
        return name, 0, 0.0, None, None, None
    return name, source.degrees, source.squares, source.squares / source.degrees, source.f, source.p
