"""The order of the work: check the excitation, fit each kind of model, and keep the best."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from edgectl.blocks.elm_mpc.elm import ElmModel, linear_network, responses_at
from edgectl.blocks.elm_mpc.low_order import TIMED_PERIODS, LowOrderModel
from edgectl.blocks.elm_mpc.model import Model
from edgectl.data.table import Floats
from edgectl.errors import InputError
from edgectl.learn.method import Job
from edgectl.learn.methods.dynamics import checks
from edgectl.learn.methods.dynamics.basis import basis_of
from edgectl.learn.methods.dynamics.dataset import Dataset
from edgectl.learn.methods.dynamics.fitting import FOLDS, Penalty, Regression, network_for
from edgectl.learn.methods.dynamics.low_order_fit import OutputFit, OutputModel
from edgectl.learn.methods.dynamics.scoring import Scores, score, score_low_order
from edgectl.learn.methods.dynamics.series import Series

MOST_FEATURES = 1500
MOST_CELLS = 30_000_000
MOST_LOW_ORDER_ROWS = 8000
LONGEST_HORIZON = 180  # The low-order model gets the shortest period at which its horizon is no longer.
SPIKE_SIZE = 2.0  # In large second differences, which makes it about six standard deviations of noise.
TEST_RESPONSES = 30  # A test should last this many response times.

# One model's forecast error as a share of another's. The held-out rows span only a few response times, so
# less of a lead may be chance.
CLEARLY_BETTER = 0.8

Structure = Literal["auto", "elm", "low-order"]
LOW_ORDER, LINEAR, ELM = "low-order", "linear", "elm"


class Request(NamedTuple):
    structure: Structure
    stride: int | None
    layers: list[int]
    signs: Floats
    penalties: list[Penalty]  # Empty, to search for them.


class Gains(NamedTuple):
    """Step responses in the plant's units (valve, output, period), and their standard errors."""

    responses: Floats
    errors: Floats

    @property
    def clear_signs(self) -> Floats:
        gains, errors = self.responses[:, :, -1], self.errors[:, :, -1]
        return np.sign(gains) * (checks.relative_errors(gains, errors) <= checks.MOST_RELATIVE_ERROR)


class Fitted(NamedTuple):
    model: Model
    series: Series  # At the model's period.
    gains: Gains
    penalties: list[Penalty]


class Identified(NamedTuple):
    kind: str
    fitted: Fitted
    scored: Series  # The series on which the kinds were compared.
    first_scored: int  # Its first row that the scored fits never saw.
    scores: dict[str, Scores]  # By kind.
    own_shares: list[float]
    cautions: list[str]


