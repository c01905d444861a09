"""`edgectl train filter`: the model of the `elm_filter` block, scored by adding faults to unseen data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from edgectl.blocks.elm_filter import kernel
from edgectl.blocks.elm_filter.kernel import SCALE, WINDOW
from edgectl.blocks.elm_filter.model import DEFAULT_GATE, FilterModel, samples_within
from edgectl.data.table import Floats, Table
from edgectl.errors import InputError
from edgectl.learn.method import Job, SeriesFit, SeriesMethod
from edgectl.learn.numerics.layers import Layer, random_layer, solve_ridge
from edgectl.learn.numerics.samples import evenly
from edgectl.models.card import Card
from edgectl.models.store import Arrays, StoredModel
from firmware_io.quality import GOOD
from firmware_io.schema import Duration, Period

MOST_CHANNELS = 100
FEWEST_WINDOWS = 100
USUAL_PULSATION_SAMPLES = (4.0, 12.0)

MOST_WINDOWS = 20_000
TREND_SAMPLES = 31
FOLDS = 4
PREDICTOR_RIDGES = (0.1, 1.0, 10.0)
SMOOTHER_RIDGE = 0.01
FEWEST_REPEATS = 10

LEAD_IN = 2 * WINDOW
FAULT_SAMPLES = 80
EPISODE = LEAD_IN + FAULT_SAMPLES

# Each gives what is added to one channel after the lead-in, in units of the channel's scale.
AddedFault = Callable[[np.random.Generator], Floats]


class Filter(SeriesMethod):
    """An ELM autoencoder that removes spikes and pulsation, from a record of normal operation."""

    name = "filter"
    max_targets = 0

    hidden: int = Field(64, ge=1, le=1024)
    """Hidden units."""
    hide_time_s: Duration | None = Field(None, alias="hide_time")
    """The longest time that a real step may be hidden, such as 10s: the default for block and predict."""
    pulsation_s: tuple[Period, ...] = Field((), alias="pulsation", max_length=2)
    """The shortest and longest period of the pulsation to damp, such as 2s,6s. Default: 4 to 12 samples."""

    def fit(self, table: Table, job: Job) -> SeriesFit:
        if len(job.inputs) > MOST_CHANNELS:
            raise InputError(f"a filter takes up to {MOST_CHANNELS} columns: name related ones with --inputs")
        if table.period_s is None and (self.hide_time_s is not None or self.pulsation_s):
            raise InputError("--hide-time and --pulsation are times, and the data has no sample period")
        periods = self._pulsation_samples(table.period_s)
        card = Card(
            method=self.name,
            inputs=table.variables(job.inputs),
            outputs=table.variables(job.inputs),
            target_count=len(job.inputs),
            lags=kernel.WINDOW,
            sample_period_s=table.period_s,
            batch_column=table.batch_column,
            training_rows=len(table),
            details={"hide_time_s": self.hide_time_s},
        )
        runs = _runs(table, job.inputs)
        if _window_count(runs) < FEWEST_WINDOWS:
            raise InputError(_too_little(table, job.inputs, _window_count(runs)))
        job.progress("Fitting", 0.1)
        arrays = fit_filter(runs, self.hidden, periods, job.rng())
        if not arrays["varied"].any():
            raise InputError("no column ever changes, so there is nothing to learn")
        job.progress("Trying faults on the later rows", 0.5)
        scores, trial = self._score(card, table, job, periods)
        return FilterFit(card.model_copy(update={"scores": scores, "details": card.details | trial}), arrays)

    def _pulsation_samples(self, period_s: float | None) -> tuple[float, float]:
        if not self.pulsation_s or period_s is None:
            return USUAL_PULSATION_SAMPLES
        shortest, longest = min(self.pulsation_s) / period_s, max(self.pulsation_s) / period_s
        if shortest < 2 or longest > 2 * kernel.WINDOW:
            seen = f"{2 * period_s:g} s to {2 * kernel.WINDOW * period_s:g} s"
            raise InputError(
                f"--pulsation: with a sample every {period_s:g} s, the filter sees periods of {seen}"
            )
        return shortest, longest

    def _score(
        self, card: Card, table: Table, job: Job, periods: tuple[float, float]
    ) -> tuple[dict[str, Any], dict[str, float]]:
        earlier, later = (_runs(part, job.inputs) for part in table.split(job.test_share))
        if _window_count(earlier) < FEWEST_WINDOWS or not later:
            return {}, {}
        model = offline_model(card, fit_filter(earlier, self.hidden, periods, job.rng()))
        trial = FaultTrial(model, later, job.rng())
        rejected = trial.false_rejection()
        figures = {"false_rejection": float(rejected.mean())}
        if trial.long_runs and model.varied.any():
            figures["spike_error_ratio"] = trial.error_ratio(spikes)
            figures["pulsation_error_ratio"] = trial.error_ratio(pulsation(periods))
            figures["longest_hidden_samples"] = float(trial.hidden_samples().max())
        shares = zip(job.inputs, rejected.tolist(), strict=True)
        return {name: {"false_rejection": share} for name, share in shares}, figures

    @classmethod
    def run(cls, model: StoredModel, table: Table) -> Mapping[str, Floats]:
        card = model.card_of(cls.name)
        cleaned, _ = offline_model(card, model.arrays).run(table.matrix(card.inputs), table.steps - 1)
        return dict(zip(card.input_names, cleaned.T, strict=True))


def offline_model(card: Card, arrays: Arrays) -> FilterModel:
    """The model as a block with default settings would run it, at a cycle equal to its sample period."""
    model = FilterModel(card, arrays)
    hide_s = card.details.get("hide_time_s")
    if hide_s is not None and card.sample_period_s:
        model.constants[[kernel.HIDE_LIMIT, kernel.MISSING_LIMIT]] = samples_within(
            hide_s, card.sample_period_s
        )
    return model


def _runs(table: Table, names: tuple[str, ...]) -> list[Floats]:
    matrix = table.matrix(names)
    return [matrix[rows] for rows in table.runs(names) if len(rows) > kernel.WINDOW]


def _window_count(runs: list[Floats]) -> int:
    return sum(len(run) - kernel.WINDOW for run in runs)


def _too_little(table: Table, names: tuple[str, ...], found: int) -> str:
    message = (
        f"a filter needs {FEWEST_WINDOWS} rows that each follow {kernel.WINDOW} others without a gap, "
        f"and the data has {found}"
    )
    sparse = [name for name in names if np.isnan(table[name].values).mean() > 0.1]
    return f"{message}. Often empty: {', '.join(sparse)}. Choose columns with --inputs" if sparse else message


@dataclass
class FilterFit(SeriesFit):
    def summary(self) -> dict[str, Any]:
        return dict(self.card.details)

    def lines(self) -> list[str]:
        details = self.card.details
        wording = {
            "false_rejection": "Good readings replaced: {:.2%}",
            "spike_error_ratio": "Share of a simulated spike that passes: {:.0%}",
            "pulsation_error_ratio": "Share of a simulated pulsation that passes: {:.0%}",
            "longest_hidden_samples": "Longest delay of a simulated step: {:.0f} samples",
        }
        lines = [text.format(details[key]) for key, text in wording.items() if key in details]
        return ["Tested on the later rows, after training on the earlier ones:", *lines] if lines else []

    def warnings(self) -> list[str]:
        names = self.card.input_names
        found = [
            f"{name} is constant or a straight line in the data, so it will pass unfiltered."
            for name, varied in zip(names, self.arrays["varied"], strict=True)
            if not varied
        ]
        found += [
            f"{share:.1%} of the later readings of {name} were replaced. Unless they are faults, the data "
            "does not cover how it really moves."
            for name, scores in self.card.scores.items()
            if (share := scores["false_rejection"] or 0.0) > 0.03
        ]
        return found if self.card.scores else [*found, "There are too few rows to score the filter."]


def channel_scales(runs: list[Floats]) -> Floats:
    """Each channel's RMS deviation from its own moving mean: how much it moves, whatever its range."""
    deviations = []
    for run in runs:
        span = min(TREND_SAMPLES, len(run) - 1 + len(run) % 2)
        sums = np.cumsum(np.vstack([run[:1], run]) - run[0], axis=0)
        deviations.append(
            run[span // 2 : len(run) - span // 2] - run[0] - (sums[span:] - sums[:-span]) / span
        )
    return np.sqrt(np.mean(np.vstack(deviations) ** 2, axis=0))


def without_spikes(runs: list[Floats]) -> list[Floats]:
    """History has the very faults that are to be removed. Left in, they would pass for normal noise."""
    moves = np.abs(np.vstack([np.diff(run, axis=0) for run in runs]))
    usual = np.array([np.quantile(column[column > 0], 0.8) if column.any() else 0.0 for column in moves.T])
    cleaned = []
    for run in runs:
        medians = np.median(sliding_window_view(np.pad(run, ((2, 2), (0, 0)), "reflect"), 5, axis=0), axis=2)
        cleaned.append(np.where(np.abs(run - medians) > 6 * usual, medians, run))
    return cleaned


def longest_repeats(runs: list[Floats]) -> Floats:
    longest = np.zeros(runs[0].shape[1])
    for run in runs:
        rows = np.arange(len(run))[:, None]
        changed = np.diff(run, axis=0, prepend=np.nan) != 0
        longest = np.maximum(longest, (rows - np.maximum.accumulate(rows * changed, axis=0)).max(axis=0))
    return longest


def fit_filter(
    runs: list[Floats], hidden: int, pulsation_periods: tuple[float, float], rng: np.random.Generator
) -> Arrays:
    """The arrays of a model, from evenly spaced [rows, channels] stretches longer than the window."""
    frozen_after = np.maximum(3 * longest_repeats(runs), FEWEST_REPEATS)
    runs = without_spikes(runs)
    scale = channel_scales(runs)
    varied = scale > 1e-12 * np.abs(runs[0][0])
    scale = np.where(varied, scale, 1.0)
    spans = _spans(runs) / scale * varied
    windows, following = spans[:, :-1], spans[:, -1]

    centred, centre = _centred(windows)
    layer = random_layer(centred, hidden, rng)
    predictor, errors = _fit_predictor(_features(centred, layer), following - centre)
    smoother = _fit_smoother(windows, layer, pulsation_periods, rng)

    outputs = np.hstack([predictor, smoother])
    width = centred.shape[1]
    first = np.block([[layer.weights, outputs[:width]], [layer.bias, outputs[-1]]])
    # Whatever a channel that never moved does in service, it must not disturb the others.
    first[:width] *= np.tile(varied, WINDOW)[:, None]
    covariance = errors.T @ errors / len(errors)
    # Two channels may be copies of each other, which would leave the covariance singular.
    covariance += np.diag(0.01 * np.diag(covariance) + 1e-9)
    return {
        "first": first.astype(np.float32),
        "second": outputs[width:-1].astype(np.float32),
        "precision": np.linalg.inv(covariance),
        "scale": scale,
        "sigma": _sigmas(errors, np.abs(following - windows[:, -1])),
        "frozen_after": np.where(varied, frozen_after, 1e18),
        "varied": varied,
    }


def _spans(runs: list[Floats]) -> Floats:
    """[windows, WINDOW + 1, channels]: each window with the row after it."""
    ends = np.cumsum([len(run) for run in runs])
    starts = np.concatenate(
        [np.arange(end - len(run), end - WINDOW) for run, end in zip(runs, ends, strict=True)]
    )
    return np.vstack(runs)[starts[evenly(len(starts), MOST_WINDOWS)][:, None] + np.arange(WINDOW + 1)]


def _centred(windows: Floats) -> tuple[Floats, Floats]:
    centre = windows.mean(axis=1)
    return (windows - centre[:, None]).reshape(len(windows), -1), centre


def _features(centred: Floats, layer: Layer) -> Floats:
    return np.hstack([centred, layer(centred), np.ones((len(centred), 1))])


def _fit_predictor(features: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The weights, and each row's error under a fit without its stretch, which is what service will see."""
    parts = list(zip(np.array_split(features, FOLDS), np.array_split(targets, FOLDS), strict=True))
    sums = [(x.T @ x, x.T @ y) for x, y in parts]
    gram, moments = (np.sum(column, axis=0) for column in zip(*sums, strict=True))
    weights, errors = [], []
    for penalty in np.multiply(PREDICTOR_RIDGES, len(features)):
        weights.append(solve_ridge(gram, moments, penalty))
        fits = (
            solve_ridge(gram - own_gram, moments - own_moments, penalty) for own_gram, own_moments in sums
        )
        errors.append(np.vstack([y - x @ fit for (x, y), fit in zip(parts, fits, strict=True)]))
    # Plain noise wants a heavy penalty and a smooth channel a light one, so each takes its own.
    best, channels = np.abs(errors).mean(axis=1).argmin(axis=0), np.arange(targets.shape[1])
    return np.array(weights)[best, :, channels].T, np.array(errors)[best, :, channels].T


def _fit_smoother(
    windows: Floats, layer: Layer, periods: tuple[float, float], rng: np.random.Generator
) -> Floats:
    """Teach it to give the newest row back, from windows of which most have a pulsation on one channel."""
    rows, _, channels = windows.shape
    gram, moments = np.zeros(()), np.zeros(())
    copies = 3
    for _ in range(copies):
        amplitude = rng.uniform(1.5, 4.5, (rows, 1)) * (rng.random((rows, 1)) < 0.75)
        turns = np.arange(WINDOW) / rng.uniform(*periods, (rows, 1)) + rng.random((rows, 1))
        pulsing = windows.copy()
        pulsing[np.arange(rows), :, rng.integers(channels, size=rows)] += amplitude * np.sin(
            2 * np.pi * turns
        )
        centred, centre = _centred(pulsing)
        features = _features(centred, layer)
        gram, moments = gram + features.T @ features, moments + features.T @ (windows[:, -1] - centre)
    return solve_ridge(gram, moments, SMOOTHER_RIDGE * copies * rows)


def _sigmas(errors: Floats, moves: Floats) -> Floats:
    """The RMS errors, widened for a slow or coarse instrument, which moves seldom but far."""
    moved = moves > 0
    when_moved = np.sqrt((errors**2 * moved).sum(axis=0) / np.maximum(moved.sum(axis=0), 1))
    seldom_passed = np.quantile(np.abs(errors), 0.998, axis=0) / DEFAULT_GATE
    resolution = np.where(moved.any(axis=0), np.where(moved, moves, np.inf).min(axis=0), 1.0)
    floors = [np.minimum(when_moved, seldom_passed), resolution / 3, np.full_like(resolution, 1e-3)]
    return np.max([np.sqrt((errors**2).mean(axis=0)), *floors], axis=0)


def _sizes(rng: np.random.Generator, count: int) -> Floats:
    return rng.uniform(6, 15, count) * rng.choice([-1, 1], count)


def spikes(rng: np.random.Generator) -> Floats:
    added = np.zeros(FAULT_SAMPLES)
    added[rng.choice(FAULT_SAMPLES, 4, replace=False)] = _sizes(rng, 4)
    return added


def step(rng: np.random.Generator) -> Floats:
    return np.full(FAULT_SAMPLES, _sizes(rng, 1)[0])


def pulsation(periods: tuple[float, float]) -> AddedFault:
    return lambda rng: 3 * np.sin(2 * np.pi * np.arange(FAULT_SAMPLES) / rng.uniform(*periods))


class FaultTrial:
    """Episodes cut at random from `runs`, each with a fault on one channel in turn."""

    def __init__(
        self, model: FilterModel, runs: list[Floats], rng: np.random.Generator, episodes: int = 160
    ) -> None:
        self.model, self.runs, self.rng, self.episodes = model, runs, rng, episodes
        self.long_runs = [run for run in runs if len(run) >= EPISODE]

    def false_rejection(self) -> Floats:
        """For each channel, the share of the untouched readings that were replaced."""
        return np.vstack([self.model.run(run)[1] != GOOD for run in self.runs]).mean(axis=0)

    def error_ratio(self, fault: AddedFault) -> float:
        """The RMS error that is left, as a share of the fault's own."""
        added, left = self._run(fault)
        return float(np.sqrt(np.nanmean(left**2) / np.mean(added**2)))

    def hidden_samples(self) -> Floats:
        """For each real step, the samples until the output first shows 80 % of it."""
        added, shown = self._run(step)
        visible = ~(shown / added < 0.8)  # A missing result does not hide the step.
        return np.where(visible.any(axis=1), visible.argmax(axis=1), FAULT_SAMPLES)

    def _run(self, fault: AddedFault) -> tuple[Floats, Floats]:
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


METHOD = Filter
