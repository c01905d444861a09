"""`edgectl train auto`: four kinds of regressor, blended by how they do on unseen blocks of time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from edgectl.learn.auto.blend import blend_shares, recent_level
from edgectl.learn.auto.lags import useful_lags
from edgectl.learn.auto.linear import fit_linear
from edgectl.learn.auto.networks import fit_elm, fit_perceptrons
from edgectl.learn.auto.problem import Candidate, Problem
from edgectl.learn.auto.trees import Trees, fit_coarse_trees, fit_trees
from edgectl.learn.auto.view import make_view
from edgectl.learn.graph import Graph
from edgectl.learn.method import Job, PredictorMethod
from edgectl.learn.network import Network, NetworkFit, summed
from edgectl.learn.preparation import Preparation
from edgectl.learn.samples import Samples, design, evenly
from edgectl.learn.table import Floats, Table

if TYPE_CHECKING:
    from edgectl.pages import Page

MOST_ROWS = 50_000
FEWEST_ROWS_FOR_CURVES = 20
# With more rows the other trees can find their own way, and a second set would only cost time.
MOST_ROWS_FOR_COARSE_TREES = 3000


class Auto(PredictorMethod):
    """Ridge regression, an ELM, perceptrons and boosted trees, blended by blocked time-series validation."""

    name = "auto"

    trees: bool = True
    """Let boosted trees join the blend. Without them the prediction is smooth, as `solve` and the inverse
    block need, and quicker."""
    recent: bool = True
    """Where the errors drift over time, lean the model's level towards the latest rows."""

    def default_lags(self, table: Table, job: Job) -> int:
        # The last rows that have the target score the model, and may lie well before the end of the file.
        known = np.flatnonzero(np.isfinite(table[job.targets[0]].values))
        scoring = known[round(len(known) * (1 - job.test_share)) :]
        earlier = table.take(slice(scoring[0])) if len(scoring) else table
        return useful_lags(Preparation().clean(earlier, job.inputs + job.targets), job)

    def fit(self, samples: Samples, job: Job) -> "AutoFit":
        problem = Problem(samples.take(evenly(len(samples), MOST_ROWS)), job.seed)
        job.progress("Trying ridge regression", 0.0)
        linear = fit_linear(problem)
        candidates = [linear.candidate]
        if len(samples) >= FEWEST_ROWS_FOR_CURVES:
            view = make_view(problem, linear)
            fits = {"an ELM": fit_elm, "perceptrons": fit_perceptrons}
            if self.trees:
                fits["trees"] = fit_trees
            if self.trees and len(samples) <= MOST_ROWS_FOR_COARSE_TREES:
                fits["coarse trees"] = fit_coarse_trees
            for done, (what, fit) in enumerate(fits.items(), 1):
                job.progress(f"Trying {what}", done / (len(fits) + 1))
                candidates.append(fit(problem, view))
        return AutoFit(problem, candidates, self.recent)


class AutoFit(NetworkFit):
    """One network holds all the smooth members; trees that have a share add to it."""

    def __init__(self, problem: Problem, candidates: list[Candidate], recent: bool) -> None:
        held_out = np.column_stack([candidate.held_out for candidate in candidates])
        shares, spread = blend_shares(held_out - problem.y[:, None]), float(problem.scale.spread[0])
        self.level = spread * recent_level(problem.y - held_out @ shares) if recent else 0.0
        self.candidates = [
            {
                "name": each.name,
                "share": float(share),
                "validation_rmse": spread * problem.error(each.held_out) ** 0.5,
            }
            for each, share in zip(candidates, shares, strict=True)
        ]
        members = [
            each.member.times(share * spread) for each, share in zip(candidates, shares, strict=True) if share
        ]
        constant = Network(
            np.zeros((len(problem.samples.layout.terms()), 1)), problem.scale.mean + self.level
        )
        smooth = summed([constant, *(member for member in members if isinstance(member, Network))])
        super().__init__(problem.samples, smooth)
        self.trees = [member for member in members if isinstance(member, Trees)]

    def predict(self, x: Floats) -> Floats:
        matrix = design(x, self.terms)
        return sum((trees.predict(matrix) for trees in self.trees), self.network.predict(matrix))

    def build(self, graph: Graph, x: str) -> str:
        matrix = graph.design(x, self.terms)
        total = self.network.build(graph, matrix)
        for trees in self.trees:
            total = graph.op("Add", total, trees.build(graph, matrix))
        return total

    def details(self) -> dict[str, Any]:
        return {"candidates": self.candidates, "recent_level": self.level}

    def summary(self) -> dict[str, Any]:
        return self.details()

    def lines(self) -> list[str]:
        used = sorted((each for each in self.candidates if each["share"]), key=lambda each: -each["share"])
        blend = ", ".join(f"{each['share']:.0%} {each['name']}" for each in used)
        drift = (
            f"The errors drift over time, so its level is moved by {self.level:+.3g} towards the latest rows."
        )
        return [f"The model is {blend}, with {self.layout.lags} lags.", *[drift] * bool(self.level)]

    def report(self, page: "Page") -> None:
        page.table(
            ["Candidate", "RMSE on held-out blocks", "Share of the blend, %"],
            ([each["name"], each["validation_rmse"], round(100 * each["share"])] for each in self.candidates),
        )
        page.note(
            "The fitting rows are cut into five blocks of time. Each is predicted by a fit to the other four."
        )


METHOD = Auto
