"""onnxruntime with one thread, the CPU and fixed buffers, so that a run allocates no arrays."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edgectl.models.card import CARD_KEY, ZIP_MAGIC, Card, ModelError, parse_card
from edgectl.models.onnx_file import Weights

# Nothing can lie under a device, so onnxruntime finds only the weights that it is handed. It would look for
# others in the working directory, where they would escape the model's hash and the journal.
NO_EXTERNAL_WEIGHTS = "/dev/null/external-weights"

# The codes that struct and numpy both use for each numeric ONNX type.
_TYPES = "double float float16 bool int8 uint8 int16 uint16 int32 uint32 int64 uint64"
TYPE_CODES = {f"tensor({name})": code for name, code in zip(_TYPES.split(), "dfe?bBhHiIlL", strict=True)}
MAX_NUMBERS = 1_000_000

Shape = tuple[int, ...]


def open_session(content: bytes, weights: Weights | None = None) -> onnxruntime.InferenceSession:
    if content.startswith(ZIP_MAGIC):
        raise ModelError(
            "it is an archive, such as an .npz filter or dynamics model, and not an ONNX model. "
            "If PyTorch or Keras saved it, export it to ONNX there"
        )
    options = onnxruntime.SessionOptions()
    # Worker threads would spin between cycles.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    # Both save allocations in large models. In small ones they are only more cold code to run.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", NO_EXTERNAL_WEIGHTS
    )
    if weights:
        files = list(weights.values())
        options.add_external_initializers_from_files_in_memory(list(weights), files, list(map(len, files)))
    try:
        return onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"], enable_fallback=0
        )
    except Exception as error:  # onnxruntime's errors share no narrower base.
        if weights and "external" in str(error).lower():
            raise ModelError(f"its weights in {', '.join(weights)} do not fit it: {reason(error)}") from None
        raise ModelError(f"onnxruntime cannot load it: {reason(error)}") from None


def card_in(session: onnxruntime.InferenceSession) -> Card | None:
    text = session.get_modelmeta().custom_metadata_map.get(CARD_KEY)
    return None if text is None else parse_card(text)


def reason(error: Exception) -> str:
    """The end of an onnxruntime message, which is the part that names the cause."""
    return " ".join(str(error).split(" : ", 3)[-1].split())[-300:]


class Tensors:
    """Named arrays in one buffer, which a `Struct` reads or writes as one flat row of numbers."""

    def __init__(self, specifications: dict[str, tuple[str, Shape]]) -> None:
        if sum(prod(shape) for _, shape in specifications.values()) > MAX_NUMBERS:
            raise ModelError(f"it takes or gives more than {MAX_NUMBERS:,} numbers")
        parts = [f"{prod(shape)}{code}" for code, shape in specifications.values()]
        self.format = struct.Struct("".join(parts))
        self.buffer = bytearray(self.format.size)
        self.arrays: dict[str, NDArray[Any]] = {}
        for index, (name, (code, shape)) in enumerate(specifications.items()):
            offset = struct.calcsize("".join(parts[:index]) + f"0{code}")
            self.arrays[name] = np.frombuffer(self.buffer, code, prod(shape), offset).reshape(shape)

    def bind(self, bind_one: Callable[..., None]) -> None:
        for name, values in self.arrays.items():
            bind_one(name, "cpu", 0, values.dtype.type, values.shape, values.ctypes.data)


def numeric_outputs(session: onnxruntime.InferenceSession) -> list[str]:
    names = [
        output.name
        for output in session.get_outputs()
        if output.type in TYPE_CODES
        or re.fullmatch(r"seq\(map\(\w+,tensor\((float|double)\)\)\)", output.type)
    ]
    if not names:
        raise ModelError("it has no numeric output")
    return names


class Binding:
    """Fill `inputs.buffer`, call `execute()`, and `results()` is every numeric output as a flat tuple.

    `feeds` has the arrays in that buffer, and those of `texts`, which hold labels that the model knows.
    """

    execute: Callable[[], object]
    results: Callable[[], tuple[float, ...]]

    def __init__(
        self,
        session: onnxruntime.InferenceSession,
        numbers: dict[str, tuple[str, Shape]],
        texts: dict[str, NDArray[Any]],
    ) -> None:
        self.session = session
        self.inputs = Tensors(numbers)
        self.feeds = self.inputs.arrays | texts
        self.wanted = numeric_outputs(session)
        self.trial = trial = dict(zip(self.wanted, self._trial_run(), strict=True))
        self.output_names = [name for item in trial.items() for name in element_names(*item)]
        if not self.output_names:
            raise ModelError("its outputs are empty")
        # onnxruntime binds neither text nor the maps in which scikit-learn gives probabilities.
        can_bind = not texts and all(isinstance(values, np.ndarray) for values in trial.values())
        if can_bind:
            self._bind(trial)
        if not can_bind or trial.keys() & self.feeds.keys() or not self._gives_the_trial():
            self.execute, self.results = lambda: None, self._run_unbound
        for values in self.inputs.arrays.values():
            values[...] = 0

    def _trial_run(self) -> Sequence[Any]:
        """The outputs' real shapes. A model may rightly refuse ones, or zeros."""
        for fill in (1, 0):
            for values in self.inputs.arrays.values():
                values[...] = fill
            try:
                return self.session.run(self.wanted, self.feeds)
            except Exception as error:  # onnxruntime's errors share no narrower base.
                failure = reason(error)
        raise ModelError(f"it fails on one row of inputs: {failure}")

    def _gives_the_trial(self) -> bool:
        """A bound output that no node computes, such as an input or a constant, may never be written."""
        self.execute()
        return all(
            np.array_equal(self.outputs.arrays[name], values, equal_nan=True)
            for name, values in self.trial.items()
        )

    def _bind(self, trial: dict[str, Any]) -> None:
        self.outputs = Tensors({name: (values.dtype.char, values.shape) for name, values in trial.items()})
        self.binding = self.session.io_binding()
        self.inputs.bind(self.binding.bind_input)
        self.outputs.bind(self.binding.bind_output)
        # The only private members of onnxruntime in use, so pyproject.toml pins its minor version. The public
        # `run_with_iobinding` first checks for GPUs, which makes a small model 40 % slower.
        self.execute = partial(
            self.session._sess.run_with_iobinding, self.binding._iobinding, onnxruntime.RunOptions()
        )
        self.results = partial(self.outputs.format.unpack, self.outputs.buffer)

    def _run_unbound(self) -> tuple[float, ...]:
        numbers: list[float] = []
        for output in self.session.run(self.wanted, self.feeds):
            numbers += output[0].values() if isinstance(output, list) else output.ravel().tolist()
        return tuple(numbers)


def element_names(name: str, values: Any) -> list[str]:
    """A name for each number of a tensor or a map."""
    if isinstance(values, list):
        return [f"{name}_{key}" for key in values[0]]
    return [name] if values.size == 1 else [f"{name}_{index}" for index in range(values.size)]
