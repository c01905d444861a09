"""The settings that an engineer need not give, worked out by simulating the closed loop on the model.

The search is for the least error after steps in setpoints and loads, and the least valve travel, on the model
and on plants that differ from it. It uses no clock and no chance, so the same config gives the same settings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import exp, inf, isnan
from typing import Any, NamedTuple

import numpy as np

from edgectl.blocks.elm_mpc import loads
from edgectl.blocks.elm_mpc.compiled import Floats, Integers, Mask
from edgectl.blocks.elm_mpc.model import Model, Timing
from edgectl.blocks.elm_mpc.planner import STICTION_DEADBAND
from edgectl.blocks.elm_mpc.simulation import Cases, Law, run_closed, run_free

STEP_TOLERANCES = 10.0
TOLERANCE_SIGMAS = (6.0, 30.0)  # In the steps, a tolerance counts as no less or more than this much noise.
MOST_CAUTION = 2.2  # The largest further factor on the gains of the steeper plants below.
LARGEST_STEP = 0.15  # What a step may ask of a valve, as a share of its range.
# On the logarithms of the error after setpoints, that after loads, and the travel.
WEIGHTS = (0.7, 0.3, 0.37)
# The plants on which it should do well: weight, factor on the gains, added share of the dead time.
LIKELY = ((3.0, 1.0, 0.0), (1.0, 1.3, 0.0), (1.0, 0.75, 0.0), (1.0, 1.0, 0.25))
# Those on which it must still settle: factors on the even and the odd valves' gains, added dead time.
EXTREME = (
    (1.7, 1.7, 0.0),
    (0.5, 0.5, 0.0),
    (1.0, 1.0, 0.6),
    (1.3, 1.3, 0.3),
    (1.25, 0.75, 0.0),
    (0.75, 1.25, 0.0),
)
SETTLED_TOLERANCES, UNSETTLED_WEIGHT = 0.5, 0.3
MOST_MOVES, MOST_UNKNOWNS = 8, 25
GATE_SIGMAS, GATE_TOLERANCES = 5.0, 2.0
# As shares of a valve's range: the largest deadband, and the move of a spared valve that costs at least 1.
WIDEST_DEADBAND, SPARED_MOVE = 0.02, 0.05
BACK_OFFS, BACK_OFF_COST, BACK_OFF_TIME = 2, 7.0, 1.6

# The search is over powers of two. A point holds these five, then an offset for each valve and each output.
COST, TIME, LOAD_LAG, DAMPING, DEADBAND = range(5)
SHARED = 5
BOUNDS = ((-16.0, 6.0), (-1.5, 7.0), (-4.0, 5.0), (0.0, 4.0), (-6.0, -1.0))
GRID = ((-4.0, -12.0, -8.0, 0.0), (1.0, 0.0, 2.0, 4.0), (0.0, -2.0), (0.0, 2.0), (-3.0,))
SEARCHES = 2
MOST_OFFSET = 3.0
LEAST_GAIN = 2e-3  # A step must lower the cost by this much.

Point = tuple[float, ...]


@dataclass(frozen=True)
class Wishes:
    """What the engineer has stated, in the plant's units and in periods. NaN is left to the search."""

    tolerances: Floats  # By output; infinite where it is not controlled.
    held: Mask  # By output: whether it has a setpoint.
    acts: Mask  # By valve and output: false where the effect is ruled out, so that no plan counts on it.
    spans: Floats  # By valve; zero where the block does not move it.
    priced: Mask  # By valve: whether a price keeps it at a limit most of the time.
    spared: Mask  # By valve: whether it has a price or a place to rest, and so should not work hard.
    max_moves: Floats
    min_moves: Floats
    move_costs: Floats
    deadbands: Floats
    starts: Integers
    offset_periods: float
    early_periods: float


class Tuning(NamedTuple):
    """A valve's *effect* is the mean square of its step responses over the horizon, in tolerances.

    Its move cost is given as a multiple of that, and its deadband over the root of it, so both follow its
    gain.
    """

    move_costs: Floats
    deadbands: Floats
    least_costs: Floats  # In the plant's units: a spared valve is spared whatever its gain.
    effects: Floats  # In the model as it was trained.
    gains: Floats  # Back-off, output, column of `loads`.
    estimator_periods: Floats


