"""The low-order model: each input reaches each output through a dead time and up to two lags.

    gain * (lead s + 1) / (lag * second_lag s^2 + lag s + 1) * exp(-dead_time s)

A very long lag integrates, a negative lead gives an inverse response, and a second lag over a quarter of the
first rings. An input may pass a curve first (Hammerstein), as an equal-percentage valve needs, and an output
may pass one last (Wiener), as pH does. Times are in periods, and signals are standardised.

The model runs free, on the changes of its inputs. What it leaves unexplained is the load.
"""

import cmath
from dataclasses import dataclass
from math import exp, expm1, isnan
from typing import Self

import numpy as np

from edgectl.blocks.elm_mpc import adaptation, loads
from edgectl.blocks.elm_mpc.compiled import Floats, Mask, inlined, kernel
from edgectl.blocks.elm_mpc.model import Forecaster, Learning, Lesson, Linear, Model, Term, Timing, timing_of
from edgectl.models.store import Arrays

GAIN, DEAD_TIME, LAG, SECOND_LAG, LEAD, CURVATURE = range(6)  # A pair's parameters.
POLE_SUM, POLE_PRODUCT, DELAY, TAPS = range(4)  # Its difference equation, for a gain of 1. It has three taps.
OWN_ARRAYS = ("centre", "scale", "signs", "pairs", "known", "knots", "sensor_noise", "longest_wait")
LONGEST_DEAD_TIME = 2000
TIMED_PERIODS = 3000


@kernel
def difference_equation(dead_time: float, lag: float, second_lag: float, lead: float) -> Floats:
    root = cmath.sqrt(1.0 - 4.0 * second_lag / lag)
    slow = cmath.exp(-2.0 / (lag * (1.0 + root)))
    fast = cmath.exp(-(1.0 + root) / (2.0 * second_lag)) if second_lag > 1e-3 else 0j
    unit, delay, part = ((1.0 - slow) * (1.0 - fast)).real, dead_time // 1.0, dead_time % 1.0
    taps = (1.0 - part) * (1.0 + lead), part * (1.0 + lead) - (1.0 - part) * lead, -part * lead
    return np.array(
        [(slow + fast).real, (slow * fast).real, delay, unit * taps[0], unit * taps[1], unit * taps[2]]
    )


@inlined
def curved(value: float, curvature: float, low: float, high: float) -> tuple[float, float]:
    """An input after its curve, and the slope there. Beyond what training saw, it goes straight on."""
    if curvature == 0.0:
        return value, 1.0
    edge = min(max(value, low), high)
    slope = exp(curvature * edge)
    return expm1(curvature * edge) / curvature + slope * (value - edge), slope


@inlined
def along(value: float, knots: Floats, values: Floats) -> float:
    """A piecewise linear curve that goes straight on at both ends."""
    right = 1
    while right < len(knots) - 1 and knots[right] < value:
        right += 1
    slope = (values[right] - values[right - 1]) / (knots[right] - knots[right - 1])
    return float(values[right] + slope * (value - knots[right]))


@kernel
def input_changes(values: Floats, starts: Mask, curvature: float, low: float, high: float) -> Floats:
    changes, last = np.empty(len(values)), 0.0
    for row in range(len(values)):
        value = curved(values[row], curvature, low, high)[0]
        changes[row], last = 0.0 if starts[row] else value - last, value
    return changes


@kernel
def output_changes(equation: Floats, changes: Floats, starts: Mask) -> Floats:
    """A pair's answer to its input's changes. Each run starts at rest."""
    answers, delay, first, last, before = np.empty(len(changes)), int(equation[DELAY]), 0, 0.0, 0.0
    for row in range(len(changes)):
        if starts[row]:
            first, last, before = row, 0.0, 0.0
        answer = equation[POLE_SUM] * last - equation[POLE_PRODUCT] * before
        for tap in range(min(3, row - delay - first + 1)):
            answer += equation[TAPS + tap] * changes[row - delay - tap]
        answers[row], last, before = answer, answer, last
    return answers


