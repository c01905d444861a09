"""`edgectl train auto`: four kinds of regressor, blended by how they do on unseen and later rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import nnls

from edgectl.data.table import Floats, Table
from edgectl.learn.auto.candidates import (
    LEAST_SHARE,
    Candidate,
    TrainingSet,
    Trees,
    fit_coarse_trees,
    fit_elm,
    fit_linear,
    fit_perceptrons,
    fit_trees,
    make_view,
)
from edgectl.learn.auto.forwards import Fitter, fit_trend, share_of_trend, slopes_of
from edgectl.learn.method import Fit, Job, NetworkFit, PredictorMethod
from edgectl.learn.numerics.graph import Graph
from edgectl.learn.numerics.network import Features, Network, TargetScale, summed
from edgectl.learn.numerics.ridge import GramBlocks
from edgectl.learn.numerics.samples import Samples, WindowLayout, design, evenly, make_samples, window_rows
from edgectl.learn.pipeline.preparation import Preparation
from edgectl.models.card import RANGE_MARGIN
from edgectl.wording import counted

if TYPE_CHECKING:
    from edgectl.report.page import Page

MOST_ROWS = 50_000
FEWEST_ROWS_FOR_NONLINEAR = 20
# With more rows the ordinary trees do as well, and a second set would only cost time.
MOST_ROWS_FOR_COARSE_TREES = 3000

# How fast a share falls with the squared error: 20 % more leaves about a third of it.
SHARPNESS = 6
# The bias update is up to this gain times the mean error over about the latest share of the record.
RECENT_SHARE, MOST_BIAS_UPDATE_GAIN = 0.15, 0.8
DRIFT_BLOCKS = 10

LAG_CHOICES = (0, 2, 5, 10, 20, 40, 80, 160, 320)
WIDEST_WINDOW = 2000
FEWEST_ROWS_FOR_LAGS = 20
# Each lag costs rows after every gap, and time before the first result. In squared error, lags must save a
# tenth, and the fewest are taken that come near the best.
ERROR_RATIO_FOR_LAGS, NEAR_BEST = 0.9, 1.03
# On a few lab results, some number of lags saves a tenth by luck. There they must save half.
FEW_ROWS, ERROR_RATIO_ON_FEW_ROWS = 50, 0.5

# For the names that the card and `--json` give.
CANDIDATE_TITLES = {
    "ridge": "ridge regression",
    "elm": "extreme learning machine",
    "mlp": "multilayer perceptrons",
    "trees": "boosted trees",
    "coarse trees": "boosted trees with large leaves",
    "trend": "linear trend",
}


class Auto(PredictorMethod):
    """Ridge regression, an ELM, perceptrons and boosted trees, blended by validation on unseen rows."""

    name = "auto"

    trees: bool = True
    """Let boosted trees join the blend. Without them the prediction is smooth, as `solve` and the inverse
    block need, and quicker."""
    recent: bool = True
    """Where the errors drift over time, update the model's bias from the latest rows."""

    def default_lags(self, table: Table, job: Job) -> int:
        # The last rows that have the target score the model, and may lie well before the end of the file.
        known = np.flatnonzero(np.isfinite(table[job.targets[0]].values))
        scoring = known[round(len(known) * (1 - job.test_share)) :]
        earlier = table.take(slice(scoring[0])) if len(scoring) else table
        return useful_lags(Preparation().clean(earlier, job.inputs + job.targets), job)

    def fit(self, samples: Samples, job: Job) -> "AutoFit":
        return self._blend(samples, _fitters(len(samples), self.trees), job)

    def refit(self, scored: Fit, samples: Samples, job: Job) -> "AutoFit":
        """A candidate that had no share in the scored model is not tried again."""
        assert isinstance(scored, AutoFit)
        unused = {each["name"] for each in scored.candidates if not each["share"]}
        fitters = _fitters(len(samples), self.trees)
        return self._blend(samples, {name: fitters[name] for name in fitters if name not in unused}, job)

    def _blend(self, samples: Samples, fitters: dict[str, Fitter], job: Job) -> "AutoFit":
        training = TrainingSet(samples.take(evenly(len(samples), MOST_ROWS)), job.seed)
        candidates = _candidates(training, fitters, job)
        shares = blend_shares(np.column_stack([each.held_out - training.y for each in candidates]))
        job.progress("Validating forwards", 0.9)
        in_blend = [fitter for fitter, share in zip(fitters.values(), shares[1:], strict=True) if share]
        trend_share = share_of_trend(training, in_blend, np.r_[shares[0], shares[1:][shares[1:] > 0]])
        return AutoFit(training, candidates, shares, trend_share, self.recent)


