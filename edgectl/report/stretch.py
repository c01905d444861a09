"""The journal in pieces that are long enough for numpy to pay, and short enough to bound memory."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgectl.journal.chunks import Flags, Floats
from edgectl.journal.reader import Chunk

STRETCH_BYTES = 32 << 20
STRETCH_ROWS = 1 << 15

Mask = NDArray[np.bool_]


class Stretch:
    """Unbroken cycles of one config. `stretch["level"]` is a signal, with NaN where it was stale or bad."""

    def __init__(self, chunks: list[Chunk], before: Chunk | None) -> None:
        self.chunks = chunks
        self.setup = chunks[0].setup
        self.description = self.setup.description
        self.after_gap = chunks[0].after_gap
        # The cycle just before these, unless a gap or a restart lies between.
        self.before = None if before is None or self.after_gap or before.run != self.setup.run else before
        self.wall_s: Floats = np.concatenate([chunk.wall_s for chunk in chunks])
        self.missed_cycles = int(sum(chunk.missed_cycles.sum() for chunk in chunks))
        self.duration_s = self.setup.cycle_s * (len(self) + self.missed_cycles)
        self.step_s = self.duration_s / len(self)

    def __len__(self) -> int:
        return len(self.wall_s)

    def __getitem__(self, signal: str) -> Floats:
        return self._joined("values", self.setup.places[signal])

    def quality(self, signal: str) -> Flags:
        return self._joined("quality", self.setup.places[signal])

    def feedback(self, signal: str) -> Flags:
        return self._joined("feedback", self.setup.places[signal])

    def mode(self, output: str) -> Flags:
        return self._joined("modes", self.setup.places[output] - self.setup.layout.inputs)

    def demand(self, output: str) -> Floats:
        return self._joined("demands", self.setup.places[output] - self.setup.layout.inputs)

    def previous(self, signal: str) -> Floats:
        """The signal one cycle earlier; NaN where that is unknown."""
        before = self.before
        known = before is not None and signal in before.setup.places
        first = before.values[before.setup.places[signal], -1] if known and before else np.nan
        return np.concatenate([[first], self[signal][:-1]])

    def seconds(self, mask: Mask) -> float:
        return np.count_nonzero(mask) * self.step_s

    def info(self, signal: str) -> dict[str, Any]:
        """Its `unit`, `label`, `limits`, `states` and `writer`."""
        info: dict[str, Any] = self.description["signals"][signal]
        return info

    def blocks_with(self, key: str) -> Iterator[tuple[str, Any]]:
        """The blocks that describe themselves as a "loop", a "filter" and so on, each with what it says."""
        return ((name, block[key]) for name, block in self.description["blocks"].items() if key in block)

    @cached_property
    def _parts(self) -> dict[str, list[NDArray[Any]]]:
        names = ("values", "quality", "feedback", "modes", "demands")
        return {name: [getattr(chunk, name) for chunk in self.chunks] for name in names}

    def _joined(self, part: str, row: int) -> Any:
        return np.concatenate([table[row] for table in self._parts[part]])


def stretches(chunks: Iterable[Chunk]) -> Iterator[Stretch]:
    held: list[Chunk] = []
    before, rows = None, 0
    for chunk in chunks:
        full = rows >= STRETCH_ROWS or rows * chunk.setup.layout.result_words * 8 >= STRETCH_BYTES
        if held and (full or chunk.after_gap or chunk.setup.id != held[0].setup.id):
            yield Stretch(held, before)
            before, held, rows = held[-1], [], 0
        held.append(chunk)
        rows += len(chunk)
    if held:
        yield Stretch(held, before)


def spells(keys: NDArray[Any]) -> Iterator[slice]:
    """The parts of an array over which its value stays the same."""
    edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]
    return (slice(start, stop) for start, stop in pairwise(edges) if stop > start)
