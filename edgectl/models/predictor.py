"""An ONNX model fed one sample at a time. The `onnx` block and `edgectl predict` both run this."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from edgectl.models.binding import Binding, element_names
from edgectl.models.card import ModelError, Variable
from edgectl.models.session import card_in, open_session
from edgectl.models.window import MAX_MISSED

SMALL_MODEL_BYTES = 32 * 1024


class Predictor:
    """`inputs` and `outputs` name each number, from the card or else from the model's own tensors."""

    def __init__(self, content: bytes, input_count: int | None = None) -> None:
        self.session = open_session(content)
        self.is_small = len(content) < SMALL_MODEL_BYTES
        self.card = card_in(self.session)
        self.binding = binding = Binding(self.session, input_count)
        self.tensor_names = {
            name: element_names(name, values) for name, values in binding.inputs.arrays.items()
        }
        input_names = [name for names in self.tensor_names.values() for name in names]
        self.inputs = self.card.inputs if self.card else tuple(Variable(name=name) for name in input_names)
        self.outputs = (
            self.card.outputs if self.card else tuple(Variable(name=name) for name in binding.output_names)
        )
        self.lags = self.card.lags if self.card else 0
        self.period_s = self.card.sample_period_s if self.card else None

        codes = "".join(values.dtype.char * prod(values.shape) for values in binding.inputs.arrays.values())
        fits_card = codes == "d" * len(self.inputs) * (self.lags + 1) and len(self.outputs) == len(
            binding.output_names
        )
        if self.card and not fits_card:
            raise ModelError("its card does not match its inputs and outputs: train it again")
        self.execute, self.results = binding.execute, binding.results
        self.write = _writer(codes[: len(self.inputs)], binding.inputs.buffer)

        # The history lives in the model's input buffer, newest sample first.
        whole, sample_bytes = memoryview(binding.inputs.buffer), 8 * len(self.inputs)
        self._newer, self._older = whole[:-sample_bytes], whole[sample_bytes:]
        self.history = np.frombuffer(binding.inputs.buffer, np.float64) if self.lags else np.zeros(0)
        self.samples_held = 0

    def step(self, sample: Sequence[float], periods: int = 1) -> tuple[float, ...] | None:
        """The outputs for a sample with no NaN, `periods` after the last; None until the history is full."""
        if self.lags:
            if periods > MAX_MISSED + 1:
                self.samples_held = 0
            elif periods > 1 and self.samples_held:
                for _ in range(periods - 1):
                    self._older[:] = self._newer
                self.samples_held += periods - 1
            self._older[:] = self._newer
            self.samples_held += 1
        self.write(*sample)
        if self.samples_held <= self.lags and self.lags:
            return None
        self.execute()
        return self.results()

    def forget(self) -> None:
        """Start the history anew, as at a batch boundary."""
        self.samples_held = 0

    def run_rows(self, windows: NDArray[np.float64]) -> NDArray[np.float64]:
        """[rows, outputs] for many whole windows at once, leaving the history alone. For carded models."""
        results: NDArray[np.float64] = self.session.run(None, {next(iter(self.tensor_names)): windows})[0]
        return results


def _writer(codes: str, buffer: bytearray) -> Callable[..., None]:
    """Writes one sample to the start of the buffer."""
    write = partial(struct.Struct(codes).pack_into, buffer, 0)
    if set(codes) <= set("dfe?"):
        return write
    converters = [float if code in "dfe?" else round for code in codes]
    return lambda *sample: write(*(convert(value) for convert, value in zip(converters, sample, strict=True)))