@dataclass(frozen=True)
class LowOrderModel(Model):
    pairs: Floats  # Output, input, parameter.
    known: Floats  # The lowest and highest value in training, by input.
    knots: Floats  # Output, then its values and those values straightened.
    sensor_noise: Floats
    longest_wait: Floats  # The longest response time that a test of this length can vouch for.

    @property
    def noise(self) -> Floats:
        return self.sensor_noise * self.scale[: len(self.pairs)]

    @property
    def real_shares(self) -> Floats:
        return np.zeros(len(self.pairs))

    @property
    def memory(self) -> int:
        return round(self.pairs[:, : len(self.signs), DEAD_TIME].max()) + 8

    def equations(self, pairs: Floats | None = None) -> Floats:
        pairs = self.pairs if pairs is None else pairs
        rows = [difference_equation(*pair[DEAD_TIME : LEAD + 1]) for pair in pairs.reshape(-1, 6).tolist()]
        return np.reshape(rows, pairs.shape)

    def linear(self) -> Linear:
        (valves, outputs), equations = self.signs.shape, self.equations()
        terms: list[list[Term]] = [[] for _ in range(outputs)]
        for inner, (output, valve) in enumerate(np.argwhere(self.pairs[:, :valves, GAIN]), outputs + valves):
            equation = equations[output, valve]
            gain = self.pairs[output, valve, GAIN] * self.response_scale[valve, output, 0]
            taps = enumerate(gain * np.convolve(equation[TAPS:], [1, -1]), int(equation[DELAY]))
            terms[output] += [(inner, outputs + valve, ago, weight) for ago, weight in taps]
            terms[output] += [
                (inner, inner, 1, equation[POLE_SUM]),
                (inner, inner, 2, -equation[POLE_PRODUCT]),
            ]
            terms[output].append((output, inner, 0, 1.0))
        return Linear.of(valves, terms)

    def reference_responses(self, periods: int) -> Floats:
        first, valves = np.arange(periods) == 0, len(self.signs)
        answers = [
            [output_changes(each, 1.0 * first, first) for each in row[:valves]] for row in self.equations()
        ]
        responses = np.cumsum(answers, axis=2) * self.pairs[:, :valves, GAIN, None]
        return np.ascontiguousarray(responses.transpose(1, 0, 2) * self.response_scale)

    def timing(self, importance: Floats) -> Timing:
        return timing_of(
            self.reference_responses(TIMED_PERIODS) * importance[:, :, None], float(self.longest_wait)
        )

    def own_timing(self) -> Timing:
        """With every signal counted by its spread in training."""
        return self.timing(1 / self.response_scale[:, :, 0])

    def load_lags(self, timing: Timing) -> Floats:
        return timing.lags

    def changes(self, inputs: Floats, starts: Mask) -> Floats:
        """Of the straightened outputs, for standardised inputs: row, output."""
        changes, equations = np.zeros((len(inputs), len(self.pairs))), self.equations()
        for output, channel in np.argwhere(self.pairs[:, :, GAIN]):
            pair, values = self.pairs[output, channel], np.ascontiguousarray(inputs[:, channel])
            moves = input_changes(values, starts, pair[CURVATURE], *self.known[:, channel])
            changes[:, output] += pair[GAIN] * output_changes(equations[output, channel], moves, starts)
        return changes

    def free_run(self, rows: Floats) -> Floats:
        outputs, standard = len(self.pairs), np.nan_to_num((rows - self.centre) / self.scale)
        inputs = standard[:, outputs:]
        # Without a first reading it starts where the inputs would hold it, unless it integrates.
        settles = self.pairs[:, :, LAG] < TIMED_PERIODS
        settled = (self.pairs[:, :, GAIN] * settles) @ inputs[0]
        first = np.where(np.isnan(rows[0, :outputs]), settled, through(standard[:1, :outputs], self.knots)[0])
        path = first + np.cumsum(self.changes(inputs, np.arange(len(rows)) == 0), axis=0)
        return through(path, self.knots[:, ::-1].copy()) * self.scale[:outputs] + self.centre[:outputs]

    def straightened(self, output: int, value: float) -> float:
        return _in_units(value, self.knots, 0, output, self.centre, self.scale)

    def bent(self, output: int, value: float) -> float:
        return _in_units(value, self.knots, 1, output, self.centre, self.scale)

    def forecaster(self, timing: Timing, gains: Floats, learning: Learning) -> "LowOrderForecaster":
        return LowOrderForecaster(self, timing, gains, learning)

    def arrays(self) -> Arrays:
        return {name: getattr(self, name) for name in OWN_ARRAYS}

    @classmethod
    def of(cls, names: tuple[str, ...], arrays: Arrays) -> Self:
        return cls(names, **{name: np.array(arrays[name], np.float64, order="C") for name in OWN_ARRAYS})

    def is_consistent(self) -> bool:
        """The kernels do not check their indices, so every shape is checked here."""
        (valves, outputs), channels, pairs = self.signs.shape, len(self.names), self.pairs
        shapes = (
            *((each, (channels,)) for each in (self.centre, self.scale)),
            (pairs, (outputs, channels - outputs, 6)),
            (self.known, (2, channels - outputs)),
            (self.knots, (outputs, 2, max(self.knots.shape[2], 2))),
            (self.sensor_noise, (outputs,)),
            (self.longest_wait, ()),
        )
        return bool(
            all(array.shape == shape and np.isfinite(array).all() for array, shape in shapes)
            and min(outputs, valves, channels - outputs - valves + 1) >= 1
            and pairs[:, :, (DEAD_TIME, SECOND_LAG)].min() >= 0
            and pairs[:, :, DEAD_TIME].max() <= LONGEST_DEAD_TIME
            and min(map(np.min, (pairs[:, :, LAG], self.scale, self.sensor_noise, np.diff(self.knots)))) > 0
            and 1 <= self.longest_wait <= TIMED_PERIODS
        )


