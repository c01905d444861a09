"""`edgectl train bayesnet`: a linear-Gaussian network over all columns, its prediction and its report."""

from collections.abc import Sequence
from itertools import combinations
from math import log
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field
from rich.cells import cell_len

from edgectl.data.table import Floats, Mask
from edgectl.errors import InputError
from edgectl.learn.method import Fit, Job, PredictorMethod
from edgectl.learn.methods.bayesnet.network import (
    GaussianNetwork,
    Prediction,
    SufficientStatistics,
    learn_network,
)
from edgectl.learn.methods.bayesnet.search import best_predictors, descendants
from edgectl.learn.numerics.graph import Graph
from edgectl.learn.numerics.samples import Samples, Term, design, evenly
from edgectl.models.card import Variable
from edgectl.models.store import Arrays
from edgectl.report.page import bar_chart, short

if TYPE_CHECKING:
    from edgectl.report.page import Page

# A straight-line relation has a distance correlation a little below its Pearson correlation.
CURVED_EXCESS = 0.15

RAISES, LOWERS = "C0", "C1"  # The first two colours of the page's style.
ROW_WIDTH = 125  # How many letters fit across the picture.

MOST_NODES = 200
MOST_LAGGED_TERMS = 4000
# Rows of a time series repeat each other, so significance alone would admit nearly every lag.
LEAST_LAG_GAIN = 0.02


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
            lines.append(f"Influences on {target}: {shares or 'none'}. Residual SD {line.spread:.4g}.")
        return lines

    def report(self, page: "Page") -> None:

        network = self.network
        page.section("Network")
        pairs = list(combinations(range(len(self.names)), 2))
        dependent = [pair for pair in pairs if network.screen.dependent(*pair)]
        page.facts(
            {
                "Nodes": len(self.names),
                "Arcs": int(network.arcs.sum()),
                "Dependent pairs": f"{len(dependent)} of {len(pairs)}",
                "Training rows, with all updates": network.evidence.count,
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
            page.subsection(f"{target}, with a residual SD of {line.spread:.4g}")
            if influences := self._influences(line):
                draw_influences(page, influences)
                rows = (
                    [name, row["per_unit"], row["influence"], 100 * row["share"]]
                    for name, row in influences.items()
                )
                page.table(
                    ["Input", "Slope, per unit of input", "Influence (standardised)", "Share, %"], rows
                )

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


def draw_network(page: "Page", names: list[str], weights: Floats, target_count: int) -> None:
    from matplotlib.patches import FancyArrowPatch

    from edgectl.report.page import FAINT, INK

    labels = list(map(short, names))
    letters = max(map(cell_len, labels))
    positions = _positions(weights != 0, min(12, ROW_WIDTH // (letters + 4)))
    caption = (
        "A blue arc is a positive effect, an orange one is negative, and a thick one is strong. Targets are "
        "dark. Data alone often cannot tell which way an arc points: "
        "state what you know with --require and --forbid."
    )
    with page.figure(caption, height_in=0.6 + 0.75 * (np.ptp(positions[:, 1]) + 0.3)) as figure:
        axes = figure.subplots()
        axes.set(xlim=(0, 1), ylim=(positions[:, 1].max() + 0.3, -0.3))
        axes.set_axis_off()
        boxes = []
        for node, label in enumerate(labels):
            dark = node >= len(names) - target_count
            box = {"boxstyle": "round,pad=0.35", "facecolor": INK if dark else "white", "edgecolor": FAINT}
            across, row = positions[node]
            text = axes.text(across, row, label, ha="center", va="center", bbox=box, zorder=3)
            text.set_color("white" if dark else INK)
            boxes.append(text.get_bbox_patch())
        # Arrows stop at the boxes, whose sizes are known only once they are drawn.
        figure.draw_without_rendering()
        for parent, child in np.argwhere(weights):
            weight, rows = weights[parent, child], abs(positions[child, 1] - positions[parent, 1])
            arrow = FancyArrowPatch(
                positions[parent],
                positions[child],
                patchA=boxes[parent],
                patchB=boxes[child],
                arrowstyle="-|>",
                mutation_scale=10,
                connectionstyle=f"arc3,rad={0 if rows == 1 else 0.15}",
                color=RAISES if weight > 0 else LOWERS,
                linewidth=0.5 + 1.8 * min(abs(weight), 1),
                alpha=0.75,
            )
            axes.add_artist(arrow).set(in_layout=False, zorder=2)


def _positions(arcs: Mask, per_row: int) -> Floats:
    """(across from 0 to 1, row) for each node: parents above children, and neighbours near each other."""
    rows = _rows(arcs, per_row)
    linked, across = (arcs | arcs.T) + np.eye(len(arcs)), np.linspace(0, 1, len(arcs))
    for _ in range(12):
        for row in range(rows.max() + 1):
            nodes = np.flatnonzero(rows == row)
            pull = linked[nodes] @ across / linked[nodes].sum(axis=1)
            across[nodes[np.argsort(pull)]] = (np.arange(len(nodes)) + 0.5) / len(nodes)
    return np.column_stack([across, rows])


def _rows(arcs: Mask, per_row: int) -> np.ndarray:
    rows = np.full(len(arcs), -1)
    while (waiting := rows < 0).any():
        ready = np.flatnonzero(waiting & ~arcs[waiting].any(axis=0))
        rows[ready[np.argsort(-arcs[ready].sum(axis=1), kind="stable")[:per_row]]] = rows.max() + 1
    return rows


def draw_influences(page: "Page", influences: dict[str, dict[str, float]]) -> None:

    names = list(influences)[:15]
    values = [influences[name]["influence"] for name in names]
    with bar_chart(page, "Signed influences, with their shares.", names) as axes:
        bars = axes.barh(
            range(len(names)), values, color=[RAISES if value > 0 else LOWERS for value in values]
        )
        axes.bar_label(bars, [f"{influences[name]['share']:.0%}" for name in names], padding=3)
        axes.margins(x=0.08)


class BayesNet(PredictorMethod):
    """A Bayesian network: which columns bear on which, their influence, and a prediction with its spread."""

    name = "bayesnet"
    max_targets = 20
    target_optional = True
    updates = True

    require: tuple[str, ...] = ()
    """Arcs that the network must have, as 'FROM>TO'."""
    forbid: tuple[str, ...] = ()
    """Arcs that it must not have, as 'FROM>TO'. A * is any column: 'moisture>*'."""
    confidence: float = Field(0.95, ge=0.5, lt=1)
    """The confidence of the distance-covariance screen and of the independence tests."""
    refine: bool = True
    """After max-min hill climbing, search over orders of the nodes for a network that scores better.
    Without it, inputs that move together, such as lags, hide each other and predictions can be far worse."""

    def fit(self, samples: Samples, job: Job) -> BayesNetFit:
        job.progress("Learning the network", 0.0)
        if job.earlier is None:
            terms = _choose_terms(samples)
            return self._fit(samples, terms, SufficientStatistics.of(_nodes(samples, terms)))
        details = job.earlier.card_of(self.name).details
        by_name = {term.name: term for term in samples.layout.terms()}
        terms = [by_name[name] for name in details["terms"]]
        method = self.model_validate(details["settings"] | self.model_dump(exclude_defaults=True))
        return method._fit(
            samples, terms, SufficientStatistics.stored(job.earlier.arrays).plus(_nodes(samples, terms))
        )

    def _fit(self, samples: Samples, terms: list[Term], evidence: SufficientStatistics) -> BayesNetFit:
        columns = [samples.layout.inputs[term.input].name for term in terms]
        targets = [target.name for target in samples.targets]
        aliases = [(term.name, column) for term, column in zip(terms, columns, strict=True)]
        aliases += [(target, target) for target in targets]
        required = _arcs("--require", self.require, [(name,) for name, _ in aliases])
        forbidden = _arcs("--forbid", self.forbid, aliases)
        if np.diag(descendants(required)).any():
            raise InputError("--require: these arcs make a loop, which a network cannot have")
        # An arc named in full beats a * in --forbid, so only the very same arc is a contradiction.
        if both := set(map(_ends, self.require)) & set(map(_ends, self.forbid)):
            raise InputError(f"the arc {'>'.join(min(both))!r} is both required and forbidden")
        forbidden = (forbidden | _impossible(terms, len(targets))) & ~required
        network = learn_network(evidence, required, forbidden, self.confidence, self.refine)
        return BayesNetFit(samples, terms, network, self.model_dump())


def _nodes(samples: Samples, terms: Sequence[Term]) -> np.ndarray:
    return np.hstack([design(samples.x, terms), samples.y])


def _choose_terms(samples: Samples) -> list[Term]:
    """Every input now, and those earlier samples that tell something more about a target."""
    terms = [term for term in samples.layout.terms() if term.category != 0]
    if samples.layout.lags and len(terms) <= MOST_LAGGED_TERMS:
        rows = samples.take(evenly(len(samples), 20_000))
        correlation = SufficientStatistics.of(_nodes(rows, terms)).correlation
        offered = np.arange(len(correlation)) < len(terms)
        penalty = max((log(len(rows)) + 2 * log(len(terms))) / len(rows), LEAST_LAG_GAIN)
        useful = [
            best_predictors(correlation, int(node), offered, penalty) for node in np.flatnonzero(~offered)
        ]
        terms = [term for term, *uses in zip(terms, *useful, strict=False) if not term.lag or any(uses)]
    if len(terms) + len(samples.targets) > MOST_NODES:
        raise InputError(
            f"a network has at most {MOST_NODES} nodes, picked from {MOST_LAGGED_TERMS} lagged terms, and "
            f"this one would have {len(terms) + len(samples.targets)}: use fewer with --inputs or --lags"
        )
    return terms


def _ends(arc: str) -> tuple[str, str]:
    parent, _, child = arc.replace("->", ">").replace("→", ">").partition(">")
    return parent.strip(), child.strip()


def _arcs(option: str, texts: Sequence[str], aliases: Sequence[tuple[str, ...]]) -> Mask:
    def matching(name: str, text: str) -> list[int]:
        found = [node for node, names in enumerate(aliases) if name in names or name == "*"]
        if not found:
            nodes = ", ".join(names[0] for names in aliases[:30])
            raise InputError(f"{option} {text!r}: write FROM>TO, with two of {nodes}")
        return found

    arcs = np.zeros((len(aliases), len(aliases)), bool)
    for text in texts:
        arcs[np.ix_(*(matching(name, text) for name in _ends(text)))] = True
    np.fill_diagonal(arcs, False)
    return arcs


def _impossible(terms: Sequence[Term], target_count: int) -> Mask:
    """Nothing acts on the past, and a category is not a straight line in a measurement."""
    lags = np.array([term.lag for term in terms] + [0] * target_count)
    is_category = np.array([term.category is not None for term in terms] + [False] * target_count)
    is_number = ~is_category[:, None]
    return is_number & ((lags[:, None] < lags) | is_category)


METHOD = BayesNet
