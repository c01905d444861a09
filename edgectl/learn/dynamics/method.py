"""The options of `train dynamics`, and the order of its work."""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from edgectl.blocks.elm_mpc import predictor
from edgectl.blocks.elm_mpc.model import SIGNS, DynamicsModel, responses_at
from edgectl.errors import InputError
from edgectl.learn.dynamics import checks
from edgectl.learn.dynamics.fitting import Regression, channel_of_features, network_for
from edgectl.learn.dynamics.freedom import freedom_of
from edgectl.learn.dynamics.outcome import DynamicsFit
from edgectl.learn.dynamics.scoring import Scores, best_stride, score
from edgectl.learn.dynamics.series import Series, logs_every_cycle, series_of
from edgectl.learn.dynamics.tuning import tune
from edgectl.learn.method import Job, SeriesMethod
from edgectl.learn.samples import evenly
from edgectl.learn.table import Floats, Mask, Table
from edgectl.models.card import Card
from edgectl.models.store import StoredModel
from firmware_io.schema import Period, format_duration

DEFAULT_LAGS = 20
MOST_LAGS = 200
MOST_FEATURES = 1500
MOST_CELLS = 40_000_000
MOST_ROWS_TO_SEARCH = 30_000
ROWS_PER_LAG = 10  # The least data, in windows laid end to end.
STRIDES = (1, 2, 5, 10, 30, 60, 150, 300, 600, 1500, 3000)


class Channels(NamedTuple):
    outputs: tuple[str, ...]
    valves: tuple[str, ...]
    disturbances: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.outputs, *self.valves, *self.disturbances)


