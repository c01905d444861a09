"""An ONNX session tied to fixed buffers, so that a run is three calls into C and allocates no arrays."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edgectl.models.card import ModelError
from edgectl.models.session import reason

# The codes that struct and numpy both use for each numeric ONNX type.
_TYPES = "double float float16 bool int8 uint8 int16 uint16 int32 uint32 int64 uint64"
TYPE_CODES = {f"tensor({name})": code for name, code in zip(_TYPES.split(), "dfe?bBhHiIlL", strict=True)}
MAX_NUMBERS = 1_000_000


class Tensors:
    """Named arrays in one buffer, which a `Struct` reads or writes as one flat row of numbers."""

    def __init__(self, specifications: dict[str, tuple[str, tuple[int, ...]]]) -> None:
        if sum(prod(shape) for _, shape in specifications.values()) > MAX_NUMBERS:
            raise ModelError(f"it takes or gives more than {MAX_NUMBERS:,} numbers")
        parts = [f"{prod(shape)}{code}" for code, shape in specifications.values()]
        self.format = struct.Struct("".join(parts))
        self.buffer = bytearray(self.format.size)
        self.arrays: dict[str, NDArray[Any]] = {}
        for place, (name, (code, shape)) in enumerate(specifications.items()):
            offset = struct.calcsize("".join(parts[:place]) + f"0{code}")
            self.arrays[name] = np.frombuffer(self.buffer, code, prod(shape), offset).reshape(shape)

    def bind(self, bind_one: Callable[..., None]) -> None:
        for name, values in self.arrays.items():
            bind_one(name, "cpu", 0, values.dtype.type, values.shape, values.ctypes.data)


class Binding:
    """Fill `inputs.buffer`, call `execute()`, and `results()` is every numeric output as a flat tuple."""

    execute: Callable[[], object]
    results: Callable[[], tuple[float, ...]]

    def __init__(self, session: onnxruntime.InferenceSession, input_count: int | None = None) -> None:
        self.session = session
        self.inputs = Tensors(_input_specifications(session.get_inputs(), input_count))
        self.wanted = [
            output.name
            for output in session.get_outputs()
            if output.type in TYPE_CODES
            or re.fullmatch(r"seq\(map\(\w+,tensor\((float|double)\)\)\)", output.type)
        ]
        if not self.wanted:
            raise ModelError("it has no numeric output")
        trial = dict(zip(self.wanted, self._trial_run(), strict=True))
        self.output_names = [name for item in trial.items() for name in element_names(*item)]
        if not self.output_names:
            raise ModelError("its outputs are empty")
        if all(isinstance(values, np.ndarray) for values in trial.values()):
            self._bind(trial)
        else:
            # scikit-learn's classifiers give their probabilities as a list of maps, which cannot be bound.
            self.execute, self.results = lambda: None, self._run_unbound

    def _trial_run(self) -> Sequence[Any]:
        """The outputs' real shapes. A model may rightly refuse zeros, or ones."""
        for fill in (0, 1):
            for values in self.inputs.arrays.values():
                values[...] = fill
            try:
                return self.session.run(self.wanted, self.inputs.arrays)
            except Exception as error:  # onnxruntime's errors share no narrower base.
                failure = reason(error)
        raise ModelError(f"it fails on one row of inputs: {failure}")

    def _bind(self, trial: dict[str, Any]) -> None:
        self.outputs = Tensors({name: (values.dtype.char, values.shape) for name, values in trial.items()})
        self.binding = self.session.io_binding()
        self.inputs.bind(self.binding.bind_input)
        self.outputs.bind(self.binding.bind_output)
        # The public method spends longer on its checks for GPUs than a small model takes to run.
        self.execute = partial(
            self.session._sess.run_with_iobinding, self.binding._iobinding, onnxruntime.RunOptions()
        )
        self.results = partial(self.outputs.format.unpack, self.outputs.buffer)

    def _run_unbound(self) -> tuple[float, ...]:
        numbers: list[float] = []
        for output in self.session.run(self.wanted, self.inputs.arrays):
            numbers += output[0].values() if isinstance(output, list) else output.ravel().tolist()
        return tuple(numbers)


def element_names(name: str, values: Any) -> list[str]:
    """A name for each number of a tensor or a map."""
    if isinstance(values, list):
        return [f"{name}_{key}" for key in values[0]]
    return [name] if values.size == 1 else [f"{name}_{place}" for place in range(values.size)]


def _input_specifications(inputs: Sequence[Any], count: int | None) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Types and shapes for one row. A lone input's open width is settled by `count`."""
    if not inputs:
        raise ModelError("it has no inputs")
    specifications = {}
    for tensor in inputs:
        if tensor.type not in TYPE_CODES:
            raise ModelError(
                f"its input {tensor.name!r} is a {tensor.type}, and only numbers can be fed to it"
            )
        is_open = [not isinstance(size, int) or size <= 0 for size in tensor.shape]
        shape = [1 if open_size else size for size, open_size in zip(tensor.shape, is_open, strict=True)]
        widths = [axis for axis, open_size in enumerate(is_open) if open_size and (axis or len(shape) == 1)]
        if widths and count and len(inputs) == 1 and count % prod(shape) == 0:
            shape[widths[-1]] = count // prod(shape)
        specifications[tensor.name] = (TYPE_CODES[tensor.type], tuple(shape))
    return specifications
