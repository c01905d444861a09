"""A trained filter as the kernel wants it, checked, with its limits turned from seconds into samples."""

from math import floor, inf

import numpy as np

from edgectl.blocks.elm_filter import kernel
from edgectl.blocks.elm_filter.kernel import WINDOW, Array
from edgectl.models.card import Card, ModelError
from edgectl.models.store import Arrays

DEFAULT_GATE = 4.5
# Unless told otherwise it hides what fits in this time: at least two samples, so that two spikes in a row
# still go, and at most four.
DEFAULT_HIDE_S = 5.0
DEFAULT_HIDE_SAMPLES = (2, 4)
# A channel with a limit on repeats this low always showed noise in training, so silence means a fault.
CONCLUSIVE_REPEATS = 15


def samples_within(time_s: float, period_s: float, wait_s: float = 0.0) -> int:
    """How many samples may be replaced, where a change may already have waited `wait_s` to be sampled."""
    return floor((time_s - wait_s) / period_s + 1e-6)


def default_hide_samples(period_s: float | None, wait_s: float = 0.0) -> int:
    fewest, most = DEFAULT_HIDE_SAMPLES
    return (
        most if period_s is None else min(max(samples_within(DEFAULT_HIDE_S, period_s, wait_s), fewest), most)
    )


class FilterModel:
    """Set the rows of `constants` before running it."""

    def __init__(self, card: Card, arrays: Arrays) -> None:
        _check(len(card.inputs), arrays)
        self.card = card
        self.weights = (
            np.ascontiguousarray(arrays["first"], np.float32),
            np.ascontiguousarray(arrays["second"], np.float32),
            np.ascontiguousarray(arrays["precision"], np.float64),
        )
        self.constants = constants = np.zeros((kernel.CONSTANT_ROWS, len(card.inputs)))
        constants[kernel.SCALE], constants[kernel.SIGMA] = arrays["scale"], arrays["sigma"]
        constants[kernel.FROZEN_LIMIT] = arrays["frozen_after"]
        constants[kernel.REPLACES_FROZEN] = arrays["frozen_after"] <= CONCLUSIVE_REPEATS
        self.varied = np.asarray(arrays["varied"], bool)
        self.set_gate(DEFAULT_GATE)
        constants[kernel.SMOOTHS] = self.varied
        constants[kernel.LOW], constants[kernel.HIGH] = -inf, inf
        constants[kernel.HIDE_LIMIT] = constants[kernel.MISSING_LIMIT] = default_hide_samples(
            card.sample_period_s
        )

    def set_gate(self, sigmas: float) -> None:
        # Of a channel that never moved in training, nothing can be called unusual.
        self.constants[kernel.GATE] = np.where(self.varied, sigmas, inf)

    def run(self, readings: Array, missed: Array | None = None) -> tuple[Array, Array]:
        """Cleaned values and their qualities for [rows, channels] of readings."""
        missed = np.zeros(len(readings), np.int64) if missed is None else np.asarray(missed, np.int64)
        return kernel.filter_series(
            *self.weights, self.constants, np.ascontiguousarray(readings, float), missed
        )


def _check(count: int, arrays: Arrays) -> None:
    """The kernel checks no index, so a wrong shape must never reach it."""
    hidden = arrays["second"].shape[0] if "second" in arrays and arrays["second"].ndim else 0
    shapes = {
        "first": (WINDOW * count + 1, hidden + 2 * count),
        "second": (hidden, 2 * count),
        "precision": (count, count),
        **dict.fromkeys(("scale", "sigma", "frozen_after", "varied"), (count,)),
    }
    for name, shape in shapes.items():
        array = arrays.get(name)
        sound = array is not None and array.shape == shape and array.dtype.kind in "fiub"
        if not count or not sound or not np.isfinite(arrays[name]).all():
            raise ModelError(f"its array {name!r} is missing or damaged: train it again")
    if min(arrays["scale"].min(), arrays["sigma"].min(), np.linalg.eigvalsh(arrays["precision"]).min()) <= 0:
        raise ModelError("its scales are damaged: train it again")
