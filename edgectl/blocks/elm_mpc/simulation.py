"""The closed loop on a linear model, for many cases at once. The arrays have a *lane* for each."""

from typing import NamedTuple

import numpy as np

from edgectl.blocks.elm_mpc import loads
from edgectl.blocks.elm_mpc.compiled import Floats, Integers, inlined, kernel
from edgectl.blocks.elm_mpc.model import Linear


class Law(NamedTuple):
    """The planner's first moves where no limit binds, which are linear in what it knows."""

    past: Integers  # Entry: signal, periods ago.
    on_past: Floats  # Valve, entry.
    on_setpoints: Floats  # Valve, output.
    on_noise: Floats  # On the estimated level less the reading.
    on_slopes: Floats
    deadbands: Floats  # By valve, as are the next three.
    min_moves: Floats
    max_moves: Floats
    reaches: Floats  # How far it may go from where it starts.


class Cases(NamedTuple):
    """What happens at the start of each lane, and how its plant differs from the model."""

    setpoints: Floats  # Output, lane.
    valve_loads: Floats  # Valve, lane.
    output_loads: Floats  # Period, output, lane.
    noise: Floats  # Period, output, lane. It is all in the readings, or it would hide what tuning changes.
    gain_factors: Floats  # Valve, lane.
    extra_delays: Floats  # Valve, lane.


@inlined
def _add_terms(linear: Linear, signals: Floats, now: int, output: int) -> None:
    """Leave the output's change in its place in `signals[now]`."""
    for term in range(linear.ends[output - 1] if output else 0, linear.ends[output]):
        target, source, then = linear.terms[term, 0], linear.terms[term, 1], now - linear.terms[term, 2]
        into, values, weight = signals[now, target], signals[then, source], linear.weights[term]
        for lane in range(len(into)):
            into[lane] += weight * values[lane]


@kernel
def run_free(linear: Linear, signals: Floats) -> None:
    """Go on from the first `depth` periods. A value already there is a valve's move or an output's push."""
    for now in range(linear.depth, len(signals)):
        for valve in range(linear.outputs, linear.outputs + linear.valves):
            signals[now, valve] += signals[now - 1, valve]
        for output in range(linear.outputs):
            _add_terms(linear, signals, now, output)
            signals[now, output] += signals[now - 1, output]


@inlined
def _wanted_moves(
    law: Law, cases: Cases, signals: Floats, now: int, estimates: Floats, valve: int, moves: Floats
) -> None:
    lanes, outputs = len(moves), len(cases.setpoints)
    moves[:] = 0.0
    for entry in range(len(law.past)):
        values, weight = signals[now - law.past[entry, 1], law.past[entry, 0]], law.on_past[valve, entry]
        for lane in range(lanes):
            moves[lane] += weight * values[lane]
    for output in range(outputs):
        for lane in range(lanes):
            index = output * lanes + lane
            moves[lane] += (
                law.on_setpoints[valve, output] * cases.setpoints[output, lane]
                + law.on_noise[valve, output]
                * (estimates[index, loads.LEVEL] - signals[now - 1, output, lane])
                + law.on_slopes[valve, output] * estimates[index, loads.SLOPE]
            )


@inlined
def _move(law: Law, cases: Cases, signals: Floats, now: int, valve: int, moves: Floats) -> None:
    lanes, signal = len(moves), len(cases.setpoints) + valve
    for lane in range(lanes):
        size = abs(moves[lane])
        size = (
            0.0 if size < law.deadbands[valve] else min(max(size, law.min_moves[valve]), law.max_moves[valve])
        )
        position = signals[now - 1, signal, lane] + np.sign(moves[lane]) * size
        signals[now, signal, lane] = min(max(position, -law.reaches[valve]), law.reaches[valve])
        delay = int(cases.extra_delays[valve, lane])
        part = cases.extra_delays[valve, lane] - delay
        late = (1.0 - part) * signals[max(now - delay, 0), signal, lane]
        late += part * signals[max(now - delay - 1, 0), signal, lane]
        signals[now, signal, lanes + lane] = (
            cases.gain_factors[valve, lane] * late + cases.valve_loads[valve, lane]
        )


@kernel
def run_closed(linear: Linear, law: Law, gains: Floats, cases: Cases) -> tuple[Floats, Floats]:
    """The outputs' true values and the valves' positions: period, output or valve, lane."""
    periods, outputs, lanes = cases.noise.shape
    # The model's lanes, then the plant's.
    signals = np.zeros((linear.depth + periods, linear.signals, 2 * lanes))
    estimates, moves = np.zeros((outputs * lanes, loads.ESTIMATES)), np.empty(lanes)
    estimates[:, loads.AGE] = 1e9
    truths = np.empty((periods, outputs, lanes))
    for period in range(periods):
        now = linear.depth + period
        for valve in range(linear.valves):
            _wanted_moves(law, cases, signals, now, estimates, valve, moves)
            _move(law, cases, signals, now, valve, moves)
        for output in range(outputs):
            _add_terms(linear, signals, now, output)
            for lane in range(lanes):
                signals[now, output, lanes + lane] += signals[now - 1, output, lanes + lane]
                truths[period, output, lane] = truth = (
                    signals[now, output, lanes + lane] + cases.output_loads[period, output, lane]
                )
                change, reading = signals[now, output, lane], truth + cases.noise[period, output, lane]
                signals[now, output, lane] = loads.correct(
                    estimates, output * lanes + lane, gains, output, change, reading
                )
    return truths, signals[linear.depth :, outputs : outputs + linear.valves, :lanes].copy()
