"""A dynamics model as it is stored, and the running copy that follows a plant and learns from it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from edgectl.blocks.elm_mpc import predictor
from edgectl.blocks.elm_mpc.predictor import Floats, Freedom, Learner, Network
from edgectl.models.card import ModelError
from edgectl.models.store import Arrays, StoredModel

OWN_ARRAYS = ("centre", "scale", "weights", "reference", "signs", "trusts")
SIGNS = {"+": 1.0, "-": -1.0, "0": 0.0}
# The offset takes a larger share of the first errors, as if it rested on this many, so that it settles soon.
EARLY_SAMPLES = 8
# By default it then follows errors over this many periods, and training weights the data to match.
OFFSET_PERIODS = 30


def linear_network(outputs: int, valves: int, lags: int, channels: int) -> Network:
    nothing = np.zeros((0, 0, 0)), np.zeros((0, 0)), np.zeros((2, channels))
    return Network(outputs, valves, lags, np.array([channels]), *nothing)


def responses_at(network: Network, weights: Floats, window: Floats, periods: int) -> Floats:
    """Standardised step responses: valve, output, period."""
    responses = np.empty((network.valves, network.outputs, periods))
    predictor.step_responses(network, weights, window, responses)
    return responses


@dataclass(frozen=True)
class DynamicsModel:
    """`names` are the channels: outputs, valves, disturbances. `reference` is a purely linear fit."""

    names: tuple[str, ...]
    centre: Floats
    scale: Floats
    network: Network
    weights: Floats
    reference: Floats
    signs: Floats  # Valve, output: 1, -1, 0 for no effect, NaN for unknown.
    trusts: Floats  # For each output, the share of an error of prediction that is real and not noise.
    freedom: Freedom

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.names[: self.network.outputs]

    @property
    def valves(self) -> tuple[str, ...]:
        return self.names[self.network.outputs : self.network.outputs + self.network.valves]

    @property
    def response_scale(self) -> Floats:
        """What turns standardised step responses into output units per valve unit."""
        outputs, valves = self.network.outputs, self.network.valves
        return self.scale[None, :outputs, None] / self.scale[outputs : outputs + valves, None, None]

    def reference_responses(self, periods: int) -> Floats:
        """The linear fit's step responses, in output units per valve unit."""
        network = linear_network(*self.network[:3], len(self.names))
        window = np.zeros((network.lags, len(self.names)))
        return responses_at(network, self.reference, window, periods) * self.response_scale

    def arrays(self) -> Arrays:
        own = {name: getattr(self, name) for name in OWN_ARRAYS}
        return (
            own
            | {name: np.asarray(part) for name, part in self.network._asdict().items()}
            | self.freedom._asdict()
        )

    @classmethod
    def of(cls, stored: StoredModel) -> Self:
        card, arrays = stored.card_of("dynamics"), stored.arrays
        names = (*(variable.name for variable in card.targets), *card.input_names)

        def part(name: str) -> Any:
            if name in ("outputs", "valves", "lags"):
                return int(arrays[name])
            return np.array(arrays[name], np.int64 if name in ("widths", "slots") else np.float64, order="C")

        try:
            if "trusts" not in arrays:
                arrays = _from_first_format(arrays, len(names))
            network = Network(*map(part, Network._fields))
            freedom = Freedom(*map(part, Freedom._fields))
            model = cls(names, network=network, freedom=freedom, **{name: part(name) for name in OWN_ARRAYS})
            if model._is_consistent():
                return model
        except (KeyError, TypeError, ValueError, IndexError):
            pass
        raise ModelError("its arrays are damaged: train it again")

    def _is_consistent(self) -> bool:
        """The kernels do not check their indices, so every shape is checked here."""
        network, freedom, channels = self.network, self.freedom, len(self.names)
        outputs, depth, widest = network.outputs, len(network.widths) - 1, int(network.widths.max())
        units = int(network.widths[-1]) if depth else 0
        linear = (network.lags + 1) * channels
        features = linear + units * (channels - outputs + 1) + 1
        kinds, slots = len(freedom.slots), freedom.bounds.shape[1]
        shapes = (
            (self.centre, (channels,)),
            (self.scale, (channels,)),
            (self.weights, (outputs, features)),
            (self.reference, (outputs, linear + 1)),
            (network.layers, (depth, widest, widest) if depth else (0, 0, 0)),
            (network.biases, (depth, widest) if depth else (0, 0)),
            (network.known, (2, channels)),
            (freedom.shapes, (outputs, kinds, features)),
            (freedom.slots, (kinds, features)),
            (freedom.bounds, (2, slots)),
            (freedom.prior, (outputs, slots, slots)),
            (freedom.noise, (outputs,)),
            (self.trusts, (outputs,)),
        )
        return bool(
            all(array.shape == shape and np.isfinite(array).all() for array, shape in shapes)
            and self.signs.shape == (network.valves, outputs)
            and min(outputs, network.valves, network.lags, network.widths.min()) >= 1
            and outputs + network.valves <= channels
            and network.widths.ndim == 1
            and network.widths[0] == channels
            and 0 <= freedom.slots.min() <= freedom.slots.max() < slots
            and (self.scale > 0).all()
            and 0 < self.trusts.min() <= self.trusts.max() <= 1
        )