def _fitters(rows: int, trees: bool) -> dict[str, Fitter]:
    if rows < FEWEST_ROWS_FOR_NONLINEAR:
        return {}
    fitters: dict[str, Fitter] = {"elm": fit_elm, "mlp": fit_perceptrons}
    if trees:
        fitters["trees"] = fit_trees
    if trees and rows <= MOST_ROWS_FOR_COARSE_TREES:
        fitters["coarse trees"] = fit_coarse_trees
    return fitters


def _candidates(training: TrainingSet, fitters: dict[str, Fitter], job: Job) -> list[Candidate]:
    """Ridge regression, and then the others."""
    job.progress("Trying ridge regression", 0.0)
    linear = fit_linear(training)
    candidates = [linear.candidate]
    if fitters:
        view = make_view(training, linear)
        for done, (what, fit) in enumerate(fitters.items(), 1):
            job.progress(f"Trying {CANDIDATE_TITLES[what]}", done / (len(fitters) + 2))
            candidates.append(fit(training, view))
    return candidates


class AutoFit(NetworkFit):
    """One network holds all the smooth members; trees that have a share add to it.

    They see each input clipped a little outside its training range. The linear members go on from there.
    """

    def __init__(
        self,
        training: TrainingSet,
        candidates: list[Candidate],
        shares: Floats,
        trend_share: float,
        recent: bool,
    ) -> None:
        spread, ridge = float(training.scale.spread[0]), candidates[0]
        self.slopes = spread * (1 - trend_share) * slopes_of(ridge.member)
        shares = shares * (1 - trend_share)
        if trend_share:
            trend = Candidate("trend", fit_trend(training), ridge.held_out)
            candidates, shares = [*candidates, trend], np.r_[shares, trend_share]
            self.slopes += spread * trend_share * slopes_of(trend.member)
        held_out = np.column_stack([candidate.held_out for candidate in candidates])
        self.level = spread * bias_update(training.y - held_out @ shares) if recent else 0.0
        self.candidates: list[dict[str, Any]] = [
            {
                "name": each.name,
                "share": float(share),
                "validation_rmse": None
                if each.name == "trend"
                else spread * training.error(each.held_out) ** 0.5,
            }
            for each, share in zip(candidates, shares, strict=True)
        ]
        members = [
            each.member.times(share * spread) for each, share in zip(candidates, shares, strict=True) if share
        ]
        constant = Network(np.zeros_like(self.slopes), training.scale.mean + self.level)
        smooth = summed([constant, *(member for member in members if isinstance(member, Network))])
        super().__init__(training.samples, smooth)
        self.trees = [member for member in members if isinstance(member, Trees)]
        low, high = training.range
        self.low, self.high = low - RANGE_MARGIN * (high - low), high + RANGE_MARGIN * (high - low)

    def predict(self, x: Floats) -> Floats:
        matrix = design(x, self.terms)
        inside = matrix.clip(self.low, self.high)
        smooth = self.network.predict(inside) + (matrix - inside) @ self.slopes
        return sum((trees.predict(inside) for trees in self.trees), smooth)

    def build(self, graph: Graph, x: str) -> str:
        matrix = graph.design(x, self.terms)
        if not self.network.hidden and not self.trees:
            return self.network.build(graph, matrix)
        inside = graph.op("Min", graph.op("Max", matrix, self.low), self.high)
        total = graph.op(
            "Gemm", graph.op("Sub", matrix, inside), self.slopes, self.network.build(graph, inside)
        )
        for trees in self.trees:
            total = graph.op("Add", total, trees.build(graph, inside))
        return total

    def details(self) -> dict[str, Any]:
        return {"candidates": self.candidates, "recent_level": self.level}

    def summary(self) -> dict[str, Any]:
        return self.details()

    def lines(self) -> list[str]:
        used = sorted((each for each in self.candidates if each["share"]), key=lambda each: -each["share"])
        blend = ", ".join(f"{each['share']:.0%} {CANDIDATE_TITLES[each['name']]}" for each in used)
        drift = (
            f"The errors drift over time, so its bias is updated by {self.level:+.3g} from the latest rows."
        )
        return [
            f"The model is {blend}, with {counted(self.layout.lags, 'lag')}.",
            *[drift] * bool(self.level),
        ]

    def report(self, page: "Page") -> None:
        page.table(
            ["Kind of model", "Cross-validated RMSE", "Weight, %"],
            (
                [CANDIDATE_TITLES[each["name"]], each["validation_rmse"], round(100 * each["share"])]
                for each in self.candidates
            ),
        )
        page.note(
            "The prediction is a weighted mean of these models. Cross-validation cuts the training rows "
            "into five blocks of time, and predicts each block from the other four. If the inputs drift out "
            "of their earlier range, some weight goes to a linear trend, which extrapolates better."
        )


