"""Random processes that several plants draw their upsets from."""

from collections.abc import Iterator
from math import sqrt

import numpy as np


def wander(random: np.random.Generator, deviation: float, memory: float) -> Iterator[float]:
    """Noise with this standard deviation, of which `memory` carries over from each value to the next."""
    value, step = random.normal(0, deviation), deviation * sqrt(1 - memory**2)
    while True:
        for change in random.normal(0, step, 256).tolist():
            yield value
            value = memory * value + change