@kernel
def through(values: Floats, knots: Floats) -> Floats:
    """Each column along its own curve."""
    results = np.empty(values.shape)
    for output in range(len(knots)):
        for row in range(len(values)):
            results[row, output] = along(values[row, output], knots[output, 0], knots[output, 1])
    return results


@kernel
def _in_units(value: float, knots: Floats, source: int, output: int, centre: Floats, scale: Floats) -> float:
    standard = (value - centre[output]) / scale[output]
    return float(
        along(standard, knots[output, source], knots[output, 1 - source]) * scale[output] + centre[output]
    )


@kernel
def take_inputs(
    pairs: Floats, known: Floats, row: Floats, fresh: Mask, inputs: Floats, history: Floats
) -> None:
    """`history[output, input]` holds the changes of an input after its curve, newest first."""
    outputs = len(pairs)
    for channel in range(len(inputs)):
        value = inputs[channel] if isnan(row[outputs + channel]) else row[outputs + channel]
        last = value if fresh[outputs + channel] else inputs[channel]
        for output in range(outputs):
            for ago in range(history.shape[2] - 1, 0, -1):
                history[output, channel, ago] = history[output, channel, ago - 1]
            curvature, low, high = pairs[output, channel, CURVATURE], known[0, channel], known[1, channel]
            history[output, channel, 0] = (
                curved(value, curvature, low, high)[0] - curved(last, curvature, low, high)[0]
            )
        inputs[channel] = value


@kernel
def advance(equations: Floats, history: Floats, answers: Floats) -> None:
    """`answers[output, candidate, input]` holds a pair's last two changes, for a gain of 1."""
    for index in np.ndindex(answers.shape[:3]):
        output, candidate, channel = index
        last, delay = (
            answers[output, candidate, channel, 0],
            int(equations[output, candidate, channel, DELAY]),
        )
        answer = equations[output, candidate, channel, POLE_SUM] * last
        answer -= equations[output, candidate, channel, POLE_PRODUCT] * answers[output, candidate, channel, 1]
        for tap in range(3):
            answer += (
                equations[output, candidate, channel, TAPS + tap] * history[output, channel, delay + tap]
            )
        # Denormal numbers are slow, and a valve may rest for days.
        answers[output, candidate, channel, 0] = answer if abs(answer) > 1e-100 else 0.0
        answers[output, candidate, channel, 1] = last


@kernel
def _take_outputs(
    parts: Floats, readings: Floats, fresh: Mask, gains: Floats, estimates: Floats, changes: Floats
) -> None:
    """`parts[output, input]` add up to the model's change. `changes` gets the measured ones."""
    for output in range(len(estimates)):
        change = 0.0 if fresh[output] else parts[output].sum()
        if fresh[output]:
            loads.start(estimates, output, readings[output])
        else:
            loads.correct(estimates, output, gains, output, change, readings[output])
        changes[output] = change + estimates[output, loads.RESIDUAL]


@kernel
def _add_path(
    equation: Floats, gain: float, past: Floats, move: float, answers: Floats, path: Floats
) -> None:
    """Add what a pair will still do, if its input changes by `move` now and then stays."""
    delay, last, before, total = int(equation[DELAY]), answers[0], answers[1], 0.0
    for period in range(len(path)):
        answer = equation[POLE_SUM] * last - equation[POLE_PRODUCT] * before
        for tap in range(max(period - delay, 0), 3):
            ago = delay + tap - period
            answer += equation[TAPS + tap] * (past[ago - 1] if ago else move)
        last, before, total = answer, last, total + answer
        path[period] += gain * total


@kernel
def _look_ahead(
    model: tuple[Floats, Floats, Floats, Floats],
    present: tuple[Floats, Floats, Floats, Floats],
    positions: Floats,
    decays: Floats,
    free: Floats,
    responses: Floats,
) -> None:
    (pairs, known, equations, gains), (inputs, history, answers, estimates) = model, present
    rest = np.zeros(history.shape[2])
    responses[:] = 0.0
    for output in range(len(free)):
        level, slope = estimates[output, loads.LEVEL], estimates[output, loads.SLOPE]
        for period in range(free.shape[1]):
            level, slope = level + slope, slope * decays[output]
            free[output, period] = level
        for channel in np.flatnonzero(gains[output]):
            equation, gain, move = equations[output, channel], gains[output, channel], 0.0
            if channel < len(positions):
                curvature, low, high = pairs[output, channel, CURVATURE], known[0, channel], known[1, channel]
                value, slope = curved(positions[channel], curvature, low, high)
                move = value - curved(inputs[channel], curvature, low, high)[0]
                _add_path(equation, gain * slope, rest, 1.0, rest, responses[channel, output])
            _add_path(equation, gain, history[output, channel], move, answers[output, channel], free[output])


