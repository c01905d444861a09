"""A fitted probabilistic neural network: pattern, summation and decision layers, and its report."""

from typing import TYPE_CHECKING, Any

import numpy as np

from edgectl.learn.graph import Graph
from edgectl.learn.method import Fit
from edgectl.learn.pnn.parzen import COMMON_SPREADS, Tuning, condense, posteriors
from edgectl.learn.samples import Samples, design
from edgectl.learn.table import Floats
from edgectl.models.card import Variable

if TYPE_CHECKING:
    from edgectl.pages import Page

FEW_ROWS = 5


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
        tuning: Tuning | None,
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
        return [f"{len(self.patterns):,} patterns. Spreads, in standard deviations: {narrowest}."]

    def warnings(self) -> list[str]:
        rare = [label for label, count in zip(self.labels, self.counts, strict=True) if count < FEW_ROWS]
        return (
            [f"Classes with under {FEW_ROWS} rows are barely learned: {', '.join(rare[:20])}."]
            if rare
            else []
        )

    def report(self, page: "Page") -> None:
        page.section("Spread")
        if self.tuning:
            page.facts({"Patterns": len(self.patterns), "Cross-validated accuracy": self.tuning.accuracy})
            _draw_curve(page, self.tuning)
        rows = [[self.terms[i].name, self.spreads[i], self.widths[i]] for i in self.spreads.argsort()]
        page.table(["Input", "Spread, standard deviations", "In its own unit"], rows)
        page.note(
            "A narrow spread marks an input that decides. One of several deviations is as good as ignored."
        )
        page.section("Priors and losses")
        page.table(
            ["True class", "Rows", "Prior", *(f"Loss if called {label}" for label in self.labels)],
            ([label, self.counts[i], self.priors[i], *self.loss[i]] for i, label in enumerate(self.labels)),
        )
        page.note("The class given is the one with the least expected loss.")


def _draw_curve(page: "Page", tuning: Tuning) -> None:
    caption = "Cross-validation of one spread for all inputs. The search goes on from the dashed line."
    with page.figure(caption, height_in=2.4) as figure:
        for axes, values, title in zip(
            figure.subplots(1, 2), tuning.curve.T, ("Log loss", "Accuracy"), strict=True
        ):
            axes.semilogx(COMMON_SPREADS, values, marker="o")
            axes.axvline(tuning.common_spread, linestyle="--", color="C7")
            axes.set(title=title, xlabel="Spread, standard deviations")
