"""A learned network as a model of its targets, and what it has to say: arcs, influences and spreads."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from edgectl.learn.bayesnet.network import GaussianNetwork, Prediction
from edgectl.learn.graph import Graph
from edgectl.learn.method import Fit
from edgectl.learn.samples import Samples, Term, design
from edgectl.learn.table import Floats
from edgectl.models.card import Variable
from edgectl.models.store import Arrays

if TYPE_CHECKING:
    from edgectl.pages import Page

# A straight-line relation has a distance correlation a little below its Pearson correlation.
CURVED_EXCESS = 0.15


class BayesNetFit(Fit):
    """The nodes are the terms, then the targets."""

    def __init__(
        self, samples: Samples, terms: list[Term], network: GaussianNetwork, settings: dict[str, Any]
    ) -> None:
        spreads = tuple(
            Variable(name=f"{target.name}_spread", unit=target.unit) for target in samples.targets
        )
        super().__init__(samples, spreads)
        self.terms, self.network, self.settings = terms, network, settings
        self.names = [term.name for term in terms] + [target.name for target in self.targets]
        self.predictions = {
            target.name: network.predict(node, range(len(terms)))
            for node, target in enumerate(self.targets, len(terms))
        }
        lines = self.predictions.values()
        coefficients = np.column_stack([line.coefficients for line in lines])
        self.weights = np.hstack([coefficients, np.zeros_like(coefficients)])
        self.bias = np.array([line.intercept for line in lines] + [line.spread for line in lines])

    def predict(self, x: Floats) -> Floats:
        return design(x, self.terms) @ self.weights + self.bias

    def build(self, graph: Graph, x: str) -> str:
        return graph.affine(graph.design(x, self.terms), self.weights, self.bias)

    def details(self) -> dict[str, Any]:
        return {"terms": [term.name for term in self.terms], "settings": self.settings, **self.summary()}

    def arrays(self) -> Arrays:
        return self.network.evidence.arrays()

    def summary(self) -> dict[str, Any]:
        return {
            "nodes": self.names,
            "arcs": [
                [self.names[parent], self.names[child]] for parent, child in np.argwhere(self.network.arcs)
            ],
            "influences": {target: self._influences(line) for target, line in self.predictions.items()},
            "spread": {target: line.spread for target, line in self.predictions.items()},
        }

    def lines(self) -> list[str]:
        lines = [f"The network has {len(self.names)} nodes and {self.network.arcs.sum()} arcs."]
        for target, line in self.predictions.items():
            strongest = list(self._influences(line).items())[:6]
            shares = ", ".join(
                f"{name} {row['influence']:+.2f} ({row['share']:.0%})" for name, row in strongest
            )
            lines.append(f"Influences on {target}: {shares or 'none'}. Spread {line.spread:.4g}.")
        return lines

    def report(self, page: "Page") -> None:
        from edgectl.learn.bayesnet.drawing import draw_influences, draw_network

        network = self.network
        page.section("Network")
        pairs = list(combinations(range(len(self.names)), 2))
        dependent = [pair for pair in pairs if network.screen.dependent(*pair)]
        page.facts(
            {
                "Nodes": len(self.names),
                "Arcs": int(network.arcs.sum()),
                "Pairs found dependent": f"{len(dependent)} of {len(pairs)}",
                "Rows, with earlier updates": network.evidence.count,
            }
        )
        draw_network(page, self.names, network.weights, len(self.targets))
        with page.folded("Every arc"):
            page.table(["From", "To", "Standardised weight", "Distance correlation"], self._arc_rows())
        if curved := self._curved_pairs(dependent):
            caption = "Pairs whose dependence is not a straight line, which this network cannot use"
            page.table(["Column", "Column", "Distance correlation", "Pearson correlation"], curved, caption)
        page.section("Influences")
        page.note(
            "An influence is the change of the prediction, in standard deviations of the target, for one "
            "standard deviation of an input with the others unchanged; lags of one input are added up. These "
            "are associations, not gains: under feedback control they may even have the opposite sign."
        )
        for target, line in self.predictions.items():
            page.subsection(f"{target}: spread {line.spread:.4g}")
            if influences := self._influences(line):
                draw_influences(page, influences)
                rows = (
                    [name, row["per_unit"], row["influence"], 100 * row["share"]]
                    for name, row in influences.items()
                )
                page.table(["Input", "Per unit", "Influence", "Share, %"], rows)

    def _influences(self, line: Prediction) -> dict[str, dict[str, float]]:
        """By input, strongest first, leaving out those with none."""
        totals: dict[str, Floats] = {}
        for term, *values in zip(self.terms, line.coefficients, line.influences, strict=True):
            if values[1]:
                name = self.layout.inputs[term.input].name if term.lag else term.name
                totals[name] = totals.get(name, 0.0) + np.array(values)
        whole = sum(abs(influence) for _, influence in totals.values())
        return {
            name: {
                "influence": float(influence),
                "share": float(abs(influence) / whole),
                "per_unit": float(slope),
            }
            for name, (slope, influence) in sorted(totals.items(), key=lambda item: -abs(item[1][1]))
        }

    def _arc_rows(self) -> list[list[Any]]:
        weights, strength = self.network.weights, self.network.screen.correlation
        return [
            [self.names[parent], self.names[child], weights[parent, child], strength(parent, child)]
            for parent, child in np.argwhere(self.network.arcs)
        ]

    def _curved_pairs(self, pairs: list[tuple[int, int]]) -> list[tuple[str, str, float, float]]:
        strength, pearson = self.network.screen.correlation, self.network.evidence.correlation
        rows = [(self.names[i], self.names[j], strength(i, j), pearson[i, j]) for i, j in pairs]
        curved = [row for row in rows if row[2] - abs(row[3]) > CURVED_EXCESS]
        return sorted(curved, key=lambda row: abs(row[3]) - row[2])[:10]
