"""Scoring a filter by putting faults into data that it was not fitted on."""

from collections.abc import Callable

import numpy as np

from edgectl.blocks.elm_filter.kernel import SCALE, WINDOW
from edgectl.blocks.elm_filter.model import FilterModel
from edgectl.learn.table import Floats
from firmware_io.quality import GOOD

LEAD_IN = 2 * WINDOW
FAULT_SAMPLES = 80
EPISODE = LEAD_IN + FAULT_SAMPLES

# Each gives what is added to one channel after the lead-in, in units of the channel's scale.
Fault = Callable[[np.random.Generator], Floats]


def _sizes(rng: np.random.Generator, count: int) -> Floats:
    return rng.uniform(6, 15, count) * rng.choice([-1, 1], count)


def spikes(rng: np.random.Generator) -> Floats:
    added = np.zeros(FAULT_SAMPLES)
    added[rng.choice(FAULT_SAMPLES, 4, replace=False)] = _sizes(rng, 4)
    return added


def step(rng: np.random.Generator) -> Floats:
    return np.full(FAULT_SAMPLES, _sizes(rng, 1)[0])


def pulsation(periods: tuple[float, float]) -> Fault:
    return lambda rng: 3 * np.sin(2 * np.pi * np.arange(FAULT_SAMPLES) / rng.uniform(*periods))


class Trial:
    """Episodes cut at random from `runs`, each with a fault on one channel in turn."""

    def __init__(
        self, model: FilterModel, runs: list[Floats], rng: np.random.Generator, episodes: int = 160
    ) -> None:
        self.model, self.runs, self.rng, self.episodes = model, runs, rng, episodes
        self.long_runs = [run for run in runs if len(run) >= EPISODE]

    def false_rejection(self) -> Floats:
        """For each channel, the share of the untouched readings that were replaced."""
        return np.vstack([self.model.run(run)[1] != GOOD for run in self.runs]).mean(axis=0)

    def error_ratio(self, fault: Fault) -> float:
        """The RMS error that is left, as a share of the fault's own."""
        added, left = self._run(fault)
        return float(np.sqrt(np.nanmean(left**2) / np.mean(added**2)))

    def hidden_samples(self) -> Floats:
        """For each real step, the samples until the output first shows 80 % of it."""
        added, shown = self._run(step)
        visible = ~(shown / added < 0.8)  # No result at all hides nothing.
        return np.where(visible.any(axis=1), visible.argmax(axis=1), FAULT_SAMPLES)

    def _run(self, fault: Fault) -> tuple[Floats, Floats]:
        """Per episode: the fault, and the output less the true readings."""
        channels = np.flatnonzero(self.model.varied)
        results = []
        for episode in range(self.episodes):
            run = self.long_runs[self.rng.integers(len(self.long_runs))]
            start, channel = self.rng.integers(len(run) - EPISODE + 1), channels[episode % len(channels)]
            true, scale = run[start : start + EPISODE], self.model.constants[SCALE, channel]
            added, faulty = fault(self.rng), true.copy()
            faulty[LEAD_IN:, channel] += added * scale
            results.append((added, (self.model.run(faulty)[0] - true)[LEAD_IN:, channel] / scale))
        added, left = np.array(results).transpose(1, 0, 2)
        return added, left