METHOD = Auto


def blend_shares(errors: Floats) -> Floats:
    """The weights with the least error, regularised towards equal ones among the best candidates.

    `errors` is [rows, candidates], over all blocks: a candidate that fails badly in one can do so again.
    """
    products = errors.T @ errors + 1e-30 * np.eye(errors.shape[1])
    products /= products.diagonal().min()
    root = np.linalg.cholesky(products + np.diag(np.minimum(products.diagonal(), 1e20) ** SHARPNESS))
    shares = nnls(root.T, np.linalg.solve(root, np.ones(len(root))))[0]
    shares[shares < LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()


def bias_update(errors: Floats) -> float:
    """The bias update for a model with these errors, in time order. Zero unless they drift significantly."""
    if len(errors) < 5 * DRIFT_BLOCKS:
        return 0.0
    offsets = np.array([stretch.mean() for stretch in np.array_split(errors, DRIFT_BLOCKS)])
    drift, by_chance = np.mean(offsets**2), 2 * errors.var() * DRIFT_BLOCKS / len(errors)
    if drift <= by_chance:
        return 0.0
    weights = np.exp(np.arange(-len(errors), 0) / (RECENT_SHARE * len(errors)))
    # Validated forwards: an offset is carried on only as far as each stretch's has foretold the next one's.
    gain = np.clip(2 * (offsets[1:] @ offsets[:-1]) / (offsets @ offsets), 0, MOST_BIAS_UPDATE_GAIN)
    return float(gain * (1 - by_chance / drift) * np.average(errors, weights=weights))


def useful_lags(table: Table, job: Job) -> int:
    if table.times_s is not None and table.period_s is None:
        return 0  # Rows that share their time are different things, such as cells, and not one series.
    inputs, targets = table.variables(job.inputs), table.variables(job.targets)
    y = table.matrix(targets)[:, 0]
    wanted = np.flatnonzero(np.isfinite(y))
    steps = np.diff(y[wanted])
    # In a file that is sorted by the target, earlier rows would leak its value.
    if len(wanted) < FEWEST_ROWS_FOR_LAGS or (steps >= 0).all() or (steps <= 0).all():
        return 0
    present = table.matrix(inputs)
    counts = {
        lags: len(window_rows(table, present, wanted, lags)[1])
        for lags in LAG_CHOICES
        if lags * len(inputs) <= WIDEST_WINDOW
    }
    choices = [lags for lags, count in counts.items() if count >= max(0.8 * counts[0], FEWEST_ROWS_FOR_LAGS)]
    if len(choices) < 2:
        return 0
    layout = WindowLayout(inputs, choices[-1])
    samples = make_samples(table, layout, targets, min(3_000_000, 5000 * layout.width))
    errors: dict[int, float] = {}
    for lags in choices:
        job.progress("Trying lags", len(errors) / len(choices))
        errors[lags] = _validation_error(samples.narrowed(lags=lags))
    best = min(errors.values())
    needed_ratio = ERROR_RATIO_ON_FEW_ROWS if len(samples) < FEW_ROWS else ERROR_RATIO_FOR_LAGS
    if best > needed_ratio * errors[0] or errors[0] < 1e-8:
        return 0
    return next(lags for lags, error in errors.items() if error <= NEAR_BEST * best)


def _validation_error(samples: Samples) -> float:
    """Of ridge regression. With few inputs, their absolute values are features too."""
    features = Features.of(samples, min(150, 20 * len(samples.layout.inputs)))

    def regressors(x: Floats) -> Floats:
        z = features(x)
        return np.hstack([z, 0.3 * np.abs(z)]) if len(samples.layout.inputs) <= 3 else z

    moments = GramBlocks.of(regressors, samples.x, TargetScale.of(samples.y)(samples.y))
    return float(moments.validation_error(moments.path).min())