class LowOrderForecaster(Forecaster):
    """It runs the model beside candidates with other dead times and lags, among which learning chooses."""

    def __init__(self, model: LowOrderModel, timing: Timing, gains: Floats, learning: Learning) -> None:
        super().__init__(model, timing.horizon, gains)
        self.model, (outputs, inputs) = model, model.pairs.shape[:2]
        variants = np.repeat(model.pairs[:, None], len(adaptation.CANDIDATES), axis=1)
        delays, lags = adaptation.CANDIDATES.T[:, :, None]
        dead_times = variants[..., DEAD_TIME]
        # A valve that has slowed delays all that it acts on alike. Saved state must fit these candidates
        # after any edit of the config, so they come from the model alone.
        usual = dead_times.copy()
        usual[..., : len(model.signs)] = model.own_timing().valve_dead_times
        dead_times[:] = np.maximum(dead_times + (delays - 1) * np.maximum(usual, 2.0), 0.0)
        variants[..., LAG] *= lags
        self._equations = model.equations(variants)
        self._inputs, self._changes = np.zeros(inputs), np.zeros(outputs)
        self._history = np.zeros((outputs, inputs, int(dead_times.max()) + 3))
        self._answers = np.zeros((*variants.shape[:3], 2))
        self._trained_gains = model.pairs[:, :, GAIN] * model.scale[:outputs, None]
        self.learner = adaptation.Learner(
            self._trained_gains, model.noise, timing, gains, learning.speed or 1.0
        )
        self.coefficients, self.covariance = self.learner.coefficients, self.learner.covariance
        self.running = {"estimates": self.estimates, "inputs": self._inputs}
        self.running |= {"history": self._history, "window": self.learner.window}
        self.candidates = {
            "answers": self._answers,
            "filters": self.learner.filters,
            "sums": self.learner.sums,
            "strengths": self.learner.strengths,
        }
        self._rows, self._valves = np.arange(outputs), slice(outputs, outputs + len(model.signs))

    def _champion(self) -> tuple[tuple[np.ndarray, np.ndarray], Floats]:
        """Where the model in use is among the candidates, and its gains."""
        chosen = self._rows, self.coefficients[:, -1].astype(np.int64)
        return chosen, self._trained_gains * (1.0 + self.coefficients[:, :-1])

    def add(self, row: Floats, fresh: Mask, active: bool) -> None:
        model, outputs, (chosen, gains) = self.model, len(self._rows), self._champion()
        standard = (row - model.centre) / model.scale
        take_inputs(model.pairs, model.known, standard, fresh, self._inputs, self._history)
        advance(self._equations, self._history, self._answers)
        parts = gains * self._answers[chosen][:, :, 0]
        readings = (
            through(standard[None, :outputs], model.knots)[0] * model.scale[:outputs] + model.centre[:outputs]
        )
        _take_outputs(parts, readings, fresh, self.gains, self.estimates, self._changes)
        if fresh.all():  # What it ran on before is of another time.
            self._history[:] = self._answers[:] = self.learner.filters[:] = 0.0
        self.valve_effects[:] = parts[:, : len(model.signs)]

    def learn(self, lesson: Lesson) -> tuple[bool, bool]:
        chosen, gains = self._champion()
        if not self.learner.observe(self._answers, self._changes, lesson):
            return lesson.fit, False
        now_chosen, now_gains = self._champion()
        shift = (gains * self._answers[chosen][:, :, 0] - now_gains * self._answers[now_chosen][:, :, 0]).sum(
            axis=1
        )
        loads.shift_slopes(self.estimates, shift)
        return True, True

    def look_ahead(self, positions: Floats) -> None:
        model, (chosen, gains) = self.model, self._champion()
        _look_ahead(
            (model.pairs, model.known, self._equations[chosen], gains),
            (self._inputs, self._history, self._answers[chosen], self.estimates),
            (positions - model.centre[self._valves]) / model.scale[self._valves],
            self.gains[:, loads.DECAY],
            self.free,
            self.responses,
        )
        self.responses /= model.scale[self._valves, None, None]

    def forget_loads(self) -> None:
        self.estimates[:, (loads.SLOPE, loads.SLOW_SLOPE, loads.FAST_SLOPE)] = self.learner.window[:] = 0.0

    def forget_learning(self) -> None:
        self.coefficients[:] = self.covariance[:] = self.learner.strengths[:] = 0.0
        self.forget_loads()

    def has_lowered_a_gain(self) -> bool:
        return bool(self.coefficients[:, : len(self.responses)].min() < adaptation.SAFE_FALL - 1)