def identify(data: Dataset, request: Request, job: Job) -> Identified:
    """Each kind is fitted to the earlier rows and scored on the last. The best is then fitted to all."""
    series, lags = _series(data, request, job), data.lags
    rows = data.series(1)
    shares = checks.own_shares(np.split(rows.history, np.unique(rows.ends)[:-1]), rows.outputs, rows.valves)
    checks.refuse_without_excitation(data.valves, shares)
    starts = series.starts(2 * lags)
    cut = int(np.clip(round(len(series) * (1 - job.test_share)), starts[len(starts) // 3], starts[-1]))
    fits, scores = _fit_regressions(data, request, series, cut, job)
    if request.structure != "elm":
        job.progress("Fitting the low-order model", 0.6)
        trial, _ = _fit_low_order(data, request, series.before(cut))
        scores[LOW_ORDER] = score_low_order(trial, series, cut, lags)
    kind = _best(scores)
    if LOW_ORDER in (kind, request.structure):
        job.progress("Fitting it to all rows", 0.8)
        kind, fits[LOW_ORDER] = LOW_ORDER, _low_order_at_its_period(data, request, trial, series)
    values, errors = (each[:, :, -1] for each in fits[kind].gains)
    cautions = checks.judge_gains(values, errors, request.signs, data.valves, data.outputs)
    cautions += [
        f"the model forecasts {name} no better than a guess that it will not move: do not control with it"
        for name, error, guess in zip(
            data.outputs, scores[kind].horizon, scores[kind].standstill, strict=True
        )
        if error >= guess
    ]
    return Identified(kind, fits[kind], series, cut, scores, shares, cautions)


def _best(scores: dict[str, Scores]) -> str:
    """The kind that forecasts the held-out rows best. Where that is not clear, the low-order model.

    A forecast over the horizon is given the valves' later moves, which under feedback betray the loads to a
    regression. A forecast of the next period cannot be flattered so, and must agree.
    """

    def mean(errors: Floats) -> float:
        return float(np.exp(np.log(errors + 1e-12).mean()))  # Each output counts alike, whatever its scale.

    kind = min(scores.keys() - {LOW_ORDER}, key=lambda kind: (mean(scores[kind].horizon), kind != LINEAR))
    if LOW_ORDER not in scores:
        return kind
    own, low_order = scores[kind], scores[LOW_ORDER]
    is_better = mean(own.horizon) < CLEARLY_BETTER * mean(low_order.horizon)
    return kind if is_better and mean(own.next_period) < mean(low_order.next_period) else LOW_ORDER


def _series(data: Dataset, request: Request, job: Job) -> Series:
    inputs, layers = len(data.valves + data.disturbances), request.layers
    features = (data.lags + 1) * len(data.names) + (layers[-1] * (inputs + 1) if layers else 0)
    if features > MOST_FEATURES:
        raise InputError(
            f"each target would have {features} weights, over {MOST_FEATURES}: use fewer --lags or --inputs"
        )
    job.progress("Choosing the period", 0.0)
    series = data.series(request.stride or data.best_stride())
    data.refuse_too_little(series)
    if len(series) > (most := MOST_CELLS // features):
        raise InputError(f"{len(series):,} periods are more than {most:,}: lengthen --control-period")
    return series


def _fit_regressions(
    data: Dataset, request: Request, series: Series, cut: int, job: Job
) -> tuple[dict[str, Fitted], dict[str, Scores]]:
    """The linear path alone, and then with the layers."""
    lags, earlier, fits, scores = data.lags, series.before(cut), dict[str, Fitted](), dict[str, Scores]()

    def finish(kind: str, trial: Regression, penalties: list[Penalty]) -> None:
        trial.choose_kalman_gains(penalties)
        whole = Regression(series, trial.network, data.unused, trial.kalman_gains)
        scores[kind], weights = score(whole, trial.weights(penalties), cut, lags), whole.weights(penalties)
        linear = fits[LINEAR].model if fits else None
        reference = linear.reference if isinstance(linear, ElmModel) else weights
        parts = whole.network, weights, reference, whole.kalman_gains, basis_of(whole, weights)
        model = ElmModel(data.names, data.centre, data.scale, request.signs, *parts)
        gains = fits[LINEAR].gains if fits else _jackknifed(whole, penalties, model.response_scale)
        fits[kind] = Fitted(model, series, gains, penalties)

    job.progress("Fitting the linear path", 0.2)
    trial = Regression(
        earlier, linear_network(series.outputs, series.valves, lags, len(data.names)), data.unused
    )
    finish(LINEAR, trial, request.penalties or trial.best_linear(lags))
    if request.layers and request.structure != LOW_ORDER:
        job.progress("Fitting the hidden layers", 0.4)
        network = network_for(earlier, lags, request.layers, data.scheduling, job.rng())
        trial, linear = Regression(earlier, network, data.unused, trial.kalman_gains), fits[LINEAR]
        clear_signs = linear.gains.clear_signs * (request.signs != 0)
        finish(
            ELM,
            trial,
            request.penalties or trial.best_scheduled(linear.penalties, lags, clear_signs, job.rng()),
        )
    return fits, scores


def _jackknifed(linear: Regression, penalties: list[Penalty], scale: Floats) -> Gains:
    """The errors come from leaving out each fold in turn."""
    lags = linear.network.lags
    window = np.zeros((lags, linear.series.history.shape[1]))
    whole, *partial = (
        responses_at(linear.network, linear.weights(penalties, fold), window, 2 * lags) * scale
        for fold in (None, *range(FOLDS))
    )
    return Gains(whole, np.sqrt((FOLDS - 1) * np.var(partial, axis=0)))


def _fit_low_order(
    data: Dataset, request: Request, series: Series
) -> tuple[LowOrderModel, list[OutputModel]]:
    recent, count = slice(-MOST_LOW_ORDER_ROWS, None), series.outputs
    inputs, starts = series.inputs[recent], series.run_starts[recent].copy()
    starts[0] = True
    signs = np.vstack([request.signs, np.full((len(data.disturbances), count), np.nan)])
    pairs, outputs = np.tile([0.0, 0, 1, 0, 0, 0], (count, inputs.shape[1], 1)), []
    for row in range(count):
        used, values = ~data.unused[row, count:], _without_spikes(series.history[recent, row])
        fit = OutputFit(
            values, inputs[:, used], starts, integrates=data.unused[row, row], curves=bool(request.layers)
        )
        found, errors = fit.fit(signs[used, row]), np.full(len(used), np.inf)
        pairs[row, used], errors[used] = found.pairs, found.gain_errors
        outputs.append(found._replace(gain_errors=errors))
    known = np.array([inputs.min(axis=0), inputs.max(axis=0)])
    knots, noise = np.array([each.knots for each in outputs]), np.array([each.noise for each in outputs])
    longest_wait = np.array(np.clip(len(inputs) / TEST_RESPONSES, 5, TIMED_PERIODS / 3))
    parts = pairs, known, knots, noise, longest_wait
    return LowOrderModel(data.names, data.centre, data.scale, request.signs, *parts), outputs


def _without_spikes(values: Floats) -> Floats:
    """A reading far outside both its neighbours becomes the nearer of them."""
    middles = median_filter(values, 3, mode="nearest")
    usual = np.quantile(np.abs(np.diff(values, 2)), 0.8)
    return np.where(np.abs(values - middles) > SPIKE_SIZE * usual, middles, values)


def _low_order_at_its_period(data: Dataset, request: Request, trial: LowOrderModel, series: Series) -> Fitted:
    """It has no lags that must cover the dead time, so it can act sooner than the regressions."""
    if not request.stride and series.stride > 1:
        rows = trial.own_timing().horizon * series.stride
        least = max(rows / LONGEST_HORIZON, len(series) * series.stride / MOST_LOW_ORDER_ROWS)
        series = data.series(min(int(np.ceil(least)), series.stride))
    model, outputs = _fit_low_order(data, request, series)
    responses = model.reference_responses(2 * model.own_timing().horizon)
    shares = np.array([each.gain_errors[: series.valves] for each in outputs]).T[:, :, None]
    return Fitted(model, series, Gains(responses, np.abs(responses) * np.nan_to_num(shares, posinf=0.0)), [])
