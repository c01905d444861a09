"""The options of `train filter`, what it reports, and the filter's run over a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from edgectl.blocks.elm_filter import kernel
from edgectl.blocks.elm_filter.model import FilterModel, samples_within
from edgectl.errors import InputError
from edgectl.learn.filter.fitting import fit_filter
from edgectl.learn.filter.trial import Trial, pulsation, spikes
from edgectl.learn.method import Job, SeriesFit, SeriesMethod
from edgectl.learn.table import Floats, Table
from edgectl.models.card import Card
from edgectl.models.store import Arrays, StoredModel
from firmware_io.schema import Duration, Period

MOST_CHANNELS = 100
FEWEST_WINDOWS = 100
USUAL_PULSATION_SAMPLES = (4.0, 12.0)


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
        trial = Trial(model, later, job.rng())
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
            "spike_error_ratio": "Error left of added spikes: {:.0%}",
            "pulsation_error_ratio": "Error left of added pulsation: {:.0%}",
            "longest_hidden_samples": "Longest that an added step was hidden: {:.0f} samples",
        }
        lines = [text.format(details[key]) for key, text in wording.items() if key in details]
        return ["On the later rows, with a fit to the earlier ones:", *lines] if lines else []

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