def planned_moves(horizon: int, valves: int, *, sticky: bool = False) -> Integers:
    """Close together at first, to shape the answer, and then ever further apart.

    A sticky valve cannot make a run of small moves, so its plan must not count on one: 0, 2, 6, 14 and so on.
    """
    count = int(np.clip(MOST_UNKNOWNS // valves, 3, MOST_MOVES))
    if sticky:
        starts = 2 ** np.arange(1, count + 1) - 2
        return starts[starts <= max(horizon / 2, 2)]
    return np.unique(np.geomspace(1, max(horizon / 2, 2), count).round().astype(np.int64)) - 1


class Tuner:
    def __init__(self, model: Model, timing: Timing, wishes: Wishes) -> None:
        self.model, self.timing, self.wishes, self.linear = model, timing, wishes, model.linear()
        held = wishes.held if wishes.held.any() else np.isfinite(wishes.tolerances)
        self.scales = held / wishes.tolerances
        moved = wishes.spans > 0
        self.moved = np.flatnonzero(moved & ~wishes.priced if (moved & ~wishes.priced).any() else moved)
        self.noise = np.maximum(model.noise, np.nan_to_num(wishes.tolerances / 100, posinf=0.0))
        self.least_costs = wishes.spared / np.maximum(SPARED_MOVE * wishes.spans, 1e-100) ** 2
        self.load_lags = model.load_lags(timing)
        self.step_factor, self.caution = self._step_factor(), self._caution()
        self.tolerances = wishes.tolerances * self.step_factor
        self._prepare_law()
        self._prepare_cases()
        self._gains_of = cache(self._output_gains)

    def _step_factor(self) -> float:
        """Steps that drown in the sensors' noise, or dwarf it, would tune for the wrong thing."""
        ratios = (self.wishes.tolerances / self.noise)[(self.scales > 0) & (self.model.real_shares == 0)]
        ratio = float(np.exp(np.log(ratios).mean())) if len(ratios) else TOLERANCE_SIGMAS[0]
        return min(max(ratio, TOLERANCE_SIGMAS[0]), TOLERANCE_SIGMAS[1]) / ratio

    def _caution(self) -> float:
        """A test that moved the outputs by under a tolerance says little of the gain after a step."""
        spreads = (self.model.scale[: len(self.scales)] * self.scales).max()
        return float(np.clip(spreads**-2, 1.0, MOST_CAUTION))

    def _prepare_law(self) -> None:
        """From the forecast for one unit of each past value, of a push on each output, and of each move."""
        linear, horizon = self.linear, self.timing.horizon
        outputs, depth = linear.outputs, linear.depth
        deepest = np.ones(linear.signals, np.int64)
        np.maximum.at(deepest, linear.terms[:, 1], linear.terms[:, 2])
        self.past = np.array(
            [(signal, ago + 1) for signal, most in enumerate(deepest) for ago in range(most)]
        )
        entries, pushed = len(self.past), np.arange(outputs + linear.valves)
        signals = np.zeros((depth + horizon, linear.signals, entries + len(pushed)))
        signals[depth - self.past[:, 1], self.past[:, 0], np.arange(entries)] = 1.0
        signals[depth, pushed, entries + pushed] = 1.0
        run_free(linear, signals)
        paths = signals[depth:, :outputs]
        self.responses = paths[:, :, entries + outputs :] * self.wishes.acts.T  # Period, output, valve.
        self.effects = np.maximum(
            ((self.responses / self.wishes.tolerances[:, None]) ** 2).mean(axis=0).sum(axis=0), 1e-300
        )
        starts = self.wishes.starts
        shifted: Floats = np.zeros((len(self.moved), len(starts), horizon, outputs))
        for move, start in enumerate(starts):
            shifted[:, move, start:] = self.responses[: horizon - start, :, self.moved].transpose(2, 0, 1)
        shifted = shifted.reshape(-1, horizon, outputs)
        weighted = shifted * self.scales**2 / horizon
        self.hessian = np.einsum("uto,vto->uv", weighted, shifted)
        self.on_paths = -np.einsum("uto,toe->ue", weighted, paths[:, :, : entries + outputs])
        self.on_setpoints = weighted.sum(axis=1)
        # By when the push comes: a slope is a push in every period.
        pushes = paths[:, :, entries : entries + outputs]
        self.on_pushes = -np.array(
            [np.einsum("uto,top->up", weighted[:, at:], pushes[: horizon - at]) for at in range(horizon)]
        )

    def _steps(self) -> list[tuple[Floats, Floats, Floats]]:
        """Each as its setpoints, valve loads and output loads. The steps of setpoints come first."""
        wishes, (valves, outputs) = self.wishes, self.model.signs.shape
        soon = min(round(2 * self.timing.response), self.timing.horizon) - 1
        reach = np.abs(self.responses[: soon + 1]).max(axis=0) * wishes.spans * LARGEST_STEP
        held, no_output, no_valve = np.flatnonzero(self.scales), np.zeros(outputs), np.zeros(valves)
        final = self.responses[-1][np.ix_(held, self.moved)] * wishes.spans[self.moved] * LARGEST_STEP
        possible = 1 / np.maximum(np.abs(np.linalg.pinv(final)).max(axis=0), 1e-300)
        sizes = np.clip(possible, 2 * self.tolerances[held], STEP_TOLERANCES * self.tolerances[held])
        at_outputs = np.eye(outputs)[held] * sizes[:, None]
        shares = STEP_TOLERANCES / np.maximum(
            (reach[held] / self.tolerances[held, None]).max(axis=0), STEP_TOLERANCES
        )
        at_valves = np.diag(shares * wishes.spans * LARGEST_STEP)[self.moved]
        return (
            [(step, no_valve, no_output) for step in at_outputs]
            + [(no_output, step, no_output) for step in at_valves]
            + [(no_output, no_valve, step) for step in at_outputs]
        )

    def _factors(self, even: float, odd: float) -> Floats:
        """On each valve's gains. A plant that is steeper than the model is steeper still by the caution."""
        return np.resize([even, odd], len(self.wishes.spans)) * (self.caution if min(even, odd) > 1 else 1.0)

    def _prepare_cases(self) -> None:
        steps, timing, outputs = self._steps(), self.timing, len(self.scales)
        # A deep ELM's horizon may end before a load is removed. In so short a run, removing it would not pay.
        settled = int(timing.dead_times.max() + 3 * timing.response)
        held, periods = np.count_nonzero(self.scales), max(2 * timing.horizon, 2 * settled, 60)
        lanes: list[tuple[Any, ...]] = [
            (*step, self._factors(gain, gain), late) for _, gain, late in LIKELY for step in steps
        ]
        weights = np.repeat([weight for weight, _, _ in LIKELY], len(steps))
        is_setpoint = np.tile(np.arange(len(steps)) < held, len(LIKELY))
        self.setpoint_weights, self.load_weights, self.likely = (
            weights * is_setpoint,
            weights * ~is_setpoint,
            len(lanes),
        )
        mixed = (
            sum(step[0] * (-1) ** place for place, step in enumerate(steps)) / held**0.5,
            steps[held][1],
            steps[0][2],
        )
        lanes += [(*mixed, self._factors(even, odd), late) for even, odd, late in EXTREME]
        setpoints, valve_loads, output_loads, factors, lates = (
            np.array(part).T.copy() for part in zip(*lanes, strict=True)
        )
        arrived = 1 - np.exp(-np.arange(1, periods + 1)[:, None] / np.minimum(timing.lags, timing.response))
        # The legacy generator's stream is the one that numpy promises never to change.
        noise = (
            np.random.RandomState(0).standard_normal((periods, outputs, len(lanes)))
            * self.model.noise[:, None]
        )
        noise[:, :, self.likely :] = 0.0
        delays = np.maximum(timing.valve_dead_times, 1.0)[:, None] * lates
        self.cases = Cases(setpoints, valve_loads, arrived[:, :, None] * output_loads, noise, factors, delays)

    def _output_gains(
        self, output: int, periods: float, lag_factor: float, damping: float, slower: float
    ) -> Floats:
        wishes, share, noise = self.wishes, self.model.real_shares[output], self.noise[output]
        decay = exp(-1 / max(self.load_lags[output] * lag_factor, 0.5))
        gate = max(GATE_SIGMAS * noise, GATE_TOLERANCES * wishes.tolerances[output])
        if isnan(wishes.offset_periods):
            row = loads.two_speeds(periods * slower, decay, damping, noise, share, gate)
        else:
            offset_periods = max(wishes.offset_periods * slower, 1.0)
            l1 = share or min(2 / offset_periods, 1.0)
            row = loads.one_speed(l1, l1 / offset_periods if share else l1**2 / 4, decay, gate)
        row[loads.EARLY] = max(wishes.early_periods, 1.0) if share else inf
        return row

    def _settings(self, point: Point, slower: float = 1.0) -> tuple[Floats, Floats, Floats]:
        """The move costs in the plant's units, the estimator's times and its gains."""
        wishes, valves = self.wishes, len(self.effects)
        costs = self.effects * np.exp2(point[COST] + np.array(point[SHARED : SHARED + valves]))
        costs = np.maximum(costs, self.least_costs)
        costs = np.where(np.isnan(wishes.move_costs), costs, wishes.move_costs)
        times = np.exp2(np.maximum(point[TIME] + np.array(point[SHARED + valves :]), BOUNDS[TIME][0]))
        gains = [
            self._gains_of(output, time, 2 ** point[LOAD_LAG], 2 ** point[DAMPING], slower)
            for output, time in enumerate(times.tolist())
        ]
        return costs, times, np.array(gains)

    def _law(self, costs: Floats, gains: Floats, deadband_tolerances: float) -> Law:
        wishes, moves, entries = self.wishes, len(self.wishes.starts), len(self.past)
        first = np.zeros((len(costs), len(self.hessian)))
        first[self.moved] = np.linalg.inv(self.hessian + np.diag(np.repeat(costs[self.moved], moves)))[
            ::moves
        ]
        on_paths, on_setpoints = first @ self.on_paths, first @ self.on_setpoints
        fading = gains[:, loads.DECAY] ** np.arange(len(self.on_pushes))[:, None]
        on_slopes = first @ np.einsum("tuo,to->uo", self.on_pushes, fading)
        # The move that a lasting error of so many tolerances asks for.
        deadbands = deadband_tolerances * np.abs(
            on_setpoints * np.where(self.scales, wishes.tolerances, 0)
        ).max(axis=1)
        deadbands = np.minimum(deadbands, WIDEST_DEADBAND * wishes.spans)
        deadbands = np.where(np.isnan(wishes.deadbands), deadbands, wishes.deadbands)
        on_past, on_noise = on_paths[:, :entries].copy(), on_paths[:, entries:].copy()
        limits = deadbands, wishes.min_moves, wishes.max_moves, wishes.spans / 2
        return Law(self.past, on_past, on_setpoints, on_noise, on_slopes, *limits)

    def simulate(self, point: Point) -> tuple[Floats, Floats]:
        costs, _, gains = self._settings(point)
        law, wishes = self._law(costs, gains, 2 ** point[DEADBAND]), self.wishes
        # Stiction does not follow the gain as the worked-out deadband does, so its floor is no part of that.
        floors = STICTION_DEADBAND * wishes.min_moves * np.isnan(wishes.deadbands)
        law = law._replace(deadbands=np.maximum(law.deadbands, floors))
        return run_closed(self.linear, law, gains, self.cases)

    def cost(self, point: Point) -> float:
        truths, positions = self.simulate(point)
        errors, likely = (truths - self.cases.setpoints) * self.scales[:, None], self.likely
        iae = np.abs(errors[:, :, :likely]).sum(axis=(0, 1))
        moves = (
            np.abs(np.diff(positions[:, self.moved], axis=0, prepend=0.0))
            / self.wishes.spans[self.moved, None]
        )
        travel = moves.sum(axis=(0, 1))[:likely] @ (self.setpoint_weights + self.load_weights)
        last = truths[-len(errors) // 3 :, :, likely:] * ((self.scales > 0) / self.tolerances)[:, None]
        # Ringing that is too fast to show in the outputs still wears the valves.
        ringing = np.maximum(
            last.std(axis=0).max(axis=0) / SETTLED_TOLERANCES,
            200 * moves[-len(last) :, :, likely:].mean(axis=0).max(axis=0),
        )
        total = (
            np.log(np.array([iae @ self.setpoint_weights, iae @ self.load_weights, travel]) + 1e-3) @ WEIGHTS
        )
        # The run is short, so an offset that would last for good adds little to its IAE.
        offsets = np.abs(errors[-len(last) :, :, : likely // len(LIKELY)].mean(axis=0)) / self.step_factor
        unsettled = np.append(ringing, offsets.max() / SETTLED_TOLERANCES)
        total += UNSETTLED_WEIGHT * np.log(np.maximum(unsettled, 1.0)).sum()
        return float(total) if np.isfinite(total) else inf

    def search(self) -> Point:
        """A coarse grid, then pattern searches: from its best points, and of the offsets."""
        wishes, cost, valves = self.wishes, cache(self.cost), len(self.effects)
        free_costs = [valve for valve in self.moved.tolist() if isnan(wishes.move_costs[valve])]
        free_times = np.flatnonzero(self.scales).tolist() if isnan(wishes.offset_periods) else []
        has_lag, tunes_deadband = (
            np.isfinite(self.load_lags).any(),
            np.isnan(wishes.deadbands[self.moved]).any(),
        )
        is_free = [bool(each) for each in (free_costs, free_times, has_lag, free_times, tunes_deadband)]
        shared = [{axis: 1} for axis, free in enumerate(is_free) if free]
        # Dearer moves and a slower estimator both buy robustness, so the valleys run across the axes.
        shared += [{COST: 2, TIME: -1}, {TIME: 1, DAMPING: -2}, {TIME: 1, LOAD_LAG: 1}] * all(is_free[:3])
        grid = product(*(values if free else values[:1] for values, free in zip(GRID, is_free, strict=True)))
        points = sorted(((*point, *[0.0] * (valves + len(self.scales))) for point in grid), key=cost)
        point = min((_descend(cost, each, shared, 1.0) for each in points[:SEARCHES]), key=cost)
        offsets = [{SHARED + valve: 1} for valve in free_costs if len(free_costs) > 1]
        offsets += [{SHARED + valves + output: 1} for output in free_times if len(free_times) > 1]
        return _descend(cost, _descend(cost, point, offsets, 1.0), shared, 0.5)

    def tuning(self, point: Point) -> Tuning:
        costs, times, gains = self._settings(point)
        deadbands = self._law(costs, gains, 2 ** point[DEADBAND]).deadbands
        backed_off = [self._settings(point, BACK_OFF_TIME**level)[2] for level in range(BACK_OFFS + 1)]
        relative = costs / self.effects, deadbands * np.sqrt(self.effects)
        return Tuning(*relative, self.least_costs, self.effects, np.array(backed_off), times)


def _descend(
    cost: Callable[[Point], float], point: Point, directions: list[dict[int, int]], step: float
) -> Point:
    low, high = np.transpose([*BOUNDS, *[(-MOST_OFFSET, MOST_OFFSET)] * (len(point) - SHARED)])
    for _ in range(4):
        before = point
        for direction, size in product(directions, (step, -step)):
            change = np.array([direction.get(axis, 0) * size for axis in range(len(point))])
            while (
                cost(trial := tuple(np.clip(point + change, low, high).tolist())) < cost(point) - LEAST_GAIN
            ):
                point = trial
        if point == before:
            break
    return point


_KNOWN: dict[str, Tuning] = {}
MOST_KNOWN = 16


def tune(model: Model, digest: str, timing: Timing, wishes: Wishes) -> Tuning:
    """Recent results are kept, since most reloads change nothing that they depend on."""
    key = repr((digest, timing.horizon, [np.asarray(part).tolist() for part in vars(wishes).values()]))
    if key not in _KNOWN:
        if len(_KNOWN) >= MOST_KNOWN:
            _KNOWN.clear()
        with np.errstate(over="ignore", invalid="ignore"):
            tuner = Tuner(model, timing, wishes)
            _KNOWN[key] = tuner.tuning(tuner.search())
    return _KNOWN[key]
