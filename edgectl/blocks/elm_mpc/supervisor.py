"""Whether control is going wrong. A load is never a failure; oscillation and a reversed valve are."""

from itertools import pairwise
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from edgectl.blocks.elm_mpc import loads
from edgectl.blocks.elm_mpc.compiled import Floats, kernel
from edgectl.blocks.elm_mpc.model import Forecaster, Timing
from edgectl.blocks.elm_mpc.tuning import BACK_OFFS

SWINGS = 6  # So many in a row, regular and not dying away, are an oscillation.
MOST_IRREGULAR, LEAST_KEPT, GROWING = 1.5, 0.8, 1.2
# Fewer will do if each is much larger than the last, or if a valve goes nearly from limit to limit.
URGENT_SWINGS, RUNNING_AWAY, FULL_STROKE = 4, 1.3, 0.7
FAR_TOLERANCES = 3.0
CALM_HORIZONS = 20  # Without oscillation, before a back-off is undone.

# The evidence on each valve: sums of its modelled effect times itself and times the innovation.
EFFECT, CROSS, INNOVATION = range(3)
LEAST_EFFECT, LEAST_EXPLAINED, REVERSED_GAIN = 50.0, 0.5, -0.2


class Swings:
    """The turning points of a signal, where it goes back by more than a threshold."""

    def __init__(self) -> None:
        self.direction, self.extreme, self.turn, self.periods = 1.0, nan, nan, 0
        self.sizes: list[float] = []
        self.lengths: list[int] = []

    def has_turned(self, value: float, threshold: float) -> bool:
        """Take a period's value."""
        self.periods += 1
        if isnan(self.extreme) or (value - self.extreme) * self.direction > 0:
            self.extreme = value
        if not (self.extreme - value) * self.direction > threshold:
            return False
        self.sizes = [*self.sizes[1 - SWINGS :], abs(self.extreme - self.turn)]
        self.lengths = [*self.lengths[1 - SWINGS :], self.periods]
        self.direction, self.turn, self.extreme, self.periods = -self.direction, self.extreme, value, 0
        if len(self.sizes) == 1:
            self.turn = nan  # Watching may have begun within a swing, and then a steady one seems to grow.
        return True

    def is_steady(self, threshold: float, longest: float) -> bool:
        cycles = [first + second for first, second in pairwise(self.lengths)]
        if len(self.sizes) < SWINGS or max(cycles) > min(2 * longest, MOST_IRREGULAR * min(cycles)):
            return False
        return self.growth >= LEAST_KEPT and min(self.sizes) > 1.5 * threshold

    def runs_away(self, longest: float) -> bool:
        sizes, lengths = self.sizes[-URGENT_SWINGS:], self.lengths[1 - URGENT_SWINGS :]
        grows = all(later > RUNNING_AWAY * earlier for earlier, later in pairwise(sizes))
        return (
            len(sizes) == URGENT_SWINGS
            and grows
            and max(lengths) <= min(longest, MOST_IRREGULAR * min(lengths))
        )

    def strokes(self, longest: float) -> bool:
        sizes, lengths = self.sizes[-URGENT_SWINGS:], self.lengths[1 - URGENT_SWINGS :]
        return (
            len(sizes) == URGENT_SWINGS
            and all(size > FULL_STROKE for size in sizes)
            and max(lengths) <= longest
        )

    @property
    def growth(self) -> float:
        return sum(self.sizes[-2:]) / sum(self.sizes[:2])


@kernel
def _weigh(
    effects: Floats,
    estimates: Floats,
    noise: Floats,
    rates: tuple[float, float, float],
    filters: Floats,
    evidence: Floats,
) -> None:
    """The valves' effects and the residual pass one fast filter, after which loads hardly correlate.

    `rates` are its two gains, and the forgetting factor of the evidence.
    """
    (l1, l2, forgetting), valves = rates, effects.shape[1]
    evidence *= forgetting
    row = np.empty(valves + 1)
    for output in range(len(effects)):
        for column in range(valves + 1):
            own = filters[output, column]
            change = estimates[output, loads.RESIDUAL] if column == valves else effects[output, column]
            change = change / noise[output] + 1e-100
            if isnan(own[1]):
                own[0], own[1] = 0.0, change
            row[column], own[0], own[1] = loads.whitened(change, own[0], own[1], l1, l2, 1.0)
        for valve in range(valves):
            evidence[valve, EFFECT] += row[valve] ** 2
            evidence[valve, CROSS] += row[valve] * row[valves]
            evidence[valve, INNOVATION] += row[valves] ** 2 - (noise[output] < inf) / (1.0 - l1)


class Watched(NamedTuple):
    """A period, as the supervisor sees it. Errors are in tolerances, and positions in shares of the range."""

    errors: list[float]  # By controlled variable.
    positions: list[float]  # By valve; NaN where the block is not in control of it.
    saturated: bool  # Whether a valve is at a limit, or makes its largest move.
    new_setpoint: bool