class Dynamics(SeriesMethod):
    """How --target answers the valves and the measured disturbances: a model for elm_mpc, and PI settings."""

    name = "dynamics"
    max_targets = 20
    target_optional = True

    valves: tuple[str, ...] = ()
    """The columns that a controller may move. --inputs then names the measured disturbances. Without this
    option, every input is a valve."""
    gains: dict[str, Literal["+", "-", "0"]] = Field(default_factory=dict)
    """What you know, as TARGET:VALVE=+ (opening it raises the target), - or 0 (no effect). A 0 may also name a
    disturbance or another target."""
    control_period_s: Period | None = Field(None, alias="control_period")
    """How often the block will move the valves; rows are averaged to it. --lags of them must cover the longest
    dead time with room to spare. By default the shortest that does."""
    layers: tuple[Annotated[int, Field(ge=0, le=256)], ...] = Field((16, 12), max_length=8)
    """The units of each stacked autoencoder layer. 0 gives a purely linear model."""

    def other_columns(self) -> tuple[str, ...]:
        return self.valves

    def fit(self, table: Table, job: Job) -> DynamicsFit:
        channels, lags = self._channels(table, job), DEFAULT_LAGS if job.lags is None else job.lags
        if not 2 <= lags <= MOST_LAGS:
            raise InputError(
                f"--lags must be 2 to {MOST_LAGS} for dynamics; lengthen --control-period instead"
            )
        signs, unused = self._signs(channels)
        job.progress("choosing the period", 0.0)
        stride = self._stride(table, channels, lags, unused)
        raw = _series(table, channels, stride)
        periods, cut = _horizon_and_cut(raw, lags, job.test_share)
        centre, scale = _moments(raw, channels)
        series = raw.standardised(centre, scale)
        shares = checks.own_shares(_series(table, channels, 1).standardised(centre, scale), series, stride)
        checks.refuse_without_excitation(channels.valves, shares)

        job.progress("fitting the linear path", 0.2)
        earlier, layers = series.before(cut), [units for units in self.layers if units]
        networks = [network_for(earlier, lags, sizes, job.rng()) for sizes in ((), layers)]
        _refuse_too_large(len(series), len(channel_of_features(networks[1])))
        trial, linear = (Regression(part, networks[0], unused) for part in (earlier, series))
        penalties = trial.best_linear(periods)
        scores = linear_scores = score(linear, trial.weights(penalties), cut, periods)
        weights = reference = linear.weights(penalties)
        gains = checks.gains_of(linear, penalties, 2 * lags)
        response_scale = scale[None, : series.outputs, None] / scale[series.valve_columns, None, None]
        cautions = checks.judge_gains(gains, signs, response_scale, channels.valves, channels.outputs)
        whole = linear
        if layers:
            job.progress("fitting the hidden layers", 0.4)
            trial = Regression(earlier, networks[1], unused)
            penalties = trial.best_scheduled(penalties, periods)
            whole = Regression(series, networks[1], unused)
            scores, weights = score(whole, trial.weights(penalties), cut, periods), whole.weights(penalties)

        model = DynamicsModel(
            channels.names,
            centre,
            scale,
            whole.network,
            weights,
            reference,
            signs,
            freedom_of(whole, weights),
        )
        period_s = table.period_s and table.period_s * stride
        card = Card(
            method=self.name,
            inputs=table.variables(channels.valves + channels.disturbances),
            outputs=table.variables(channels.outputs),
            target_count=len(channels.outputs),
            lags=lags,
            sample_period_s=period_s,
            batch_column=table.batch_column,
            training_rows=len(whole.starts),
            scores=_named_scores(model, scores, linear_scores, series.tape[cut:]),
            details={
                "valves": channels.valves,
                "layers": layers,
                "averaged": stride > 1,
                "penalties": [penalty._asdict() for penalty in penalties],
            },
        )
        cautions += [
            f"the model forecasts {name} no better than assuming that it stays where it is: do not control with it"
            for name, error, guess in zip(channels.outputs, scores.horizon, scores.standstill, strict=True)
            if error >= guess
        ]
        windows = series.windows(whole.starts[evenly(len(whole.starts), 12 if layers else 1)], lags)
        local = np.array([responses_at(model.network, weights, window, 2 * lags) for window in windows])
        clear = (gains.doubts <= checks.MOST_DOUBT) & (signs != 0)
        tunings = [
            tune(
                channels.valves[place],
                channels.outputs[row],
                (gains.responses * response_scale)[place, row],
                period_s or 1.0,
            )
            for place, row in np.argwhere(clear)
        ]
        outputs = slice(series.outputs)
        paths = (series.tape[cut:, outputs], scores.path, linear_scores.path)
        measured, path, linear_path = (each * scale[outputs] + centre[outputs] for each in paths)
        return DynamicsFit(
            card,
            model.arrays(),
            model,
            gains,
            local * response_scale,
            shares,
            tunings,
            measured,
            path,
            linear_path,
            cautions,
        )

    def _channels(self, table: Table, job: Job) -> Channels:
        if both := set(self.valves) & set(job.targets):
            raise InputError(f"{min(both)} is named as both a target and a valve")
        others = tuple(name for name in job.inputs if name not in self.valves)
        if self.valves:
            return Channels(
                job.targets, tuple(dict.fromkeys(self.valves)), others if job.inputs_given else ()
            )
        if not job.inputs_given and logs_every_cycle(table):
            raise InputError("name the valves with --valves, and any measured disturbances with --inputs")
        return Channels(job.targets, others, ())

    def _signs(self, channels: Channels) -> tuple[Floats, Mask]:
        """Signs by valve and output, and the effects that are ruled out by output and channel."""
        outputs, valves, names = channels.outputs, channels.valves, channels.names
        signs, unused = (
            np.full((len(valves), len(outputs)), np.nan),
            np.zeros((len(outputs), len(names)), bool),
        )
        pairs = {f"{output}:{name}": (output, name) for output in outputs for name in names if name != output}
        for key, sign in self.gains.items():
            if key not in pairs or (sign != "0" and pairs[key][1] not in valves):
                raise InputError(
                    f"--gains {key}={sign}: write TARGET:VALVE, with a target of {', '.join(outputs)} and a valve "
                    f"of {', '.join(valves)}"
                )
            output, name = pairs[key]
            unused[outputs.index(output), names.index(name)] = sign == "0"
            if name in valves:
                signs[valves.index(name), outputs.index(output)] = SIGNS[sign]
        return signs, unused

    def _stride(self, table: Table, channels: Channels, lags: int, unused: Mask) -> int:
        """How many rows make a control period."""
        if self.control_period_s is not None:
            if table.period_s is None:
                raise InputError("--control-period needs data with a time column")
            rows = self.control_period_s / table.period_s
            if abs(rows - max(round(rows), 1)) > 0.01 * rows:
                period = format_duration(table.period_s)
                raise InputError(
                    f"--control-period must be a whole number of the data's rows, which are {period} apart"
                )
            return round(rows)
        _refuse_too_large(1, lags * len(channels.names))
        candidates: dict[int, Series] = {}
        for stride in STRIDES if table.period_s else ():
            if len(table) > MOST_ROWS_TO_SEARCH * stride:
                continue
            series = _series(table, channels, stride)
            if len(series.starts(3 * lags)) < max(2 * ROWS_PER_LAG * lags, len(series) // 4):
                return best_stride(candidates, lags, unused) if candidates else stride
            candidates[stride] = series.standardised(*_moments(series, channels))
        return best_stride(candidates, lags, unused) if candidates else 1

    @classmethod
    def run(cls, model: StoredModel, table: Table) -> Mapping[str, Floats]:
        """A free run from the inputs alone. Each run starts from the targets' first values, or their means."""
        dynamics = DynamicsModel.of(model)
        outputs, lags, inputs = (
            dynamics.outputs,
            dynamics.network.lags,
            dynamics.names[dynamics.network.outputs :],
        )
        known = [
            table[name].values if name in table.columns else np.full(len(table), np.nan) for name in outputs
        ]
        rows = (np.column_stack([*known, table.matrix(inputs)]) - dynamics.centre) / dynamics.scale
        path = np.full((len(table), len(outputs)), np.nan)
        for run in table.runs(inputs):
            tape = np.nan_to_num(rows[np.r_[np.full(lags - 1, run[0]), run]])
            predictor.roll(dynamics.network, dynamics.weights, np.zeros(len(outputs)), tape)
            path[run[::-1]] = tape[lags - 1 :, : len(outputs)][
                ::-1
            ]  # A repeated row keeps its own time's value.
        path = path * dynamics.scale[: len(outputs)] + dynamics.centre[: len(outputs)]
        return dict(zip(outputs, path.T, strict=True))


def _series(table: Table, channels: Channels, stride: int) -> Series:
    if not channels.valves:
        raise InputError("there is no column left to be a valve: name one with --valves")
    return series_of(table, channels.names, len(channels.outputs), len(channels.valves), stride)


def _moments(series: Series, channels: Channels) -> tuple[Floats, Floats]:
    for name, column in zip(channels.names, series.tape.T, strict=True):
        if np.ptp(column) <= 1e-12 * np.abs(column).max():
            advice = checks.ADVICE if name in channels.valves else "Leave it out"
            raise InputError(f"too little excitation: {name} never changes. {advice}")
    return series.tape.mean(axis=0), series.tape.std(axis=0)


def _horizon_and_cut(series: Series, lags: int, test_share: float) -> tuple[int, int]:
    """The periods over which forecasts are scored, and the first held-out row."""
    starts = series.starts(2 * lags)
    if len(starts) < ROWS_PER_LAG * lags:
        raise InputError(
            f"too little data: {len(starts)} control periods lie in unbroken stretches of over {2 * lags}, and "
            f"{ROWS_PER_LAG * lags} are needed. Record for longer, or lower --lags or --control-period"
        )
    cut = min(round(len(series) * (1 - test_share)), int(starts[-1]))
    return lags, max(cut, int(starts[len(starts) // 3]))


def _refuse_too_large(rows: int, features: int) -> None:
    if features > MOST_FEATURES:
        raise InputError(
            f"the model would have {features} weights for each target, over {MOST_FEATURES}: use fewer --lags or --inputs"
        )
    if rows * features > MOST_CELLS:
        raise InputError(
            f"{rows} control periods are too many, over {MOST_CELLS // features}: lengthen --control-period"
        )


def _named_scores(
    model: DynamicsModel, own: Scores, linear: Scores, later: Floats
) -> dict[str, dict[str, float | None]]:
    columns = {
        "rmse": own.free_run,
        "linear_rmse": linear.free_run,
        "sd": later.std(axis=0),
        "horizon_rmse": own.horizon,
        "linear_horizon_rmse": linear.horizon,
        "standstill_rmse": own.standstill,
    }
    return {
        name: {key: float(errors[row] * model.scale[row]) for key, errors in columns.items()}
        for row, name in enumerate(model.outputs)
    }
