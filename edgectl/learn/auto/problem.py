"""What all of auto's candidates work on, and what they hand back."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgectl.learn.network import Network, TargetScale
from edgectl.learn.ridge import fold_edges
from edgectl.learn.samples import Samples, evenly
from edgectl.learn.table import Floats, Indices

if TYPE_CHECKING:
    from edgectl.learn.auto.trees import Trees


class Candidate(NamedTuple):
    name: str
    member: "Network | Trees"  # The scaled target from the design matrix.
    held_out: Floats  # For each row, the prediction of a fit that did not see its block.


@dataclass
class Problem:
    samples: Samples
    seed: int

    @cached_property
    def scale(self) -> TargetScale:
        return TargetScale.of(self.samples.y)

    @cached_property
    def y(self) -> Floats:
        return self.scale(self.samples.y)[:, 0]

    @cached_property
    def blocks(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(fold_edges(len(self.y)).tolist())]

    def outside(self, block: slice, most: int) -> Indices:
        """Up to `most` of the rows that a block's fit may see."""
        rows = np.r_[: block.start, block.stop : len(self.y)]
        return rows[evenly(len(rows), most)]

    def held_out(self, regressors: Floats, weights: Floats) -> Floats:
        """Each block's predictions by its own row of `weights`, which end with the intercept."""
        return np.concatenate(
            [regressors[block] @ own[:-1] + own[-1] for block, own in zip(self.blocks, weights, strict=False)]
        )

    def error(self, held_out: Floats) -> float:
        return float(np.mean((held_out - self.y) ** 2))