class Supervisor:
    def __init__(self, timing: Timing, noise: Floats, bands: list[float], valves: list[int]) -> None:
        """`noise` is infinite for outputs that are not controlled. `bands` are the least swings."""
        self.timing, self.noise, self.bands, self.valves = timing, noise, bands, valves
        self.longest_swing = 3 * float(timing.dead_times.max()) + max(timing.response / 2, 6.0)
        self.filters = np.full((len(noise), len(timing.valve_dead_times) + 1, 2), nan)
        self.whitening = loads.kalman_gains(max(timing.response / 8, 2.0), 1.0)
        self.evidence = np.zeros((len(timing.valve_dead_times), 3))
        self.forgive()

    def forgive(self) -> None:
        self.back_off = self.relapses = self.calm_periods = 0
        # The swing of each signal that was found to come from outside, as from a cycling load.
        self.outside = [0.0] * len(self.bands)
        self.pause()

    def pause(self) -> None:
        """What it has seen so far is not of the control that follows."""
        self.far_periods, self.peak, self.evidence[:], self.filters[:] = 0, 0.0, 0.0, nan
        self._forget_swings()

    def _forget_swings(self) -> None:
        self.swings, self.saturated_ago = [Swings() for _ in self.bands], inf

    def oscillating(self, period: Watched) -> int | None:
        """Back off from an oscillation. Returns the signal that still oscillates once that is of no use."""
        if period.new_setpoint:
            self._forget_swings()
        self.saturated_ago = 0 if period.saturated else self.saturated_ago + 1
        self.calm_periods += 1
        for signal, value in enumerate(period.errors + period.positions):
            swings, threshold = self.swings[signal], max(self.bands[signal], self.outside[signal])
            if value != value or not swings.has_turned(value, threshold):
                continue
            strokes = signal >= len(period.errors) and swings.strokes(self.timing.horizon)
            if (
                strokes
                or swings.is_steady(threshold, self.longest_swing)
                or swings.runs_away(self.longest_swing)
            ):
                return signal if self._answer(signal, strokes) else None
        if self.calm_periods > CALM_HORIZONS * self.timing.horizon << min(self.relapses, 8):
            self.relapses += self.back_off > 0
            self.back_off, self.calm_periods = max(self.back_off - 1, 0), 0
            self.outside = [0.0] * len(self.bands)
        return None

    def _answer(self, signal: int, strokes: bool) -> bool:
        swings, self.calm_periods = self.swings[signal], 0
        if self.back_off < BACK_OFFS:
            self.back_off += 1
        elif strokes or swings.growth > GROWING or self.saturated_ago < sum(swings.lengths[-2:]):
            return True
        else:
            # It goes on as before while the valves hardly take part, so the loop is not its cause.
            self.outside = [2 * max(each.sizes[1:], default=0.0) for each in self.swings]
            variables = len(self.bands) - len(self.valves)
            self.outside[variables:], self.back_off = [FULL_STROKE] * len(self.valves), 0
        self._forget_swings()
        return False

    def reversed_valve(self, period: Watched, forecaster: Forecaster) -> int | None:
        """The valve against whose moves the plant has gone, once a large error has lasted."""
        error = max((abs(each) for each in period.errors if each == each), default=0.0)
        is_far = error > max(FAR_TOLERANCES, self.peak / 2)
        self.far_periods, self.peak = (self.far_periods + 1, max(self.peak, error)) if is_far else (0, 0.0)
        rates = *self.whitening, 1 - 1 / (self.timing.horizon * (4 if is_far else 0.5))
        _weigh(forecaster.valve_effects, forecaster.estimates, self.noise, rates, self.filters, self.evidence)
        if self.far_periods < self.timing.horizon / 2:
            return None
        explained = {}
        for valve, position in zip(self.valves, period.positions, strict=True):
            effect, cross, innovation = self.evidence[valve].tolist()
            if position == position and effect > LEAST_EFFECT and 1 + cross / effect < REVERSED_GAIN:
                explained[valve] = cross**2 / (effect * max(innovation, 1e-9))
        suspect = max(explained, key=explained.__getitem__, default=None)
        return suspect if suspect is not None and explained[suspect] > LEAST_EXPLAINED else None

    def save(self) -> dict[str, Any]:
        return {
            "counts": [self.back_off, self.relapses, self.calm_periods, self.far_periods],
            "marks": [self.peak, self.saturated_ago, self.outside],
            "swings": [
                [one.direction, one.extreme, one.turn, one.periods, one.sizes, one.lengths]
                for one in self.swings
            ],
            "filters": self.filters,
            "evidence": self.evidence,
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.back_off, self.relapses, self.calm_periods, self.far_periods = saved["counts"]
        self.peak, self.saturated_ago, self.outside = saved["marks"]
        self.filters[:], self.evidence[:] = saved["filters"], saved["evidence"]
        for one, fields in zip(self.swings, saved["swings"], strict=True):
            one.direction, one.extreme, one.turn, one.periods, one.sizes, one.lengths = fields
