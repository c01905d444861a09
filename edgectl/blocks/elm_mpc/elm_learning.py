"""How the deep ELM follows a changed plant: recursive least squares on the innovations, within bounds.

It has a Kalman filter of its own, the one that training fitted. Features pass the same filter, so a steady
load ends in the offset and not in the gains. A load that is still arriving would bias them, so it pauses
them.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from edgectl.blocks.elm_mpc.compiled import Floats, Integers, kernel
from edgectl.blocks.elm_mpc.elm_kernels import NOISE, OFFSET, dot

ENVELOPE, PAUSE = range(2)  # The rows of guards.
# The filter's offset follows errors over this many periods, and training weights the data to match.
OFFSET_PERIODS = 30
INPUT_GAIN = 0.5  # One unit of an input's gain coefficient, as a share of the trained gain.
LOAD_SIGMAS = 4.0
ENVELOPE_FADE = 0.8


class Basis(NamedTuple):
    """The directions in which online learning may move the weights.

    A plant drifts in few ways: a gain grows, a delay lengthens. Learning one coefficient for each of those
    converges in far fewer samples than learning every weight, and cannot leave the stated bounds.
    """

    shapes: Floats  # Output, kind, feature: what one unit of a coefficient adds to the weight.
    slots: Integers  # Kind, feature: which coefficient that is.
    bounds: Floats  # Lowest and highest, for each coefficient.
    prior: Floats  # Output, coefficient, coefficient: the covariance at the start, and its ceiling.
    noise: Floats  # For each output, the RMS error of a one-period prediction in training.


class Learner(NamedTuple):
    """What learning changes."""

    coefficients: Floats
    covariance: Floats
    estimates: Floats  # The offset and the noise, by output.
    error_covariances: Floats  # For each output, the covariance of its estimates: see `next_gains`.
    feature_estimates: Floats  # Output, offset and noise, feature: the same for each feature.
    weights: Floats
    guards: Floats  # The largest recent effect of the inputs, and the periods left of a pause; by output.


@kernel
def apply_coefficients(trained: Floats, basis: Basis, coefficients: Floats, weights: Floats) -> None:
    """Set `weights` to the trained ones plus what was learned. Unsigned indices halve the time."""
    for output in range(len(weights)):
        own, amounts = weights[output], coefficients[output]
        for feature in range(len(own)):
            own[feature] = trained[output, feature]
        for kind in range(len(basis.slots)):
            slots, shapes = basis.slots[kind], basis.shapes[output, kind]
            for feature in range(len(own)):
                own[feature] += amounts[np.uint64(slots[feature])] * shapes[feature]


@kernel
def _regressor(basis: Basis, output: int, varying: Floats) -> Floats:
    """What one unit of each coefficient would add to the innovation."""
    regressor = np.zeros(basis.bounds.shape[1])
    for kind in range(len(basis.slots)):
        slots, shapes = basis.slots[kind], basis.shapes[output, kind]
        for feature in range(len(varying)):
            if shapes[feature]:
                regressor[np.uint64(slots[feature])] += shapes[feature] * varying[feature]
    return regressor


@kernel
def _least_squares_step(
    basis: Basis,
    learner: Learner,
    output: int,
    regressor: Floats,
    error: float,
    speed: float,
    forgetting: float,
) -> None:
    covariance, size = learner.covariance[output], len(regressor)
    gain = np.empty(size)
    for row in range(size):
        total = 0.0
        for column in range(size):
            total += covariance[row, column] * regressor[column]
        gain[row] = total
    share = 1.0 / (basis.noise[output] ** 2 / speed + dot(gain, regressor))
    prior = basis.prior[output]
    for row in range(size):
        moved = learner.coefficients[output, row] + gain[row] * share * error
        learner.coefficients[output, row] = min(max(moved, basis.bounds[0, row]), basis.bounds[1, row])
        pull = forgetting * share * gain[row]
        for column in range(size):
            # Relax towards the prior. Dividing by the forgetting factor, as textbooks do, blows up in quiet
            # hours.
            relaxed = forgetting * covariance[row, column] + (1.0 - forgetting) * prior[row, column]
            covariance[row, column] = relaxed - pull * gain[column]


@kernel
def next_gains(covariance: Floats, kalman_gain: float, correction: float) -> tuple[float, float, float]:
    """The Kalman gains for a level and its drift, and the weight of this period's innovation.

    `covariance` holds the level's variance, its covariance with the drift and the drift's variance, in units
    of a settled innovation's. The gains start high, and settle at `kalman_gain` and `kalman_gain *
    correction`.
    """
    drift_gain = kalman_gain * correction
    level = (
        covariance[0]
        + 2.0 * covariance[1]
        + covariance[2]
        + max(kalman_gain * (kalman_gain + drift_gain) - 2.0 * drift_gain, 0.0)
    )
    both, drift = covariance[1] + covariance[2], covariance[2] + drift_gain**2
    variance = level + 1.0 - kalman_gain
    covariance[0], covariance[1] = level * (1.0 - level / variance), both * (1.0 - level / variance)
    covariance[2] = drift - both**2 / variance
    return level / variance, both / variance, 1.0 / sqrt(variance)


@kernel
def first_covariances(kalman_gains: Floats, early_periods: float) -> Floats:
    """At a start the level is one reading, and an offset of zero is as good as that many periods' mean."""
    covariances = np.zeros((len(kalman_gains), 3))
    for output, kalman_gain in enumerate(kalman_gains):
        covariances[output, 0], covariances[output, 2] = (
            1.0 - kalman_gain,
            1.0 / max(early_periods - 1.0, 0.01),
        )
    return covariances


@kernel
def innovation(change: float, estimates: Floats, place: int, gains: tuple[float, float, float]) -> float:
    """What is new in a change, given the offset and the last reading's noise, which it then corrects."""
    new = change - estimates[OFFSET, place] + estimates[NOISE, place]
    estimates[NOISE, place] = (1.0 - gains[0]) * new
    estimates[OFFSET, place] += gains[1] * new
    return gains[2] * new


@kernel
def _is_load(guards: Floats, output: int, input_effects: Floats, error: float, noise: float) -> bool:
    """Whether an innovation is more than noise and a wrong gain could make of the inputs' recent moves."""
    envelope = max(np.abs(input_effects).sum() / INPUT_GAIN, ENVELOPE_FADE * guards[ENVELOPE, output])
    guards[ENVELOPE, output] = envelope
    return bool(abs(error) > LOAD_SIGMAS * noise + envelope)


@kernel
def observe(
    model: tuple[Floats, Basis, Floats],
    learner: Learner,
    history: Floats,
    features: Floats,
    rates: tuple[float, float, float],
    shifts: Floats,
) -> None:
    """Learn from the newest row. `shifts` gets what the new weights add to each output's steady change.

    `rates` are the speed of learning (0 for none), the forgetting factor, and the periods of a pause.
    """
    (trained, basis, kalman_gains), (speed, forgetting, pause) = model, rates
    outputs, varying, guards = len(trained), np.empty(len(features)), learner.guards
    for output in range(outputs):
        gains = next_gains(learner.error_covariances[output], kalman_gains[output], 1.0 / OFFSET_PERIODS)
        change = history[-1, output] - history[-2, output] - dot(features, learner.weights[output])
        error, own = innovation(change, learner.estimates, output, gains), learner.feature_estimates[output]
        for feature in range(len(varying)):
            varying[feature] = innovation(features[feature], own, feature, gains)
        regressor, noise = _regressor(basis, output, varying), basis.noise[output]
        is_load = _is_load(guards, output, regressor[outputs : history.shape[1]], error, noise)
        guards[PAUSE, output] = pause if is_load else max(guards[PAUSE, output] - 1.0, 0.0)
        if speed and not guards[PAUSE, output]:
            # One wild sample must not undo hours of learning.
            error = min(max(error, -LOAD_SIGMAS * noise), LOAD_SIGMAS * noise)
            _least_squares_step(basis, learner, output, regressor, error, speed, forgetting)
    shifts[:] = learner.estimates[OFFSET]
    if speed:
        _count_in(learner, 1.0)
        apply_coefficients(trained, basis, learner.coefficients, learner.weights)
        _count_in(learner, -1.0)
    shifts -= learner.estimates[OFFSET]


@kernel
def _count_in(learner: Learner, sign: float) -> None:
    """What new weights explain of the past must leave the estimates, or it would count twice."""
    for output, weights in enumerate(learner.weights):
        for kind in (OFFSET, NOISE):
            learner.estimates[kind, output] += sign * dot(learner.feature_estimates[output, kind], weights)