def _from_first_format(arrays: Arrays, channels: int) -> Arrays:
    """Such a model takes every reading as true, and has no weights on the next changes."""
    places = [int(arrays["lags"]) * channels] * channels
    wider = {
        name: np.insert(arrays[name], places, 0, -1) for name in ("weights", "reference", "shapes", "slots")
    }
    return arrays | wider | {"trusts": np.ones(int(arrays["outputs"]))}


class Forecaster:
    """A model with the plant's recent past, its offset, and what it has learned."""

    def __init__(self, model: DynamicsModel, horizon: int, early_periods: float = EARLY_SAMPLES) -> None:
        network, freedom = model.network, model.freedom
        self.model = model
        self.tape = np.zeros((network.lags + 1 + horizon, len(model.names)))
        self.ages = np.zeros(len(model.names), np.int64)  # For each channel, its unbroken samples so far.
        self.errors = np.zeros(network.outputs)
        self._first_doubts = predictor.first_doubts(model.trusts, early_periods)
        self.learner = Learner(
            coefficients=np.zeros(freedom.prior.shape[:2]),
            covariance=freedom.prior.copy(),
            estimates=np.zeros((2, network.outputs)),
            doubts=self._first_doubts.copy(),
            feature_estimates=np.zeros((network.outputs, 2, model.weights.shape[1])),
            weights=model.weights.copy(),
        )
        self.free = np.zeros((network.outputs, horizon))
        self.responses = np.zeros((network.valves, network.outputs, horizon))
        self._has_observed = False
        self._response_scale = model.response_scale

    def add(self, row: Floats) -> None:
        """Take a period's readings, NaN where there were none."""
        network, standard = self.model.network, (row - self.model.centre) / self.model.scale
        predictor.advance(self.tape, network.lags, network.outputs, network.valves, standard, self.ages)

    def observe(self, correction: float, speed: float, keep: float) -> list[float]:
        """Learn from the newest row. Returns the errors of its prediction, in the outputs' units."""
        model, learner, rates = self.model, self.learner, (correction, speed, keep)
        if not self._has_observed:  # The coefficients may have been restored since it was made.
            predictor.apply_coefficients(model.weights, model.freedom, learner.coefficients, learner.weights)
            self._has_observed = True
        fixed = model.network, model.weights, model.freedom, model.trusts
        predictor.observe(*fixed, learner, self.tape, rates, self.errors)
        errors: list[float] = (self.errors * model.scale[: len(self.errors)]).tolist()
        return errors

    def look_ahead(self, positions: Floats) -> None:
        """Fill `free` with the prediction for valves that stay at `positions`, and `responses` for moves."""
        model, learner = self.model, self.learner
        outputs, valves, lags = model.network[:3]
        where, tape = slice(outputs, outputs + valves), self.tape[1:]
        tape[lags - 1 :, where] = (positions - model.centre[where]) / model.scale[where]
        predictor.roll(model.network, learner.weights, learner.estimates, tape)
        self.free[:] = (tape[lags:, :outputs] * model.scale[:outputs] + model.centre[:outputs]).T
        predictor.step_responses(model.network, learner.weights, tape[:lags], self.responses)
        self.responses *= self._response_scale

    def forget_offset(self) -> None:
        self.learner.estimates[:] = 0.0
        self.learner.doubts[:] = self._first_doubts
        self.learner.feature_estimates[:] = 0.0

    def forget_learning(self) -> None:
        self.learner.coefficients[:] = 0.0
        self.learner.covariance[:] = self.model.freedom.prior
        self.learner.weights[:] = self.model.weights
        self.forget_offset()
