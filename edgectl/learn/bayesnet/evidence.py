"""All that a network needs to know of its rows, in a form to which later rows can be added."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edgectl.learn.table import Floats, Indices
from edgectl.models.store import Arrays

SAMPLE_ROWS = 2000
CHUNK_ROWS = 16384


@dataclass(frozen=True)
class Evidence:
    """Moments of all rows, for the scores and the fit, and a sample of them for the distance screen.

    Whether a row is in the sample follows from its number alone, so rows added in any number of
    instalments give the same evidence as all of them at once.
    """

    count: int
    mean: Floats
    scatter: Floats  # Sums of products about the mean.
    sample: NDArray[np.float32]

    @classmethod
    def of(cls, rows: NDArray[np.floating]) -> Self:
        width = rows.shape[1]
        return cls(0, np.zeros(width), np.zeros((width, width)), np.empty((0, width), np.float32)).plus(rows)

    @classmethod
    def stored(cls, arrays: Arrays) -> Self:
        return cls(int(arrays["count"]), arrays["mean"], arrays["scatter"], arrays["sample"])

    def arrays(self) -> Arrays:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    def plus(self, rows: NDArray[np.floating]) -> Self:
        count, mean, scatter = self.count, self.mean.copy(), self.scatter.copy()
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[start : start + CHUNK_ROWS]
            chunk_mean = chunk.mean(axis=0, dtype=np.float64)
            centred, shift, share = chunk - chunk_mean, chunk_mean - mean, len(chunk) / (count + len(chunk))
            scatter += centred.T @ centred + np.outer(shift, shift) * count * share
            mean += shift * share
            count += len(chunk)
        numbers = _sampled_rows(count)
        kept = self.sample[np.isin(_sampled_rows(self.count), numbers)]
        added = rows[numbers[numbers >= self.count] - self.count].astype(np.float32)
        return type(self)(count, mean, scatter, np.vstack([kept, added]))

    @property
    def deviation(self) -> Floats:
        """Each column's standard deviation; 1 for a constant, which then correlates with nothing."""
        deviation = np.sqrt(np.diag(self.scatter) / self.count)
        return np.where(deviation > 1e-13 * np.abs(self.mean), deviation, 1.0)

    @property
    def correlation(self) -> Floats:
        correlation = self.scatter / self.count / np.outer(self.deviation, self.deviation)
        np.fill_diagonal(correlation, 1.0)
        return correlation


def _sampled_rows(count: int) -> Indices:
    """The rows whose numbers hash lowest. A golden-ratio hash spreads them evenly, with no fixed stride."""
    if count <= SAMPLE_ROWS:
        return np.arange(count)
    keys = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.sort(np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS])
